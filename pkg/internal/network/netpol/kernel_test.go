package netpol

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

const listTable = "list table inet " + Table

// running is a call of Run.
type running struct {
	stop func()
	// nodes and cache are its inputs.
	nodes chan Nodes
	cache string

	mu      sync.Mutex
	reports []error
}

// routedPerimeter is that of a wire, whose station "far" is a pod of another node.
func routedPerimeter() Perimeter {
	return Perimeter{Pods: prefixes("10.42.0.0/16", "fd42::/16"), Services: prefixes("10.43.0.0/16", "fd43::/112"), Link: "to-far"}
}

func startRun(t *testing.T, client *fake.Clientset) *running {
	return startRunWithin(t, client, routedPerimeter())
}

func startRunWithin(t *testing.T, client *fake.Clientset, perimeter Perimeter) *running {
	ctx, cancel := context.WithCancel(context.Background())
	var done sync.WaitGroup
	r := &running{stop: func() { cancel(); done.Wait() }, nodes: make(chan Nodes, 1), cache: t.TempDir()}
	r.nodes <- Nodes{Subnets: localSubnets()}
	t.Cleanup(r.stop)
	done.Go(func() {
		report := func(err error) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.reports = append(r.reports, err)
		}
		if err := Run(ctx, Options{
			Client: client, Node: thisNode, Nodes: r.nodes, Perimeter: perimeter, Policy: true, CNICacheDir: r.cache, Report: report, Log: logtext.To(t.Output()),
		}); err != nil {
			t.Error(err)
		}
	})
	return r
}

// awaitReport waits for a further report that holds this text. Success is "<nil>".
func (r *running) awaitReport(t *testing.T, text string) {
	t.Helper()
	r.mu.Lock()
	r.reports = nil
	r.mu.Unlock()
	eventually(t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !slices.ContainsFunc(r.reports, func(err error) bool { return strings.Contains(fmt.Sprint(err), text) }) {
			return fmt.Errorf("no report of %q among %v", text, r.reports)
		}
		return nil
	})
}

func (w wire) pod(namespace, name string) *corev1.Pod {
	return newPod(namespace, name, w[name].addresses...)
}

