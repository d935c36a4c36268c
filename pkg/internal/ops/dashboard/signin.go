package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"keelson.dev/keelson/pkg/internal/cluster/store"
)

// SignInRoute takes a sign-in link's secret in the URL's fragment, which is never sent to a server, a proxy or a link preview.
const SignInRoute = "/sign-in"

const (
	cookieName = "__Host-keelson"
	// keyHeader carries the session's key in requests and responses. A browser's WebSocket cannot set headers, so it offers two
	// subprotocols: socketProtocol and then the key.
	keyHeader      = "Keelson-Key"
	socketProtocol = "keelson"
)

func keyOf(r *http.Request) string {
	if offered := websocket.Subprotocols(r); len(offered) == 2 && offered[0] == socketProtocol {
		return offered[1]
	}
	return r.Header.Get(keyHeader)
}

// loadingPage answers a navigation, which cannot carry the key. The page's script requests the same URL again, with the key.
func (v *visit) loadingPage() error {
	if strings.HasSuffix(v.r.Pattern, "/shell") {
		v.w.Header().Set(policyHeader, terminalPolicy)
	}
	return v.render("loading", page{Title: "Loading", Loading: true})
}

// open wraps the handler of a route that needs no sign-in.
func (s *Server) open(handle func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{Server: s, ctx: r.Context(), w: w, r: r}
		if err := handle(v); err != nil {
			v.fail(err)
		}
	}
}

func (s *Server) signedIn(handle func(*visit) error) http.HandlerFunc {
	return s.open(func(v *visit) error {
		if _, err := v.r.Cookie(cookieName); err == nil && v.r.Method == http.MethodGet && v.r.Header.Get("Sec-Fetch-Mode") == "navigate" {
			return v.loadingPage()
		}
		signIn, err := s.signInOf(v.ctx, v.r)
		if err == nil {
			v.visitor, err = s.visitors.get(signIn, s.Credentials)
		}
		if err != nil {
			return err
		}
		return handle(v)
	})
}

// contents reads the cluster's store. While etcd has no quorum it returns the last known contents, because that is when users most
// need the dashboard.
func (s *Server) contents(ctx context.Context) (*store.Contents, error) {
	ctx, cancel := context.WithTimeout(ctx, quickTimeout)
	defer cancel()
	contents, err := s.Store.Read(ctx)
	if last := s.Store.Last(); err != nil && last != nil {
		return last, nil
	}
	return contents, err
}

func (s *Server) signInOf(ctx context.Context, r *http.Request) (store.SignIn, error) {
	contents, secret := new(store.Contents), store.Session{Key: keyOf(r)}
	if cookie, err := r.Cookie(cookieName); err == nil {
		if contents, err = s.contents(ctx); err != nil {
			return store.SignIn{}, err
		}
		secret.Cookie = cookie.Value
	}
	return contents.SignedIn(secret, time.Now())
}

func (v *visit) setCookie(value string, lifetime time.Duration) {
	http.SetCookie(v.w, &http.Cookie{
		Name: cookieName, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), Secure: true, HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
}

func (v *visit) signInPage() error { return v.render("sign-in", page{Title: "Sign in"}) }

func (v *visit) signIn() error {
	form, err := v.form()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(v.ctx, pageTimeout)
	defer cancel()
	// Check the link with a cheap read first. An update reads the whole store, which an unauthenticated client should not be able to
	// cause.
	contents, err := v.Store.Read(ctx)
	if err != nil {
		return fmt.Errorf("a sign-in needs etcd's quorum: %w", err)
	}
	signIn, err := contents.Invited(form.Get("link"), time.Now())
	if err != nil {
		return err
	}
	var secret store.Session
	if _, err := v.Store.Update(ctx, func(c *store.Contents) (err error) {
		signIn, secret, err = c.Redeem(form.Get("link"), time.Now())
		return err
	}); err != nil {
		return err
	}
	v.visitor = &visitor{SignIn: signIn}
	_ = v.record("sign-in", "") // a full disk must not block signing in
	// The cookie outlasts the sign-in, so that the user can be told that the sign-in has expired.
	v.setCookie(secret.Cookie, time.Until(signIn.Expires)+time.Hour)
	v.w.Header().Set(keyHeader, secret.Key)
	v.w.WriteHeader(http.StatusNoContent)
	return nil
}

func (v *visit) signOut() error {
	if _, err := v.Store.Update(v.ctx, func(c *store.Contents) error { return c.SignOut(v.ID) }); err != nil {
		return err
	}
	_ = v.record("sign-out", "")
	v.setCookie("", -time.Second)
	http.Redirect(v.w, v.r, SignInRoute, http.StatusSeeOther)
	return nil
}
