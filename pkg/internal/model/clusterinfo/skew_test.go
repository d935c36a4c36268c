package clusterinfo

import "testing"

func TestWhichVersionsMayJoin(t *testing.T) {
	const cluster = "v1.37.2"
	for _, test := range []struct {
		own                          string
		agent, server, managedServer bool
	}{
		{"v1.33.9", false, false, false},
		{"v1.34.0", true, false, false},
		{"v1.36.5", true, false, false},
		{"v1.37.0", true, true, true},
		{"v1.37.9+build", true, true, true},
		{"v1.38.0", false, false, true},
		{"v1.39.0", false, false, false},
		{"unknown", true, true, true},
	} {
		for _, managed := range []bool{false, true} {
			if got := MayJoin(Agent, test.own, cluster, managed); got != test.agent {
				t.Errorf("an agent of %s, managed %t: got %t", test.own, managed, got)
			}
		}
		if got := MayJoin(Server, test.own, cluster, false); got != test.server {
			t.Errorf("a server of %s: got %t", test.own, got)
		}
		if got := MayJoin(Server, test.own, cluster, true); got != test.managedServer {
			t.Errorf("a managed server of %s: got %t", test.own, got)
		}
	}
	if !MayJoin(Server, cluster, "", false) {
		t.Error("a cluster that does not tell its version was refused")
	}
}

func TestMovesBetweenVersions(t *testing.T) {
	for _, test := range []struct {
		from, to              string
		mayReplace, downgrade bool
	}{
		{"v1.37.2", "v1.37.2", true, false},
		{"v1.37.2", "v1.37.10", true, false},
		{"v1.37.2", "v1.37.1", true, true},
		{"v1.37.2", "v1.37.2-rc.1", true, true},
		{"v1.37.2", "v1.38.0", true, false},
		{"v1.37.2", "v1.39.0", false, false},
		{"v1.37.2", "v1.36.9", false, true},
		{"v1.37.2", "v2.37.2", false, false},
		{"devel", "v1.37.2", true, false},
		{"v1.37.2", "devel", true, false},
	} {
		if got := MayReplace(test.from, test.to); got != test.mayReplace {
			t.Errorf("MayReplace(%s, %s) = %t", test.from, test.to, got)
		}
		if got := IsDowngrade(test.from, test.to); got != test.downgrade {
			t.Errorf("IsDowngrade(%s, %s) = %t", test.from, test.to, got)
		}
	}
}