func TestTraffic(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	p, ctx := &prober{wire: newWire(t)}, t.Context()
	client := fake.NewSimpleClientset(newNamespace("x"), newNamespace("z"),
		withPort(p.pod("x", "a"), "web", "TCP", 81), withPort(p.pod("x", "b"), "web", "UDP", 80), p.pod("z", "c"), withPort(p.pod("z", "far"), "web", "UDP", 81))
	policies := client.NetworkingV1().NetworkPolicies("x")
	step := func(name string, run func(t *testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	change := func(t *testing.T, spec string) {
		_, err := policies.Update(ctx, newPolicy(t, "only", "podSelector: {matchLabels: {app: a}}, "+spec), metav1.UpdateOptions{})
		must(t, err)
	}
	const everyone = "a b, b a, c a, far a, a far, new b, b new, far new, new node, a node, node a, a svc, b svc, c svc, b a-link"

	step("the network works", func(t *testing.T) { p.expect(t, everyone, "") })
	others := nft(t, "list table inet proxy")
	step("the guard stops what is forwarded", func(t *testing.T) {
		must(t, Guard(ctx, routedPerimeter(), true))
		p.expect(t, "node a, a node", "a b, far a, a far, b svc, b a-link")
	})
	run := startRun(t, client)
	step("with no policy all is open, and no pod is watched", func(t *testing.T) {
		p.expect(t, everyone, "")
		must(t, Guard(ctx, routedPerimeter(), true))
		p.expect(t, everyone, "")
		for _, action := range client.Actions() {
			if action.GetResource().Resource != "networkpolicies" {
				t.Errorf("asked for %v", action)
			}
		}
	})
	step("deny ingress", func(t *testing.T) {
		_, err := policies.Create(ctx, newPolicy(t, "only", "podSelector: {matchLabels: {app: a}}"), metav1.CreateOptions{})
		must(t, err)
		p.expect(t, "a b, a far, far b, node a, a node, a svc, node node", "b a, far a, b svc, far svc, b a-link")
	})
	step("an unknown pod is cut off until it is known", func(t *testing.T) {
		p.expect(t, "node new", "new b, b new, new far, far new, new node")
		_, err := client.CoreV1().Pods("z").Create(ctx, p.pod("z", "new"), metav1.CreateOptions{})
		must(t, err)
		p.expect(t, "new b, b new, new far, far new, new node", "new a")
	})
	step("allow ingress", func(t *testing.T) {
		change(t, `ingress: [{from: [{podSelector: {matchLabels: {app: b}}}], ports: [{port: 70, endPort: 80}, {port: 80}, {protocol: UDP}, {protocol: SCTP, port: 81}]},
			{from: [{namespaceSelector: {matchLabels: {team: z}}}], ports: [{port: web}]}]`)
		p.expect(t, "b a, b svc, b a 81 udp, c a 81 tcp, far a 81 tcp", "b a 81 tcp, c a, c svc, far a, c a 81 udp")
	})
	step("labels change", func(t *testing.T) {
		namespace, b := newNamespace("z"), withPort(p.pod("x", "b"), "web", "UDP", 80)
		namespace.Labels, b.Labels = nil, nil
		_, err := client.CoreV1().Namespaces().Update(ctx, namespace, metav1.UpdateOptions{})
		must(t, err)
		p.expect(t, "b a", "c a 81, far a 81")
		_, err = client.CoreV1().Pods("x").Update(ctx, b, metav1.UpdateOptions{})
		must(t, err)
		p.expect(t, "a b", "b a")
	})
	step("deny egress", func(t *testing.T) {
		change(t, "policyTypes: [Egress]")
		p.expect(t, "b a, far a, node a, a svc, b node", "a b, a far, a node")
	})
	step("egress to blocks", func(t *testing.T) {
		change(t, `policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.42.0.3/32]}}, {ipBlock: {cidr: 10.42.1.0/24}},
			{ipBlock: {cidr: "::/0", except: ["fd42::3/128"]}}]}]`)
		p.expect(t, "a c, a far, a node", "a b")
	})
	const allowed, denied = "a b 80 udp, a far 81 udp", "a b 81, a b 80 tcp, a far 80, a c, a node"
	step("egress to a named port", func(t *testing.T) {
		change(t, "policyTypes: [Egress], egress: [{ports: [{port: web, protocol: UDP}]}]")
		p.expect(t, allowed, denied)
	})
	step("a flushed table comes back", func(t *testing.T) {
		nft(t, "flush table inet "+Table)
		p.expect(t, allowed, denied)
	})
	step("the rules outlast Run, until Remove", func(t *testing.T) {
		run.stop()
		p.expect(t, allowed, denied)
		must(t, errors.Join(Remove(), Remove()))
		p.expect(t, everyone, "")
	})
	step("deleting the last policy opens everything", func(t *testing.T) {
		startRun(t, client)
		p.expect(t, allowed, denied)
		must(t, policies.Delete(ctx, "only", metav1.DeleteOptions{}))
		p.expect(t, everyone, "")
	})
	if now := nft(t, "list table inet proxy"); now != others {
		t.Errorf("another table has changed from\n%s\nto\n%s", others, now)
	}
}

func TestFailuresAreReportedAndRetried(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	client := fake.NewSimpleClientset(newPolicy(t, "deny", ""), newPod("x", "a", "10.42.0.2"))
	var mended atomic.Bool
	client.PrependReactor("list", "pods", func(clienttesting.Action) (bool, runtime.Object, error) {
		return !mended.Load(), nil, errors.New("the API is away")
	})
	path := os.Getenv("PATH")
	run := startRun(t, client)
	run.awaitReport(t, "the API is away")
	if table := nft(t, listTable); !strings.Contains(table, "iifname \"keelson0\" drop") || strings.Contains(table, "10.42.0.2 ") {
		t.Errorf("want the guard, got:\n%s", table)
	}
	t.Setenv("PATH", t.TempDir())
	mended.Store(true)
	run.awaitReport(t, "could not find nftables binary")
	t.Setenv("PATH", path)
	run.awaitReport(t, "<nil>")
	if table := nft(t, listTable); !strings.Contains(table, "10.42.0.2 : jump") {
		t.Errorf("want the pod isolated, got:\n%s", table)
	}
}

func TestWriter(t *testing.T) {
	if !inOwnNetwork(t) {
		return
	}
	w, ctx := writer{log: logtext.To(t.Output())}, t.Context()
	var rules ruleset
	for seed := range uint64(25) {
		rules = compileObjects(dice{rand.New(rand.NewPCG(seed, 0))}.world().objects())
		if err := w.ensure(ctx, rules); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
	written := nft(t, listTable)
	if got, want := strings.Count(written, "\tchain ")+strings.Count(written, "\tset "), len(w.program.fixed)+len(w.program.chains)+len(w.program.sets); got != want {
		t.Errorf("%d chains and sets, want %d:\n%s", got, want, written)
	}
	must(t, w.ensure(ctx, rules))
	if nft(t, listTable) != written {
		t.Error("the table was written again, though nothing had changed")
	}
	for _, damage := range []string{
		"flush ruleset",
		"flush table inet " + Table,
		"flush chain inet " + Table + " egress",
		"insert rule inet " + Table + " ingress accept",
		"flush chain inet " + Table + " stamp; add rule inet " + Table + ` stamp return comment "older"`,
	} {
		before := w.program.stamp
		nft(t, damage)
		must(t, w.ensure(ctx, rules))
		if intact, err := policyTable().holds(w.program); !intact || w.program.stamp == before {
			t.Errorf("%s was not made good: %v", damage, err)
		}
	}
}
