package store

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func noon() time.Time { return time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC) }

func dualStack() clusterinfo.Fixed {
	return clusterinfo.Fixed{
		ClusterDomain: "cluster.local", PodCIDR: clusterinfo.MustRanges("10.42.0.0/16,fd42::/56"), ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16,fd43::/112"),
	}
}

func addresses(text string) (all []netip.Addr) {
	for part := range strings.FieldsSeq(text) {
		all = append(all, netip.MustParseAddr(part))
	}
	return all
}

// node is a server if its name starts with s.
func node(name string, host int) Node {
	n := Node{Name: name, Role: clusterinfo.Agent, KeyID: "key-" + name, Addresses: addresses(fmt.Sprintf("192.0.2.%d 2001:db8::%[1]d", host)), Joined: noon()}
	if strings.HasPrefix(name, "s") {
		n.Role = clusterinfo.Server
	}
	return n
}

func code(err error) string {
	var refusal *Refusal
	switch {
	case err == nil:
		return ""
	case !errors.As(err, &refusal) || refusal.Fix == "":
		return err.Error()
	case refusal.Temporary:
		return string(refusal.Code) + " for now"
	}
	return string(refusal.Code)
}

// sample has s1, a2 and a3. a4 and s5 are being removed, and s6 is gone.
func sample() *Contents {
	c, _ := Decode(nil)
	c.Settings = clusterinfo.Settings{"vip.address": "192.0.2.100", "vip.pool": "192.0.2.110,192.0.2.120-192.0.2.129"}
	for i, name := range []string{"s1", "a2", "a3", "a4", "s5", "s6"} {
		n := node(name, i+1)
		if n.Role == clusterinfo.Server {
			n.Member, n.SANs = uint64(i+1), []string{"api.example", "*.k8s.example", "192.0.2.99"}
		}
		if i < 3 {
			c.Nodes[name] = n
		} else {
			c.Tombstones[n.KeyID] = Tombstone{n, noon(), name == "s6"}
		}
	}
	return c
}

func TestIdentify(t *testing.T) {
	for key, want := range map[string]string{
		"key-a2": "a2", "": "unknown-node", "a2": "unknown-node", "key-a4": "removed", "key-s5": "being-removed for now", "key-s6": "removed",
	} {
		if n, err := sample().Identify(key); n.Name+code(err) != want {
			t.Errorf("%q: got %+v, %v", key, n, err)
		}
	}
}

func TestEnroll(t *testing.T) {
	const server, agent, free = clusterinfo.Server, clusterinfo.Agent, "192.0.2.9 2001:db8::9"
	type test struct {
		role                       clusterinfo.Role
		name, key, addresses, want string
	}
	tests := []test{
		{agent, "new", "new", free, ""},
		{server, "api.example", "new", "192.0.2.99 2001:db8::9", ""},
		{agent, "192.0.2.9", "new", free, ""},
		{agent, "a.b.k8s.example", "new", free, ""},
		{agent, "a2", "key-a2", "192.0.2.2 2001:db8::2", ""},
		{agent, "a2", "key-a2", free, ""},
		{agent, "a2", "key-a2", "192.0.2.3 2001:db8::3", "address-taken"},
		{agent, "new", "key-a2", free, "already-joined"},
		{server, "a2", "key-a2", free, "already-joined"},
		{agent, "a2", "new", free, "name-taken"},
		{server, "s1", "new", "192.0.2.1 2001:db8::1", "name-taken"},
		{agent, "new", "new", "192.0.2.1 2001:db8::9", "address-taken"},
		{agent, "new", "new", "192.0.2.9 2001:db8::2", "address-taken"},
		{agent, "new", "key-a4", free, "removed"},
		{agent, "a4", "new", free, "removal-under-way for now"},
		{server, "new", "new", "192.0.2.5 2001:db8::9", "removal-under-way for now"},
		{server, "s6", "new", "192.0.2.6 2001:db8::6", ""},
	}
	for _, name := range []string{
		"", "A", "a/b", "*.example", strings.Repeat("a", 64), "localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc",
		"a.b.svc.cluster.local", clusterinfo.NodeAPIName, "10.43.0.1", "127.0.0.1", "api.example", "a.k8s.example",
	} {
		tests = append(tests, test{agent, name, "new", free, "node-name"})
	}
	for _, given := range []string{"", "192.0.2.9", "2001:db8::9 192.0.2.9", free + " 192.0.2.8", "192.0.2.9 fe80::9", "192.0.2.9 ::ffff:192.0.2.1", "192.0.2.9 fd43::1"} {
		tests = append(tests, test{agent, "new", "new", given, "node-address"})
	}
	for _, first := range []string{"127.0.0.1", "0.0.0.0", "10.42.3.4", "10.43.0.1", "192.0.2.99", "192.0.2.100", "192.0.2.110", "192.0.2.125"} {
		tests = append(tests, test{agent, "new", "new", first + " 2001:db8::9", "node-address"})
	}
	for _, test := range tests {
		c, want := sample(), sample()
		n := Node{Name: test.name, Role: test.role, KeyID: test.key, Addresses: addresses(test.addresses), Joined: noon()}
		if test.want == "" {
			want.Nodes[n.Name] = n
		}
		if got := code(c.Enroll(n, dualStack())); got != test.want || !reflect.DeepEqual(c, want) {
			t.Errorf("%+v: got %q, and the nodes are %v", test, got, c.Nodes)
		}
	}
}

