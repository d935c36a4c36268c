package render_test

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/render/rendertest"
	"keelson.dev/keelson/pkg/internal/stack/coredns"
)

var update = flag.Bool("update", false, "rewrite the golden plan")

func planText(t *testing.T, change func(*render.Input)) string {
	t.Helper()
	in := rendertest.Server(t, "/")
	in.Stacks = []render.NamedStack{{Name: coredns.Name, Render: coredns.Render}}
	change(&in)
	plan, err := render.Server(in)
	if err != nil {
		t.Fatal(err)
	}
	items, err := plan.Items()
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, item := range items {
		fmt.Fprint(&text, item)
	}
	return text.String()
}

// The secrets are new in each run, so this also shows that none of them is in a printed plan.
func TestGoldenPlan(t *testing.T) {
	const golden = "testdata/server.plan"
	got := planText(t, func(*render.Input) {})
	if *update {
		if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("the plan has changed; if that is meant, run this test with -update:\n%s", diff)
	}
}

func TestPlanFollowsItsInput(t *testing.T) {
	for name, tc := range map[string]struct {
		change     func(*render.Input)
		has, lacks []string
	}{
		"a constrained host": {
			func(in *render.Input) {
				in.Host.CgroupV1, in.Host.CanLowerOOMScore, in.Host.OwnsKernel, in.Host.CABundle, in.Node.CgroupDriver = true, false, false, "", "cgroupfs"
			},
			[]string{"failCgroupV1: false", "restrict_oom_score_adj = true", "--conntrack-max-per-core=0", "SystemdCgroup = false", "cgroupDriver: cgroupfs"},
			[]string{"oom_score = ", "ca-bundle"},
		},
		"a root without /etc/protocols": {
			func(in *render.Input) { in.Host.Lacks = []string{"/etc/protocols"} }, []string{"file /etc/protocols: 0644", "tcp 6 TCP", "udp 17 UDP", "sctp 132 SCTP"}, nil,
		},
		"a large disk": {
			func(in *render.Input) { in.Host.DataDisk.Size, in.Host.KubeletDisk.Size = 250<<30, 4<<40 },
			[]string{"nodefs.available: 2048Mi", "imagefs.available: 3072Mi", "imageGCHighThresholdPercent: 96", "imageGCLowThresholdPercent: 95"}, nil,
		},
		"a huge disk still collects images": {
			func(in *render.Input) { in.Host.DataDisk.Size = 100 << 40 },
			[]string{"imageGCHighThresholdPercent: 99", "imageGCLowThresholdPercent: 98"}, nil,
		},
		"extra arguments replace defaults and keep their order": {
			func(in *render.Input) {
				in.Config.APIServer.ExtraArgs = []string{"--service-account-issuer=https://b", "--service-account-issuer=https://a"}
			},
			[]string{"- --service-account-issuer=https://b\n        - --service-account-issuer=https://a\n"}, []string{"issuer=https://kubernetes"},
		},
		"admission plugins add to NodeRestriction": {
			func(in *render.Input) {
				in.Config.APIServer.ExtraArgs = []string{"--enable-admission-plugins=AlwaysPullImages"}
			},
			[]string{"--enable-admission-plugins=NodeRestriction", "--enable-admission-plugins=AlwaysPullImages"}, nil,
		},
		"users' text stays text": {
			func(in *render.Input) { in.Config.Scheduler.ExtraArgs = []string{"--x=$(HOME): {a} #b"} },
			[]string{`- '--x=$$(HOME): {a} #b'`}, nil,
		},
		"a proxy is for containerd alone, and its password is not shown": {
			func(in *render.Input) {
				in.Host.PullEnv = map[string]string{"HTTPS_PROXY": "http://me:p@ss@proxy:3128", "HTTP_PROXY": "me:p@ss@proxy:3128", "NO_PROXY": "lan"}
			},
			[]string{"HTTPS_PROXY=http://***@proxy:3128\n    HTTP_PROXY=***@proxy:3128\n    NO_PROXY=lan,10.42.0.0/16,10.43.0.0/16,.svc,.cluster.local\n    --config="},
			[]string{"p@ss"},
		},
		"CoreDNS never forwards to itself": {
			func(in *render.Input) { in.Host.Resolver.Servers = []netip.Addr{netip.MustParseAddr("10.43.0.10")} },
			[]string{"kubernetes cluster.local"}, []string{"forward .", "nameserver"},
		},
		"no pod network before the node has its subnet": {
			func(in *render.Input) { in.Node.PodSubnet = netip.Prefix{} }, nil, []string{"conflist"},
		},
		"a disabled stack": {
			func(in *render.Input) { in.Config.Disable = []string{"coredns"} }, []string{"stack coredns: disabled"}, []string{"Corefile"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			text := planText(t, tc.change)
			for _, part := range tc.has {
				if !strings.Contains(text, part) {
					t.Errorf("the plan lacks %q", part)
				}
			}
			for _, part := range tc.lacks {
				if strings.Contains(text, part) {
					t.Errorf("the plan has %q", part)
				}
			}
		})
	}
}

func TestEveryKubeconfigIsKnownToReset(t *testing.T) {
	in := rendertest.Server(t, "/")
	plan, err := render.Server(in)
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, kubeconfig := range plan.Kubeconfigs {
		paths = append(paths, kubeconfig.Path)
	}
	if diff := cmp.Diff(in.Layout.Kubeconfigs(), paths); diff != "" {
		t.Error(diff)
	}
}

func TestAFailingStackIsNamed(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Stacks = []render.NamedStack{{Name: "mine", Render: func(render.StackContext) (map[string][]byte, error) { return nil, errors.New("no") }}}
	if _, err := render.Server(in); err == nil || err.Error() != "render the stack mine: no" {
		t.Errorf("got %v", err)
	}
}
