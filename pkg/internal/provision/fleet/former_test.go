package fleet

import (
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

func TestWhichHostANodeWasOn(t *testing.T) {
	node := member{Name: "three", Addresses: []string{"10.0.0.3"}}
	dead := func(label string, reset bool, resolved ...string) *host {
		return &host{Host: spec.Host{Reset: reset, SSH: remote.Target{Address: label}}, label: label, resolved: resolved}
	}
	named := dead("a", true)
	named.Name = "three"
	for name, test := range map[string]struct {
		noted map[string]string
		hosts []*host
		want  string
	}{
		"by DNS":                          {nil, []*host{dead("a", true, "10.0.0.4"), dead("b", true, "10.0.0.3")}, "b"},
		"by the servers' notes":           {map[string]string{"a:0": "three"}, []*host{dead("a", true)}, "a"},
		"by its key name":                 {nil, []*host{named}, "a"},
		"the notes count before DNS":      {map[string]string{"a:0": "four"}, []*host{dead("a", true, "10.0.0.3")}, ""},
		"of two, the one that is to stay": {nil, []*host{dead("a", true, "10.0.0.3"), dead("b", false, "10.0.0.3")}, "b"},
		"nothing tells":                   {nil, []*host{dead("three", true)}, ""},
	} {
		server := &host{Host: spec.Host{Role: clusterinfo.Server}, conn: new(remote.Conn), record: new(record), notes: notes{Nodes: test.noted}}
		got := ""
		if h := (&Fleet{hosts: append(test.hosts, server)}).hostOf(node); h != nil {
			got = h.label
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
