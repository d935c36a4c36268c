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
	// The terminal's library writes its colours and sizes as inline styles.
	terminalPolicy = basePolicy + " 'unsafe-inline'"

	recheckEvery = 2 * time.Second
)

// guard wraps every route. It sets the security headers, checks the origin and limits the request's size.
func (s *Server) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			policyHeader: basePolicy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin", "Cache-Control": "no-store",
			"Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin",
		} {
			w.Header().Set(name, value)
		}
		// Check the origin, because a SameSite cookie treats another port of this host as the same site.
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

// brief wraps a handler that sends a single response, and gives it a time limit.
func brief(page func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		ctx, cancel := context.WithTimeout(v.ctx, pageTimeout)
		defer cancel()
		v.ctx = ctx
		return page(v)
	}
}

// lasting wraps a streaming handler. The stream ends when its sign-in ends.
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
