package nodeapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
	"keelson.dev/keelson/scripts"
)

// Cluster is what a server answers from.
type Cluster struct {
	Registry   *store.Registry
	Etcd       Membered
	Secrets    *pki.Secrets
	Fixed      clusterinfo.Fixed
	Kubernetes string
	Epoch      int64
	Logf       func(format string, args ...any)
}

// Server is a server's end of the node API.
type Server struct {
	// Certificate is asked for at each handshake.
	Certificate func() (*tls.Certificate, error)
	// Cluster returns nil until the server has taken its own place in the cluster.
	Cluster func() *Cluster
	// Executable returns the path of the file that the server hands out to new nodes, and Build that of an installed build.
	Executable func() string
	Build      func(id string) string
	// Standing returns this server's, and the secrets to seal it with.
	Standing func() (clusterinfo.Standing, *pki.Secrets)
	// More has the handlers of other routes, by their patterns.
	More map[string]http.Handler
}

// Serve answers until ctx ends.
func (s *Server) Serve(ctx context.Context, listener net.Listener) {
	routes := http.NewServeMux()
	routes.Handle("POST "+clusterRoute, handle(s, (*Cluster).describe))
	routes.Handle("POST "+joinRoute, handle(s, (*Cluster).admit))
	routes.Handle("POST "+nodeRoute, handle(s, (*Cluster).follow))
	routes.Handle("POST "+certificateRoute, handle(s, (*Cluster).sign))
	routes.Handle("POST "+learnerRoute, handle(s, oneLearnerAtATime()))
	routes.Handle("POST "+promotionRoute, handle(s, (*Cluster).promote))
	routes.Handle("POST "+reportRoute, handle(s, (*Cluster).report))
	routes.HandleFunc("POST "+epochRoute, s.tellStanding)
	routes.HandleFunc("POST "+render.DenyRoute, deny)
	routes.Handle("POST "+render.MemberRoute, handle(s, (*Cluster).vouch))
	routes.HandleFunc("GET "+installRoute, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, scripts.Install()) })
	files := newDownloads(s)
	routes.Handle("GET "+binaryRoute, files.guard(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, s.Executable()) }))
	routes.Handle("GET "+buildsRoute+"{id}", files.guard(s.sendBuild))
	for pattern, handler := range s.More {
		routes.Handle(pattern, handler)
	}

	server := &http.Server{
		Handler:     limitRate(routes),
		ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: time.Minute, MaxHeaderBytes: maxHeaderSize,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ErrorLog:    log.New(io.Discard, "", 0), // a line for every port scan
	}
	defer context.AfterFunc(ctx, func() { server.Close() })()
	_ = server.Serve(tls.NewListener(limitConnections(listener), &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.Certificate() },
		ClientAuth:     tls.RequestClientCert,
		MinVersion:     tls.VersionTLS13,
	}))
}

// caller is what a request shows of its sender.
type caller struct {
	address    netip.Addr
	credential token.Credential
	// keyID is that of the key which it proved in the handshake, if any.
	keyID string
}

func callerOf(r *http.Request) caller {
	who := caller{address: ratelimit.Source(r)}
	who.credential.ID, who.credential.Secret, _ = r.BasicAuth()
	if certificates := r.TLS.PeerCertificates; len(certificates) > 0 {
		who.keyID = pki.KeyID(certificates[0].RawSubjectPublicKeyInfo)
	}
	return who
}

const starting = "the server is starting, or waits for etcd's quorum"

func handle[In, Out any](s *Server, answer func(*Cluster, context.Context, caller, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestSize)).Decode(&in); errors.As(err, new(*http.MaxBytesError)) {
			refuse(w, http.StatusRequestEntityTooLarge, "too-large", fmt.Sprintf("a request has at most %d bytes", maxRequestSize))
			return
		} else if err != nil {
			refuse(w, http.StatusBadRequest, "bad-request", "the request cannot be read: "+err.Error())
			return
		}
		c := s.Cluster()
		if c == nil {
			refuse(w, http.StatusServiceUnavailable, "starting", starting)
			return
		} else if theirs := r.Header.Get(epochHeader); theirs != "" && theirs != strconv.FormatInt(c.Epoch, 10) {
			refuse(w, http.StatusServiceUnavailable, codeOtherEpoch, errOtherEpoch.Error())
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
		defer cancel()

		if out, err := answer(c, ctx, callerOf(r), in); err != nil {
			fail(w, err)
		} else {
			reply(w, http.StatusOK, out)
		}
	}
}

func fail(w http.ResponseWriter, err error) {
	switch refusal, is := errors.AsType[*store.Refusal](err); {
	case !is:
		refuse(w, http.StatusServiceUnavailable, "unavailable", err.Error())
	case refusal.Passing:
		reply(w, http.StatusServiceUnavailable, refusal.Problem)
	default:
		reply(w, http.StatusForbidden, refusal.Problem)
	}
}

func reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // fails only if the caller has left
}

func refuse(w http.ResponseWriter, status int, code, message string) {
	reply(w, status, health.Problem{Code: code, Severity: health.Error, Message: message})
}
