package render_test

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
	"keelson.dev/keelson/pkg/internal/security/cis"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
)

var update = flag.Bool("update", false, "rewrite the golden plans")

func planText(t *testing.T, change func(*render.Input)) string {
	t.Helper()
	in := rendertest.Server(t, "/")
	in.Stacks = []stack.Definition{{Name: coredns.Name, Render: coredns.Render}}
	change(&in)
	plan, err := in.Plan()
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
func TestGoldenPlans(t *testing.T) {
	for golden, change := range map[string]func(*render.Input){
		"testdata/server.plan": func(*render.Input) {},
		"testdata/cis.plan":    func(in *render.Input) { in.Profiles, in.Config.Profile, in.Stacks = cis.Profiles(), "cis", nil },
		"testdata/agent.plan": func(in *render.Input) {
			in.Node.Role, in.Node.Joins, in.Secrets, in.View.Servers = clusterinfo.Agent, true, nil, []clusterinfo.Peer{peer("two", "192.0.2.6"), peer("three", "192.0.2.7")}
		},
	} {
		got := planText(t, change)
		if *update {
			must(t, os.WriteFile(golden, []byte(got), 0o644))
		}
		want, err := os.ReadFile(golden)
		must(t, err)
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Errorf("%s has changed; if that is meant, run this test with -update:\n%s", golden, diff)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func peer(name, address string) clusterinfo.Peer {
	return clusterinfo.Peer{Name: name, Address: netip.MustParseAddr(address)}
}

// inFamilies gives the node and its cluster these families, the primary first.
func inFamilies(families ...clusterinfo.Family) func(*render.Input) {
	return func(in *render.Input) {
		n := &in.Node
		n.Addresses, n.PodCIDR, n.ServiceCIDR, n.PodSubnet, in.Host.Network.Addresses = nil, nil, nil, nil, nil
		for _, family := range families {
			r := clusterinfo.MustRanges(map[clusterinfo.Family]string{
				clusterinfo.IPv4: "192.0.2.5/24,10.42.0.0/16,10.43.0.0/16,10.42.0.0/24", clusterinfo.IPv6: "2001:db8::5/64,fd42::/56,fd43::/112,fd42::/64",
			}[family])
			n.Addresses, n.PodCIDR, n.ServiceCIDR, n.PodSubnet = append(n.Addresses, r[0].Addr()), append(n.PodCIDR, r[1]), append(n.ServiceCIDR, r[2]), append(n.PodSubnet, r[3])
			in.Host.Network.Addresses = append(in.Host.Network.Addresses, facts.Address{Prefix: r[0], Link: "eth0", MTU: 1450})
		}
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
			[]string{"--enable-admission-plugins=NodeRestriction,AlwaysPullImages\n"}, nil,
		},
		"a plugin that is turned off is not also turned on": {
			func(in *render.Input) {
				in.Config.APIServer.ExtraArgs = []string{"--disable-admission-plugins=NodeRestriction"}
			},
			[]string{"--disable-admission-plugins=NodeRestriction"}, []string{"--enable-admission-plugins"},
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
			func(in *render.Input) { in.Node.PodSubnet = nil }, nil, []string{"conflist"},
		},
		"dual stack": {
			inFamilies(clusterinfo.IPv4, clusterinfo.IPv6),
			[]string{
				"--node-ip=192.0.2.5,2001:db8::5\n", "--advertise-address=192.0.2.5\n", "--cluster-cidr=10.42.0.0/16,fd42::/56\n", "--mtu=1380\n",
				"--service-cluster-ip-range=10.43.0.0/16,fd43::/112\n", "--nodeport-addresses=0.0.0.0/0,::/0\n", "serving 192.0.2.5 2001:db8::5 one,",
				`"subnet": "10.42.0.0/24"`, `"subnet": "fd42::/64"`, "route fd43::/112: dev eth0 src 2001:db8::5\n", "masquerade fd42::/56\n",
				"net.ipv4.ip_forward: 1", "net.ipv6.conf.all.forwarding: 1",
			}, []string{"fd43::a"},
		},
		"IPv6 only": {
			func(in *render.Input) {
				inFamilies(clusterinfo.IPv6)(in)
				in.View.Servers = []clusterinfo.Peer{peer("two", "2001:db8::6")}
			},
			[]string{
				"--initial-cluster=one=https://[2001:db8::5]:2380\n", "--advertise-address=2001:db8::5\n", `"[2001:db8::6]:6443"`, " fd43::1 ",
				"clusterDNS:\n    - fd43::a\n", "clusterIP: fd43::a\n", "--nodeport-addresses=::/0\n",
			}, []string{"10.42.", "10.43.", "192.0.2.", "ip_forward"},
		},
		"host-gw needs no room for headers": {
			func(in *render.Input) { in.Node.FlannelBackend = clusterinfo.HostGW }, []string{"--backend=host-gw\n", "--mtu=1450\n", `"mtu": 1450`}, nil,
		},
		"no NetworkPolicy": {
			func(in *render.Input) { in.Config.Disable = []string{clusterinfo.NetworkPolicy} }, []string{"--network-policy=false\n"}, nil,
		},
		"a server reaches itself by the loopback link": {
			func(in *render.Input) {
				in.View.Servers = []clusterinfo.Peer{peer("one", "192.0.2.5"), peer("two", "192.0.2.6")}
			},
			[]string{`"127.0.0.1:6443"`, `"192.0.2.6:6443"`}, []string{`"192.0.2.5:6443"`},
		},
		"a joining server never starts a cluster": {
			func(in *render.Input) { in.Node.Joins = true }, []string{"--initial-cluster-state=existing\n"}, nil,
		},
		"a learner": {
			func(in *render.Input) {
				in.Node.Joins, in.Node.EtcdPeers = true, "two=https://192.0.2.6:2380,one=https://192.0.2.5:2380"
			},
			[]string{"--initial-cluster=two=https://192.0.2.6:2380,one=https://192.0.2.5:2380\n", "--initial-cluster-state=existing\n"}, nil,
		},
		"a user's own authorization modes": {
			func(in *render.Input) {
				in.Config.APIServer.ExtraArgs = []string{"--authorization-mode=Node,RBAC,Webhook"}
			},
			[]string{"--authorization-mode=Node,RBAC,Webhook\n"}, []string{"--authorization-config", "--authorization-mode=Node,RBAC\n"},
		},
		"a user's argument for a webhook": {
			func(in *render.Input) { in.Config.APIServer.ExtraArgs = []string{"--authorization-webhook-version=v1"} },
			[]string{"--authorization-mode=Node,RBAC\n"}, []string{"--authorization-config"},
		},
		"a user's own authorization file": {
			func(in *render.Input) { in.Config.APIServer.ExtraArgs = []string{"--authorization-config=/theirs"} },
			[]string{"--authorization-config=/theirs\n"}, []string{"--authorization-mode", "--authorization-config=/var"},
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
	in.Config.VIP.Address, in.Stacks = "192.0.2.9", []stack.Definition{kubeVIPStack()}
	plan, err := in.Plan()
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, kubeconfig := range plan.Kubeconfigs {
		paths = append(paths, kubeconfig.Path)
	}
	if diff := cmp.Diff(slices.Sorted(slices.Values(in.Layout.Kubeconfigs())), slices.Sorted(slices.Values(paths))); diff != "" {
		t.Error(diff)
	}
}

func TestAFailingStackFailsAlone(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Stacks = []stack.Definition{{Name: "mine", Render: func(stack.Context) (map[string][]byte, error) { return nil, errors.New("no") }}}
	plan, err := in.Plan()
	if err != nil || !slices.ContainsFunc(plan.Stacks, func(s render.Stack) bool { return s.Name == "mine" && s.Err != nil }) {
		t.Errorf("got %v", err)
	}
}
