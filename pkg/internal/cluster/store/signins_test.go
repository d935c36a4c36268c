package store

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func refusalCode(err error) string {
	if refusal := new(Refusal); errors.As(err, &refusal) {
		return string(refusal.Code)
	}
	return ""
}

func TestSignInsEnd(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		name          string
		opened, asked time.Duration
		meanwhile     func(c *Contents, id string)
		link, session string
	}{
		{name: "in time", opened: LinkLifetime - time.Second, asked: time.Hour - time.Second},
		{name: "a link that waited too long", opened: LinkLifetime, link: "link-expired"},
		{name: "a session that lasted too long", asked: time.Hour, session: "sign-in-expired"},
		{name: "revoked", meanwhile: func(c *Contents, id string) { must(t, c.SignOut(id)) }, session: "sign-in-revoked"},
		{name: "restored", meanwhile: func(c *Contents, _ string) { c.Epoch++ }, session: "sign-in-revoked"},
	} {
		contents := &Contents{SignIns: map[string]SignIn{}}
		made, link, err := contents.Invite("reader", []string{"readers"}, start, time.Hour)
		must(t, err)
		_, session, err := contents.Redeem(link, start.Add(c.opened))
		if refusalCode(err) != c.link {
			t.Errorf("%s: the link gives %v", c.name, err)
		} else if err != nil {
			continue
		}
		if _, _, err := contents.Redeem(link, start); refusalCode(err) != "link-used" {
			t.Errorf("%s: the link gives %v the second time", c.name, err)
		}
		if c.meanwhile != nil {
			c.meanwhile(contents, made.ID)
		}
		if got, err := contents.SignedIn(session, start.Add(c.asked)); refusalCode(err) != c.session || err == nil && got.User != "reader" {
			t.Errorf("%s: the session gives %+v, %v", c.name, got, err)
		}
	}
}

func TestOnlyTheVerySecretSignsIn(t *testing.T) {
	now, r := time.Now(), rand.New(rand.NewPCG(1, 2))
	contents := &Contents{SignIns: map[string]SignIn{}}
	waiting, unused, _ := contents.Invite("one", nil, now, time.Hour)
	_, link, _ := contents.Invite("two", nil, now, time.Hour)
	active, session, err := contents.Redeem(link, now)
	must(t, err)
	wrong := []string{"", ".", waiting.ID, waiting.ID + ".", waiting.ID + "." + waiting.Link, active.ID + "." + active.Session}
	for range 500 {
		secret := []string{unused, session.Cookie, session.Key}[r.IntN(3)]
		at := r.IntN(len(secret))
		wrong = append(wrong, secret[:at], secret[:at]+"!"+secret[at+1:], secret+secret[at:])
	}
	for _, secret := range append(wrong, link, unused) {
		for _, half := range []Session{{secret, session.Key}, {session.Cookie, secret}} {
			if _, err := contents.SignedIn(half, now); refusalCode(err) != "signed-out" {
				t.Errorf("%q as a session: %v", half, err)
			}
		}
	}
	for _, secret := range append(wrong, session.Cookie, session.Key) {
		if _, err := contents.Invited(secret, now); refusalCode(err) != "link-unknown" {
			t.Errorf("%q as a link: %v", secret, err)
		}
	}
}

func TestSignInsAreLimited(t *testing.T) {
	now, contents := time.Now(), &Contents{SignIns: map[string]SignIn{}}
	for range maxSignIns {
		_, _, err := contents.Invite("one", nil, now, time.Hour)
		must(t, err)
	}
	if _, _, err := contents.Invite("one", nil, now, time.Hour); err == nil || !strings.Contains(err.Error(), "at most 100") {
		t.Errorf("one too many: %v", err)
	}
	if _, _, err := contents.Invite("one", nil, now.Add(LinkLifetime), time.Hour); err != nil || len(contents.SignIns) != 1 {
		t.Errorf("once their links have expired there are %d: %v", len(contents.SignIns), err)
	}
}

// The line is what clusters have stored, and must never be edited.
func TestStoredSignIn(t *testing.T) {
	contents, err := New(storeOf(t, `sign-ins/abc {"version":1,"value":{"id":"abc","user":"reader","groups":["readers"],"created":"2030-01-01T00:00:00Z",`+
		`"expires":"2030-01-01T08:00:00Z","link":"00","session":"1389a27047a7ce18c700ad2802bcb0b728979f54224a9b0f935c966944046638"}}`)).Read(t.Context())
	must(t, err)
	if s := contents.SignIns["abc"]; s.User != "reader" || len(s.Groups) != 1 {
		t.Errorf("%+v", s)
	}
	// Its cookie was all there was to it, and may have gone to any port.
	for _, session := range []Session{{"abc.secret", ""}, {"abc", "secret"}} {
		if _, err := contents.SignedIn(session, time.Date(2030, 1, 1, 7, 0, 0, 0, time.UTC)); refusalCode(err) != "signed-out" {
			t.Errorf("%q: %v", session, err)
		}
	}
}
