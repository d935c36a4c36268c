package store

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
)

const (
	// LinkLifetime is how long an unused link to the dashboard stays valid.
	LinkLifetime = 10 * time.Minute
	maxSignIns   = 100
	// A sign-in that has ended is kept for this long, so that its user is told why it fails.
	signInGrace = 24 * time.Hour
)

// The states of a sign-in.
const (
	SignInWaiting = "waiting"
	SignInActive  = "active"
	SignInExpired = "expired"
	SignInRevoked = "revoked"
)

// SignIn is a link to the dashboard and, once the link is used, its session. It holds only digests of their secrets.
type SignIn struct {
	ID      string    `json:"id"`
	User    string    `json:"user"`
	Groups  []string  `json:"groups,omitempty"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires"`
	Link    string    `json:"link"`
	// Session is set once the link has been used.
	Session string `json:"session,omitempty"`
	Revoked bool   `json:"revoked,omitempty"`
	// Epoch keeps a restore from bringing back a sign-in that was used or revoked since the snapshot.
	Epoch int64 `json:"epoch,omitempty"`
}

// SignInState returns the state of a sign-in.
func (c *Contents) SignInState(s SignIn, now time.Time) string {
	switch {
	case s.Revoked || s.Epoch != c.Epoch:
		return SignInRevoked
	case !now.Before(s.Expires), s.Session == "" && now.Sub(s.Created) >= LinkLifetime:
		return SignInExpired
	case s.Session == "":
		return SignInWaiting
	}
	return SignInActive
}

func newSecret(id string) (secret, digest string) {
	secret = id + "." + rand.Text()
	return secret, digestOf(secret)
}

func digestOf(secret string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(secret))) }

func matches(secret, digest string) bool {
	return subtle.ConstantTimeCompare([]byte(digestOf(secret)), []byte(digest)) == 1
}

// Invite adds a sign-in, and returns the secret of its link.
func (c *Contents) Invite(user string, groups []string, now time.Time, lifetime time.Duration) (SignIn, string, error) {
	full := len(c.SignIns) >= maxSignIns
	maps.DeleteFunc(c.SignIns, func(_ string, s SignIn) bool {
		state := c.SignInState(s, now)
		return (state == SignInExpired || state == SignInRevoked) && (full || now.Sub(s.Expires) > signInGrace)
	})
	if len(c.SignIns) >= maxSignIns {
		return SignIn{}, "", fmt.Errorf("a cluster has at most %d sign-ins at a time; end some with `keelson dashboard revoke`", maxSignIns)
	}
	now = now.UTC().Truncate(time.Millisecond)
	s := SignIn{ID: strings.ToLower(rand.Text()[:10]), User: user, Groups: groups, Created: now, Expires: now.Add(lifetime), Epoch: c.Epoch}
	var link string
	link, s.Link = newSecret(s.ID)
	c.SignIns[s.ID] = s
	return s, link, nil
}

const newLink = "run `keelson dashboard` on a server for a new link"

// Invited finds the sign-in of an unused link.
func (c *Contents) Invited(link string, now time.Time) (SignIn, error) {
	id, _, _ := strings.Cut(link, ".")
	s := c.SignIns[id]
	switch state := c.SignInState(s, now); {
	case !matches(link, s.Link):
		return SignIn{}, Refuse(health.CodeLinkUnknown, "check that the link is complete, or "+newLink, "the cluster does not know this link")
	case s.Session != "":
		return SignIn{}, Refuse(health.CodeLinkUsed, newLink+"; if that was not you, also `keelson dashboard revoke "+id+"`", "this link has been used")
	case state == SignInRevoked:
		return SignIn{}, Refuse(health.CodeLinkRevoked, newLink, "this link is %s", state)
	case state != SignInWaiting:
		return SignIn{}, Refuse(health.CodeLinkExpired, newLink, "this link is %s", state)
	}
	return s, nil
}

// Session holds the two secrets of a sign-in. The cookie is not enough, because a browser sends it to every port of
// a host. Only the dashboard's origin can read the key.
type Session struct{ Cookie, Key string }

func (s Session) text() string { return s.Cookie + "/" + s.Key }

// Redeem uses up a link, and returns its session.
func (c *Contents) Redeem(link string, now time.Time) (s SignIn, session Session, err error) {
	if s, err = c.Invited(link, now); err == nil {
		session = Session{s.ID + "." + rand.Text(), rand.Text()}
		s.Session = digestOf(session.text())
		c.SignIns[s.ID] = s
	}
	return s, session, err
}

// SignedIn finds the active sign-in of a session.
func (c *Contents) SignedIn(session Session, now time.Time) (SignIn, error) {
	id, _, _ := strings.Cut(session.Cookie, ".")
	s := c.SignIns[id]
	if !matches(session.text(), s.Session) {
		return SignIn{}, Refuse(health.CodeSignedOut, newLink, "you are not signed in")
	} else if state := c.SignInState(s, now); state == SignInRevoked {
		return SignIn{}, Refuse(health.CodeSignInRevoked, newLink, "your sign-in is %s", state)
	} else if state != SignInActive {
		return SignIn{}, Refuse(health.CodeSignInExpired, newLink, "your sign-in is %s", state)
	}
	return s, nil
}

// SignOut revokes a sign-in.
func (c *Contents) SignOut(id string) error {
	s, known := c.SignIns[id]
	if !known {
		return errors.New("there is no sign-in with that id; see `keelson dashboard list`")
	}
	s.Revoked = true
	c.SignIns[id] = s
	return nil
}
