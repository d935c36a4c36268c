// Package imageshare is the child process through which nodes get images from each other. It is a mirror that containerd asks first.
// It keeps no index: it asks the other nodes, and each node answers from its containerd's store. It only reads.
package imageshare

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/pkg/internal/plan/render"
)

const (
	ownRoute = "/own"
	// When no node has an image, each node that is down delays the pull by at most askTimeout. maxAsked nodes are asked at a time.
	askTimeout = 2 * time.Second
	maxAsked   = 32
)

// peer is a Node.
type peer struct {
	// addresses are all of the node's addresses. origin is the host and port at which the node answers.
	addresses []netip.Addr
	origin    string
	// ask is false for this node, and for a node that is not Ready.
	ask bool
}

type server struct {
	store     store
	peers     func() []peer
	transport http.RoundTripper
	log       *slog.Logger
}

// handler serves ROUTE/REPOSITORY/{manifests,blobs}/REFERENCE?ns=REGISTRY.
func (s server) handler() http.Handler {
	route := regexp.MustCompile(`^(` + ownRoute + `|` + render.ShareRoute + `)/(.+)/(manifests|blobs)/(\w[\w.:-]*)$`)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch parts := route.FindStringSubmatch(r.URL.Path); {
		case !s.isNode(r):
			http.Error(w, "only the cluster's nodes may ask", http.StatusForbidden)
		case parts == nil || r.Method != http.MethodGet && r.Method != http.MethodHead:
			http.Error(w, "this mirror only reads manifests and blobs", http.StatusBadRequest)
		case parts[4] == "latest": // this tag is meant to change, so never share it
			http.NotFound(w, r)
		case parts[1] == ownRoute:
			s.store.serve(w, r, r.URL.Query().Get("ns")+"/"+parts[2], parts[4], parts[3] == "manifests")
		default:
			s.forward(w, r)
		}
	})
}

// isNode reports whether a request comes from a node. It checks the source address too, because a removed node still has its
// certificate.
func (s server) isNode(r *http.Request) bool {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return r.TLS != nil && len(r.TLS.VerifiedChains) > 0 && r.TLS.VerifiedChains[0][0].Subject.CommonName == render.BalancerUser &&
		slices.ContainsFunc(s.peers(), func(p peer) bool { return slices.Contains(p.addresses, from.Addr().Unmap()) })
}

func (s server) forward(w http.ResponseWriter, r *http.Request) {
	holder := s.find(r.Context(), url.URL{Scheme: "https", Path: ownRoute + strings.TrimPrefix(r.URL.Path, render.ShareRoute), RawQuery: r.URL.RawQuery})
	if holder == nil {
		http.NotFound(w, r)
		return
	}
	s.log.Info(fmt.Sprintf("%s %q from %s", r.Method, holder.RequestURI(), holder.Host))
	proxy := httputil.ReverseProxy{Transport: s.transport, ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelInfo), Rewrite: func(p *httputil.ProxyRequest) { p.Out.URL, p.Out.Host = holder, "" }}
	proxy.ServeHTTP(w, r)
}

// find returns the wanted URL at the first node that says it has the object, or nil.
func (s server) find(ctx context.Context, wanted url.URL) (holder *url.URL) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	var (
		asking errgroup.Group
		first  sync.Once
	)
	asking.SetLimit(maxAsked)
	for _, p := range s.peers() {
		if !p.ask || ctx.Err() != nil {
			continue
		}
		at := wanted
		at.Host = p.origin
		asking.Go(func() error {
			if s.has(ctx, &at) {
				first.Do(func() { holder = &at })
				found()
			}
			return nil
		})
	}
	_ = asking.Wait()
	return holder
}

func (s server) has(ctx context.Context, at *url.URL) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	response, err := s.transport.RoundTrip((&http.Request{Method: http.MethodHead, URL: at, Header: http.Header{}}).WithContext(ctx))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