func TestMove(t *testing.T) {
	for _, test := range []struct{ name, to, from, want string }{
		{"free addresses, from behind a NAT", "192.0.2.9 2001:db8::9", "198.51.100.1", ""},
		{"an agent's, seen there", "192.0.2.3 2001:db8::3", "192.0.2.3", ""},
		{"an agent's, not seen there", "192.0.2.3 2001:db8::3", "192.0.2.2", "address-taken"},
		{"an agent's second, seen at its own first", "192.0.2.2 2001:db8::3", "192.0.2.2", "address-taken"},
		{"an agent's second, seen at a first that it does not take", "192.0.2.2 2001:db8::3", "192.0.2.3", "address-taken"},
		{"a server's, even seen there", "192.0.2.1 2001:db8::2", "192.0.2.1", "address-taken"},
		{"the virtual address", "192.0.2.100 2001:db8::2", "192.0.2.100", "node-address"},
	} {
		c := sample()
		got := code(c.Move("a2", addresses(test.to), netip.MustParseAddr(test.from), dualStack()))
		if moved := slices.Equal(c.Nodes["a2"].Addresses, addresses(test.to)); got != test.want || moved != (got == "") {
			t.Errorf("%s: got %q; moved: %t", test.name, got, moved)
		}
	}
}

func TestRegisterKeepsAServersSettingsAndTokens(t *testing.T) {
	c, _ := Decode(nil)
	c.Tokens["made"] = Token{ID: "made"}
	for i, step := range []struct{ server, disable, tokens, revoke, want string }{
		{"s1", "coredns", "x y", "", "map[disable:coredns] made:valid x:valid y:valid"},
		{"s2", "", "x", "x", "map[disable:coredns] made:valid x:revoked y:valid"},
		{"s1", "coredns", "x z", "", "map[disable:coredns] made:valid x:revoked z:valid"},
		{"s1", "", "", "", "map[] made:valid x:revoked"},
		{"s2", "", "", "", "map[] made:valid x:revoked"},
		{"s2", "", "x", "", "map[] made:valid x:revoked"},
	} {
		server := node(step.server, 1)
		server.Joined = noon().AddDate(0, 0, i)
		declared := clusterinfo.Declaration{Dropped: []string{"disable"}}
		if step.disable != "" {
			declared = clusterinfo.Declaration{Set: clusterinfo.Settings{"disable": step.disable}}
		}
		var chosen []Token
		for id := range strings.FieldsSeq(step.tokens) {
			chosen = append(chosen, Token{ID: id})
		}
		must(t, c.Register(server, chosen))
		must(t, c.Declare(server.Name, declared))
		if _, err := c.Revoke(step.revoke); (err == nil) != (step.revoke != "") {
			t.Errorf("step %d: revoking gives %v", i, err)
		}
		got := fmt.Sprint(c.Settings)
		for _, id := range slices.Sorted(maps.Keys(c.Tokens)) {
			got += " " + id + ":" + c.Tokens[id].State(noon())
		}
		if got != step.want || !c.Nodes["s1"].Joined.Equal(noon()) {
			t.Errorf("step %d: got %s, and s1 joined at %s", i, got, c.Nodes["s1"].Joined)
		}
	}
}

func TestRegisterRefuses(t *testing.T) {
	twin := node("s1", 9)
	twin.KeyID = "new"
	for want, server := range map[string]Node{"name-taken": twin, "being-removed for now": node("s5", 5), "removed": node("s6", 6)} {
		if c := sample(); code(c.Register(server, []Token{{ID: "x"}})) != want || !reflect.DeepEqual(c, sample()) {
			t.Errorf("want %s and no change, got %+v", want, c)
		}
	}
}

