package store

import (
	"errors"
	"fmt"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func grant(c *Contents, id string, role clusterinfo.Role, proof string) token.Credential {
	credential := token.Credential{ID: id, Secret: "secret", Proof: proof}
	c.Tokens[id] = NewToken(credential, role, "", noon(), 0)
	return credential
}

func TestAServersTokenBindsToOneKey(t *testing.T) {
	for _, test := range []struct {
		name, proof string
		role        clusterinfo.Role
		user, key   string
		want        string
	}{
		{"unused", "", clusterinfo.Server, "", "key-s9", ""},
		{"a download, which has no key", "", clusterinfo.Server, "", "", ""},
		{"its server tries again", "", clusterinfo.Server, "s1", "key-s1", ""},
		{"another server", "", clusterinfo.Server, "s1", "key-s9", "token-used"},
		{"another member", "", clusterinfo.Server, "s1", "key-a2", "token-used"},
		{"a download after its use", "", clusterinfo.Server, "s1", "", "token-used"},
		{"its server was removed", "", clusterinfo.Server, "s6", "key-s9", "token-used"},
		{"the removed server itself", "", clusterinfo.Server, "s6", "key-s6", "token-used"},
		{"an agents' token", "", clusterinfo.Agent, "a2", "key-a9", ""},
		{"a chosen token", "proof", "", "s1", "key-s9", ""},
	} {
		c := sample()
		credential := grant(c, "t", test.role, test.proof)
		if user, lives := c.Nodes[test.user]; lives {
			user.JoinedWith = "t"
			c.Nodes[test.user] = user
		} else if gone, known := c.Tombstones["key-"+test.user]; known {
			gone.Node.JoinedWith = "t"
			c.Tombstones["key-"+test.user] = gone
		}
		if _, err := c.Admit(credential, "", test.key, noon()); code(err) != test.want {
			t.Errorf("%s: got %q, want %q", test.name, code(err), test.want)
		}
		later := noon().AddDate(2, 0, 0)
		c.Sweep(later)
		if _, err := c.Admit(credential, "", test.key, later); (err == nil) != (test.want == "") {
			t.Errorf("%s, once tombstones are forgotten: %v", test.name, err)
		}
	}
}

func TestARestoreBringsNoTokenBack(t *testing.T) {
	for _, test := range []struct {
		name, proof                        string
		inSnapshot, revokedBefore, revoked bool
		remembered, offered, admits        bool
	}{
		{name: "created, and valid", inSnapshot: true, remembered: true},
		{name: "created, and revoked where nobody remembers", inSnapshot: true, revoked: true},
		{name: "chosen, and still in the config", proof: "p", inSnapshot: true, remembered: true, offered: true, admits: true},
		{name: "chosen, and not in this host's config", proof: "p", inSnapshot: true},
		{name: "chosen, and revoked since", proof: "p", inSnapshot: true, revoked: true, remembered: true, offered: true},
		{name: "chosen and revoked since the snapshot", proof: "p", revoked: true, remembered: true, offered: true},
		{name: "chosen, and revoked in the snapshot", proof: "p", inSnapshot: true, revokedBefore: true, offered: true},
	} {
		live, snapshot := sample(), sample()
		credential := grant(live, "t", clusterinfo.Agent, test.proof)
		var offered []Token
		if test.offered {
			offered = []Token{live.Tokens["t"]}
		}
		if test.inSnapshot {
			grant(snapshot, "t", clusterinfo.Agent, test.proof)
		}
		for c, revoke := range map[*Contents]bool{snapshot: test.revokedBefore, live: test.revoked} {
			if revoke {
				_, err := c.Revoke("t")
				must(t, err)
			}
		}
		view := snapshot.View()
		if test.remembered {
			view.KeepRevoked(live.View())
		}
		snapshot.Reopen(7, node("s1", 1), view, noon())
		must(t, snapshot.Register(node("s1", 1), offered))
		if _, err := snapshot.Admit(credential, clusterinfo.Agent, "", noon()); (err == nil) != test.admits {
			t.Errorf("%s: %v", test.name, err)
		}
	}
}

func TestARevokedTokenOutlastsItsConfig(t *testing.T) {
	c := sample()
	credential := grant(c, "t", clusterinfo.Agent, "proof")
	offer := []Token{c.Tokens["t"]}
	must(t, c.Register(node("s1", 1), offer))
	_, err := c.Revoke("t")
	must(t, errors.Join(err, c.Register(node("s1", 1), nil), c.Register(node("s1", 1), offer)))
	if _, err := c.Admit(credential, clusterinfo.Agent, "", noon()); code(err) != "token-revoked" {
		t.Errorf("a stale config offers it again: %v", err)
	}
}

func TestAServerThatFollowsARestoreKeepsItsTombstones(t *testing.T) {
	c := sample()
	c.Nodes["s7"], c.Nodes["s8"] = node("s7", 7), node("s8", 8)
	c.Reopen(7, node("s1", 1), c.View(), noon())
	must(t, c.Register(node("s1", 1), nil))
	c.KeepRevoked(clusterinfo.View{Tombstones: []string{"key-s1", "key-a2", "key-s7", "key-s8", "key-a9"}}, "key-s8", noon())
	for key, want := range map[string]string{"key-s1": "", "key-s8": "", "key-a3": "", "key-a2": "removed", "key-s7": "removed", "key-a9": "removed"} {
		if _, err := c.Identify(key); code(err) != want {
			t.Errorf("%s: got %q, want %q", key, code(err), want)
		}
	}
	if got := fmt.Sprint(c.View().Members); got != "[key-a3 key-s1 key-s8]" {
		t.Errorf("the members are %s", got)
	}
}

func TestAnAgentNeverServesAsAServer(t *testing.T) {
	c := sample()
	for host, refused := range map[string]bool{
		"a2": false, "192.0.2.2": false, "other.example": false,
		"s1": true, "192.0.2.1": true, "2001:db8::1": true, "api.example": true, "x.k8s.example": true, "192.0.2.99": true, "192.0.2.100": true,
	} {
		if err := c.CheckServing(c.Nodes["a2"], "a2", host); (err != nil) != refused {
			t.Errorf("%s: %v", host, err)
		}
	}
	must(t, c.CheckServing(c.Nodes["s1"], c.Nodes["s1"].Hosts()...))
}
