package secretsync

import (
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

func TestASecretThatMayBeInUseIsNotDeleted(t *testing.T) {
	runs := func(role clusterinfo.Role, build clusterinfo.Build) func(*store.Contents) {
		return func(c *store.Contents) { c.Nodes["b"] = store.Node{Role: role, Report: store.Report{Runs: build}} }
	}
	profiles := []profile.Profile{{Name: "acme", SharedSecrets: []profile.Secret{{Name: "new", Replaces: "old"}}}}
	for _, c := range []struct {
		name, secret, refusal string
		change                func(*store.Contents)
	}{
		{"a replaced secret", "old", "", runs(clusterinfo.Server, clusterinfo.Build{Version: "v2"})},
		{"an agent is behind", "old", "", runs(clusterinfo.Agent, clusterinfo.Build{Version: "v1"})},
		{"a typo", "odl", "no shared secret", func(*store.Contents) {}},
		{"a profile has it", "new", "the profile acme has", func(*store.Contents) {}},
		{"its successor is not everywhere", "old", "its successor", func(c *store.Contents) { c.Secrets["new"] = store.Shared{} }},
		{"a server is behind", "old", "the server b does not run v2", runs(clusterinfo.Server, clusterinfo.Build{Version: "v1"})},
		{"a server has not reported", "old", "the server b does not run v2", runs(clusterinfo.Server, clusterinfo.Build{})},
		{"an upgrade is not committed", "old", "upgrade commit", runs(clusterinfo.Server, clusterinfo.Build{Version: "v2", Held: "v1.36.0"})},
		{"an upgrade runs", "old", "under way", func(c *store.Contents) { c.Rollout.Phase = store.Running }},
	} {
		contents := &store.Contents{
			Nodes: map[string]store.Node{}, Secrets: map[string]store.Shared{"old": {Live: true}, "new": {Live: true}}, DeletedSecrets: map[string]time.Time{},
		}
		c.change(contents)
		err := Deletion{Name: c.secret, Profiles: profiles, Version: "v2"}.Apply(contents)
		if c.refusal == "" && (err != nil || !contents.SecretDeleted(c.secret)) {
			t.Errorf("%s: not deleted: %v", c.name, err)
		} else if c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal) || len(contents.Secrets) != 2) {
			t.Errorf("%s: %v, want %q", c.name, err, c.refusal)
		}
	}
}

func TestOnlyADeletionTakesAServersCopy(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	servers, _ := newServers(t, secrets)
	minting := func(content string) profile.Profile {
		return profile.Profile{SharedSecrets: []profile.Secret{{Name: "x", Mint: func() ([]byte, error) { return []byte(content), nil }}}}
	}
	wantAfterExchange := func(s Server, p profile.Profile, want string) {
		t.Helper()
		contents, err := s.Store.Read(t.Context())
		must(t, err)
		_ = Keeper{Server: s, Profile: p, Stored: func() {}}.ShareSecrets(t.Context(), contents) // fails while a server lacks the secret
		if have := string(nodestate.LoadShared(s.Layout, []string{"x"})["x"]); have != want {
			t.Fatalf("%s has %q, want %q", s.KeyID, have, want)
		}
	}
	update := func(change func(*store.Contents) error) {
		t.Helper()
		_, err := servers[0].Store.Update(t.Context(), change)
		must(t, err)
	}
	for _, s := range servers {
		wantAfterExchange(s, minting("first"), "first")
	}

	// The restore of an older snapshot.
	update(func(c *store.Contents) error { delete(c.Secrets, "x"); return nil })
	wantAfterExchange(servers[0], profile.Profile{}, "first")
	wantAfterExchange(servers[0], minting("second"), "first")

	update(Deletion{Name: "x"}.Apply)
	wantAfterExchange(servers[0], profile.Profile{}, "")
	// A server that was off still has its copy, and comes back with a build that has the name again.
	wantAfterExchange(servers[1], minting("second"), "second")
	wantAfterExchange(servers[0], profile.Profile{}, "second")
	wantAfterExchange(servers[2], profile.Profile{}, "second")
}
