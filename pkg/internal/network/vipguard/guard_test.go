package vipguard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/plan/render"
)

// leases is a Witness that knows the holders of some Leases, and cannot read the others.
type leases map[string]string

func (leases) Pod(context.Context) Pod                                       { return Unknown }
func (leases) ServiceAddresses(context.Context) (map[netip.Addr]bool, error) { return nil, nil }
func (leases) Restart(context.Context) error                                 { return nil }

func (l leases) Holder(_ context.Context, lease string) (string, error) {
	if holder, known := l[lease]; known {
		return holder, nil
	}
	return "", errors.New("the API server does not answer")
}

func marked(text string) address { return address{netip.MustParseAddr(text), "eth0", true} }

func plan() render.VIP {
	return render.VIP{Link: "eth0", Address: "10.0.0.1", Pool: []string{"10.0.0.0/29"}}
}

func TestOnlyKubeVIPsAddressesAreClaimed(t *testing.T) {
	for a, want := range map[address]string{
		marked("10.0.0.1"): render.VIPAPILease,
		marked("10.0.0.2"): render.VIPServicesLease,
		marked("10.0.0.8"): "",
		{netip.MustParseAddr("10.0.0.1"), "eth0", false}: "",
		{netip.MustParseAddr("10.0.0.1"), "lo", true}:    "",
	} {
		if got := claimsOf(plan()).lease(a); got != want {
			t.Errorf("%v is under %q, want %q", a, got, want)
		}
	}
}

func TestJudge(t *testing.T) {
	api, service, former := marked("10.0.0.1"), marked("10.0.0.2"), marked("fd00::1")
	held := []address{api, service, former}
	ours := leases{render.VIPAPILease: "one", render.VIPServicesLease: "one"}
	for _, c := range []struct {
		name    string
		pod     Pod
		leases  leases
		lasting time.Duration
		want    []address
	}{
		{"the holder, before its pod is replaced", Outdated, ours, time.Minute, nil},
		{"the holder, after that", Current, ours, 0, []address{former}},
		{"the runtime is away", Unknown, ours, time.Minute, nil},
		{"kube-vip has ended", Stopped, ours, 0, held},
		{"one election is lost", Outdated, leases{render.VIPAPILease: "one", render.VIPServicesLease: "two"}, 0, []address{service}},
		{"the API server is away briefly", Outdated, nil, 2 * time.Second, nil},
		{"the API server is away for longer than a lease", Outdated, nil, render.VIPLeaseSeconds * time.Second, held},
	} {
		g := &Guard{Node: "one", planned: claimsOf(plan())}
		kept, began := g.planned.with(claimsOf(render.VIP{Link: "eth0", Address: "fd00::1"})), time.Now()
		g.judge(t.Context(), c.leases, c.pod, kept, held, began)
		doomed := g.judge(t.Context(), c.leases, c.pod, kept, held, began.Add(c.lasting))
		if got := slices.DeleteFunc(slices.Clone(held), func(a address) bool { return doomed[a] == "" }); !slices.Equal(got, c.want) {
			t.Errorf("%s: removes %v, want %v", c.name, got, c.want)
		}
	}
}

func TestClaimsOutlastTheConfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "claims")
	for _, next := range []render.VIP{plan(), {Link: "eth1", Address: "10.0.1.1"}, {}} {
		if err := (&Guard{Path: path}).Expect(next); err != nil {
			t.Fatal(err)
		}
	}
	if recorded, err := readClaims(path); err != nil || len(recorded) != 3 || recorded.lease(marked("10.0.0.1")) != render.VIPAPILease {
		t.Errorf("got %v, %v; want the claims of both plans", recorded, err)
	}
}

func TestClaimsCarryAVersion(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vip.json")
	want := claimsOf(plan())
	if err := want.write(path); err != nil {
		t.Fatal(err)
	}
	written, _ := os.ReadFile(path)
	bare, _ := json.Marshal(want)
	if !strings.HasPrefix(string(written), `{"version":1,`) {
		t.Errorf("wrote %s", written)
	}
	for content, readable := range map[string]bool{string(written): true, string(bare): true, `{"version":2,"claims":{}}`: false} {
		_ = os.WriteFile(path, []byte(content), 0o600)
		if got, err := readClaims(path); readable && !slices.Equal(got, want) || !readable && !strings.Contains(fmt.Sprint(err), "format 2") {
			t.Errorf("%s: read %v, %v", content, got, err)
		}
	}
}
