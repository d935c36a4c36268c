package dashboard

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/util/wait"

	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
)

const (
	policyHeader = "Content-Security-Policy"
	basePolicy   = "default-src 'none'; script-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; style-src 'self'"
	// The terminal's library writes its colours and sizes into the page.
	terminalPolicy = basePolicy + " 'unsafe-inline'"

	recheckEvery = 2 * time.Second
)

// guard stands before every route.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			policyHeader: basePolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "Cache-Control": "no-store",
			"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		// To a cookie, another port of this host is the same site.
		if acts(r) && r.Header.Get("Origin") != "https://"+r.Host {
			http.Error(w, "This request is from another origin, so it is refused.", http.StatusForbidden)
			return
		}
		if !s.working.TryRLock() {
			http.Error(w, "The server is reloading.", http.StatusServiceUnavailable)
			return
		}
		defer s.working.RUnlock()
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(pageTimeout))
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestSize)
		next.ServeHTTP(w, r)
	})
}

func acts(r *http.Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead || websocket.IsWebSocketUpgrade(r)
}

// brief is for what answers once.
func brief(page func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		ctx, cancel := context.WithTimeout(v.ctx, pageTimeout)
		defer cancel()
		v.ctx = ctx
		return page(v)
	}
}

// lasting is for a stream, which ends with its sign-in.
func lasting(stream func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		release := v.streams.Take(ratelimit.Source(v.r))
		if release == nil {
			return refusal{http.StatusTooManyRequests, "Too many logs, shells and operations are open.", "Close some of them."}
		}
		defer release()
		var checking sync.WaitGroup
		defer checking.Wait()
		ctx, cancel := context.WithCancelCause(v.ctx)
		defer cancel(nil)
		v.ctx = ctx
		checking.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				if _, err := v.signInOf(ctx, v.r); err != nil {
					cancel(err)
				}
			}, recheckEvery)
		})
		return stream(v)
	}
}
