package nodeapi

import (
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
	"keelson.dev/keelson/scripts"
)

// Cluster holds what the routes need from a running server.
type Cluster struct {
	Store      *store.Store
	Etcd       EtcdMembers
	Secrets    *pki.Secrets
	Fixed      clusterinfo.Fixed
	Kubernetes string
	Epoch      int64
	Log        *slog.Logger
}

// Server is a server's end of the node API.
type Server struct {
	// Certificate is called at each handshake.
	Certificate func() (*tls.Certificate, error)
	// Cluster returns nil until the server has registered itself in the store.
	Cluster func() *Cluster
	// Executable returns the path of the binary that new nodes download. Build returns the path of an installed build.
	Executable func() string
	Build      func(id string) string
	// Standing returns this server's standing, and the secrets to seal it with.
	Standing func() (clusterinfo.Standing, *pki.Secrets)
	// Channels gets the channels that agents open.
	Channels *Channels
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
	routes.Handle("POST "+settingsRoute, handle(s, (*Cluster).exchangeSettings))
	routes.HandleFunc("POST "+channelRoute, s.holdChannel)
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

	// The listener does the TLS, so that the server speaks HTTP/1 only, and the limit on connections also limits requests.
	_ = httpserver.Serve(ctx, tls.NewListener(limitConnections(listener), &tls.Config{
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.Certificate() },
		ClientAuth:     tls.RequestClientCert,
		MinVersion:     tls.VersionTLS13,
	}), limitRate(routes), httpserver.Options{ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, MaxHeaderBytes: maxHeaderSize})
}

// caller identifies the sender of a request.
type caller struct {
	address    netip.Addr
	credential token.Credential
	// keyID identifies the key of the caller's client certificate. It is empty without a certificate.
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

// accepted is a request that this server can answer.
type accepted struct {
	cluster *Cluster
	who     caller
}

func (s *Server) accept(r *http.Request) (accepted, error) {
	c := s.Cluster()
	if c == nil {
		return accepted{}, jsonroute.Starting()
	}
	if theirs := r.Header.Get(epochHeader); theirs != "" && theirs != strconv.FormatInt(c.Epoch, 10) {
		return accepted{}, jsonroute.Unavailable(codeOtherEpoch, errOtherEpoch.Error())
	}
	return accepted{c, callerOf(r)}, nil
}

func handle[In, Out any](s *Server, answer func(*Cluster, context.Context, caller, In) (Out, error)) http.HandlerFunc {
	return jsonroute.Handle(answerTimeout, s.accept, func(a accepted, ctx context.Context, in In) (Out, error) {
		return answer(a.cluster, ctx, a.who, in)
	})
}