func TestVIPCannotTakeANodesAddress(t *testing.T) {
	for key, value := range map[string]string{"vip.address": "192.0.2.2", "vip.pool": "198.51.100.1,2001:db8::/126"} {
		if c := sample(); code(c.Declare("s1", clusterinfo.Declaration{Set: clusterinfo.Settings{key: value}})) != "vip-taken" || !reflect.DeepEqual(c, sample()) {
			t.Errorf("%s %s was taken: %+v", key, value, c)
		}
	}
}

func TestBuryGoesByTheKey(t *testing.T) {
	c, namesake := sample(), node("a2", 2)
	namesake.KeyID = "earlier"
	c.RevokeNode(namesake, noon())
	c.RevokeNode(node("a3", 3), noon())
	// The entry is buried as it is now, with the member that the remover may not have seen.
	c.RevokeNode(node("s1", 1), noon())
	if got := fmt.Sprint(slices.Sorted(maps.Keys(c.Nodes)), c.View().Tombstones, c.View().Servers, c.Tombstones["key-s1"].Node.Member); got !=
		"[a2] [key-a3 key-a4 key-s1 key-s5 key-s6] [] 1" {
		t.Errorf("got %s", got)
	}
}

func TestAdmit(t *testing.T) {
	c := sample()
	for id, role := range map[string]clusterinfo.Role{"agent": clusterinfo.Agent, "server": clusterinfo.Server, "revoked": clusterinfo.Agent} {
		c.Tokens[id] = NewToken(token.Credential{ID: id, Secret: "right"}, role, "", noon(), time.Hour)
	}
	c.Tokens["both"] = NewToken(token.Credential{ID: "both", Secret: "right"}, "", "", noon(), 0)
	_, err := c.Revoke("revoked")
	must(t, err)
	for _, test := range []struct {
		id   string
		role clusterinfo.Role
		age  time.Duration
		want string
	}{
		{"agent", clusterinfo.Agent, time.Hour - 1, ""},
		{"agent", clusterinfo.Agent, time.Hour, "token-expired"},
		{"agent", clusterinfo.Server, 0, "token-role"},
		{"server", clusterinfo.Agent, 0, "token-role"},
		{"both", clusterinfo.Agent, 0, ""},
		{"both", clusterinfo.Server, 100 * pki.LeafLifetime, ""},
		{"revoked", clusterinfo.Agent, 0, "token-revoked"},
		{"", clusterinfo.Agent, 0, "token-unknown"},
	} {
		for secret, want := range map[string]string{"right": test.want, "": "token-unknown", c.Tokens["agent"].Digest: "token-unknown"} {
			if _, err := c.Admit(token.Credential{ID: test.id, Secret: secret}, test.role, "", noon().Add(test.age)); code(err) != want {
				t.Errorf("%+v with the secret %q: got %v", test, secret, err)
			}
		}
	}
}

func TestSweep(t *testing.T) {
	const day = 24 * time.Hour
	c := sample()
	c.Tokens["lasting"] = Token{Revoked: true}
	for i := range 150 {
		c.Tokens[fmt.Sprint(i)] = Token{Expires: noon()}
	}
	for _, step := range []struct {
		age  time.Duration
		want string // whether any went, and the tokens and tombstones that are left
	}{
		{30 * day, "false 151 3"},
		{31 * day, "true 51 3"}, // etcd takes 128 operations in a transaction
		{31 * day, "true 1 3"},
		{pki.LeafLifetime + day, "false 1 3"},
		{pki.LeafLifetime + 31*day, "true 1 2"},
		{10 * pki.LeafLifetime, "false 1 2"},
	} {
		swept := c.Sweep(noon().Add(step.age))
		if got := fmt.Sprint(swept, len(c.Tokens), len(c.Tombstones)); got != step.want {
			t.Errorf("after %s: got %s, want %s", step.age, got, step.want)
		}
	}
}

func TestOnlyAnOrphanedKeyCanBeRemoved(t *testing.T) {
	c := sample()
	must(t, c.Declare("s1", clusterinfo.Declaration{Set: clusterinfo.Settings{"profile": "cis"}}))
	if c.RemoveOrphan("profile") == nil {
		t.Error("a key that a config sets was removed")
	}
	must(t, c.Declare("s1", clusterinfo.Declaration{}))
	if c.Settings["profile"] != "cis" {
		t.Error("an emptied config has changed the profile")
	}
	must(t, c.RemoveOrphan("profile"))
	must(t, c.Declare("s1", clusterinfo.Declaration{}))
	if _, has := c.Settings["profile"]; has {
		t.Errorf("after its removal: %v", c.Settings)
	}
}
