package apply_test

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func resolve(t *testing.T, in render.Input, now time.Time) *apply.Target {
	t.Helper()
	plan, err := in.Plan()
	must(t, err)
	target, err := apply.Resolve(plan, in.Secrets, now)
	must(t, err)
	return target
}

// write applies a target, and returns the children as if they had been started.
func write(t *testing.T, target *apply.Target) map[string]supervise.Recorded {
	t.Helper()
	must(t, target.WriteFiles())
	must(t, target.WriteOptional())
	must(t, target.WriteLinks())
	for _, pod := range target.StaticPods {
		must(t, apply.WriteFile(pod.File))
	}
	children := map[string]supervise.Recorded{}
	for name, spec := range target.Processes {
		children[name] = supervise.Recorded{Spec: spec, PID: 2}
	}
	return children
}

func TestOnlyWhatChangedIsTouched(t *testing.T) {
	damage := func(path string) func(*testing.T, *render.Input) {
		return func(t *testing.T, in *render.Input) {
			must(t, os.Truncate(filepath.Join(in.Layout.KubeconfigDir, path), 20))
		}
	}
	for name, tc := range map[string]struct {
		change func(*testing.T, *render.Input)
		want   string
	}{
		"nothing": {func(*testing.T, *render.Input) {}, ""},
		"a label": {func(_ *testing.T, in *render.Input) { in.Config.NodeLabels = map[string]string{"a": "b"} }, ""},
		"an argument": {func(_ *testing.T, in *render.Input) { in.Config.Etcd.ExtraArgs = []string{"--log-level=warn"} },
			"restart etcd"},
		"a certificate name": {func(_ *testing.T, in *render.Input) { in.Config.TLSSANs = []string{"api.example"} },
			"update apiserver.key, update apiserver.crt, update dashboard.key, update dashboard.crt, update kube-apiserver.yaml, restart kube-apiserver"},
		"the DNS servers": {func(_ *testing.T, in *render.Input) { in.Host.Resolver.Servers = nil }, "update resolv.conf"},
		"the address": {
			func(_ *testing.T, in *render.Input) {
				in.Node.Addresses = []netip.Addr{netip.MustParseAddr("192.0.2.6")}
				in.Host.Network.Addresses = []facts.Address{{Prefix: netip.PrefixFrom(in.Node.Address(), 24), Link: "eth0", MTU: 1450}}
			},
			"update kubelet.key, update kubelet.crt, update apiserver.key, update apiserver.crt, update server.key, update server.crt, update peer.key, update peer.crt, " +
				"update dashboard.key, update dashboard.crt, update kube-apiserver.yaml, restart kube-apiserver, restart etcd, restart kube-proxy, restart kubelet, restart pod-network",
		},
		"a new server and a removed node": {
			func(_ *testing.T, in *render.Input) {
				in.View = clusterinfo.View{Servers: []clusterinfo.Peer{{Name: "two", Address: netip.MustParseAddr("192.0.2.6")}}, Tombstones: []string{"abcd"}}
			},
			"update balancer.json, update config.yaml",
		},
		"a damaged copy of a CA key": {damage("pki/ca.key"), "update ca.key"},
		"a damaged kubeconfig":       {damage("scheduler.conf"), "update scheduler.conf, update kube-scheduler.yaml, restart kube-scheduler"},
		"a key that others can read": {func(t *testing.T, in *render.Input) { must(t, os.Chmod(in.Layout.PKI("sa.key"), 0o644)) }, "update sa.key"},
		"a missing link":             {func(t *testing.T, in *render.Input) { must(t, os.Remove(filepath.Join(in.Layout.BinDir, "runc"))) }, "create runc"},
	} {
		t.Run(name, func(t *testing.T) {
			in := rendertest.Server(t, t.TempDir())
			children := write(t, resolve(t, in, time.Now()))
			tc.change(t, &in)
			target := resolve(t, in, time.Now())
			var got []string
			for _, change := range target.Changes(children) {
				got = append(got, change.Action+" "+filepath.Base(change.Subject))
				if strings.Contains(change.Detail, "BEGIN") || strings.Contains(change.Detail, "-data:") {
					t.Errorf("a secret is shown: %+v", change)
				}
			}
			if strings.Join(got, ", ") != tc.want {
				t.Errorf("got  %s\nwant %s", strings.Join(got, ", "), tc.want)
			}
			children = write(t, target)
			if left := resolve(t, in, time.Now()).Changes(children); len(left) > 0 {
				t.Errorf("after applying: %+v", left)
			}
		})
	}
}

func TestRenewedCertificatesRestartTheirUsers(t *testing.T) {
	in := rendertest.Server(t, t.TempDir())
	children := write(t, resolve(t, in, time.Now()))
	var restarts []string
	for _, change := range resolve(t, in, time.Now().AddDate(0, 10, 0)).Changes(children) {
		if change.Action == "restart" {
			restarts = append(restarts, change.Subject)
		}
	}
	if want := []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd", "kube-proxy", "kubelet", "pod-network"}; !slices.Equal(restarts, want) {
		t.Errorf("got %q, want %q", restarts, want)
	}
}

func TestEveryInputIsAPlannedFile(t *testing.T) {
	in := rendertest.Server(t, t.TempDir())
	write(t, resolve(t, in, time.Now()))
	plan, err := in.Plan()
	must(t, err)
	var inputs []string
	for _, process := range plan.Processes {
		inputs = append(inputs, process.Inputs...)
	}
	for _, pod := range plan.StaticPods {
		inputs = append(inputs, pod.Inputs...)
	}
	for _, path := range inputs {
		if _, err := os.Stat(path); err != nil {
			t.Error(err)
		}
	}
}

func TestAKubeconfigForAnUnknownGroupIsLeftOut(t *testing.T) {
	in := rendertest.Server(t, t.TempDir())
	in.Config.Kubeconfig.Path, in.Config.Kubeconfig.Group = "/srv/kubeconfig", "no-such-group"
	target := resolve(t, in, time.Now())
	if !strings.Contains(fmt.Sprint(target.Skipped), "the group of /srv/kubeconfig") || target.Content("/srv/kubeconfig") != nil {
		t.Errorf("got %v", target.Skipped)
	}
}

func TestAUsersFileIsNeverOverwritten(t *testing.T) {
	in := rendertest.Server(t, t.TempDir())
	in.Config.Kubeconfig.Path, in.Config.Kubeconfig.Mode = filepath.Join(t.TempDir(), "config"), 0o600
	write(t, resolve(t, in, time.Now()))
	content, err := os.ReadFile(in.Config.Kubeconfig.Path)
	must(t, err)
	ours := string(content)
	for content, refused := range map[string]bool{
		ours: false, "": false, ours[:20]: false, ours[:200]: false,
		"root:x:0:0::/root:/bin/sh\n":                              true,
		"apiVersion: v1\nkind: Config\nusers:\n- name: me\n":       true,
		strings.Replace(ours, "name: keelson", "name: staging", 1): true,
	} {
		must(t, os.WriteFile(in.Config.Kubeconfig.Path, []byte(content), 0o600))
		target := resolve(t, in, time.Now())
		write(t, target)
		after, err := os.ReadFile(in.Config.Kubeconfig.Path)
		if err != nil || (len(target.Skipped) > 0) != refused || refused && string(after) != content {
			t.Errorf("%.40q: got %v, %v", content, target.Skipped, err)
		}
	}
}

func TestAnAgentAsksOnceAndHoldsNoSecretOfTheCluster(t *testing.T) {
	in := rendertest.Server(t, t.TempDir())
	secrets, own, asked := in.Secrets, render.IdentitiesOf(in.Node.Name, in.Key.ID, in.Node.Addresses).All(), 0
	in.Node.Role, in.Secrets = clusterinfo.Agent, nil
	plan, err := in.Plan()
	must(t, err)
	issuer := pki.Requester{Authority: secrets.CA(), Sign: func(request []byte) ([]byte, error) {
		asked++
		return secrets.SignRequest(request, own, time.Now())
	}}
	target, err := apply.Resolve(plan, issuer, time.Now())
	must(t, err)
	children := write(t, target)
	target, err = apply.Resolve(plan, issuer, time.Now())
	must(t, err)
	if left := target.Changes(children); len(left) > 0 || asked != len(own) {
		t.Errorf("it has asked %d times, and would change %+v", asked, left)
	}
	for _, name := range pki.SecretFiles() {
		if held := target.Content(in.Layout.PKI(name)) != nil; held != (name == "ca.crt") {
			t.Errorf("%s is held: %t", name, held)
		}
	}
}
