// Package netpol runs upstream's NetworkPolicy specs against a server and an agent that have no route out.
//
// FOCUS is a regular expression that picks specs, and PROCS is how many run at once.
package netpol

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	// built is where scripts/netpol-suite.sh has put its programs, and where the report goes.
	built = ".build/netpol/"
	// onServer is where they go on the server's host.
	onServer = "/var/lib/netpol/"

	// leastSpecs is how many specs need no SCTP sockets. Fewer means that a filter has gone wrong.
	leastSpecs = 48
)

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

func TestUpstreamSpecs(t *testing.T) {
	report := build.Path(built + "junit.xml")
	must(t, os.RemoveAll(report))
	filter := specFilter(t)
	want := selectedSpecs(t, filter)
	if len(want) == 0 || os.Getenv("FOCUS") == "" && len(want) < leastSpecs {
		t.Fatalf("%q selects only %d specs", filter, len(want))
	}

	server, host := newCluster(t)
	for _, program := range []string{"ginkgo", "suite.test"} {
		must(t, host.Put(onServer+program, server.Read(built+program), 0o755))
	}
	ginkgo := host.Command(t.Context(), slices.Concat([]string{
		onServer + "ginkgo", "--procs=" + cmp.Or(os.Getenv("PROCS"), "2"), "--timeout=80m", "--no-color", "--silence-skips",
		"--output-dir=" + onServer, "--junit-report=junit.xml",
	}, filter, []string{onServer + "suite.test", "--", "--kubeconfig=/etc/kubernetes/admin.conf", "--provider=skeleton"})...)
	ginkgo.Stdout, ginkgo.Stderr = os.Stdout, os.Stderr
	if err := ginkgo.Run(); err != nil {
		t.Errorf("ginkgo: %v", err)
	}

	junit, err := os.ReadFile(host.Path(onServer + "junit.xml"))
	must(t, err)
	must(t, os.WriteFile(report, junit, 0o644))
	passed := passedSpecs(t, junit)
	for _, spec := range want {
		if !slices.Contains(passed, spec) {
			t.Errorf("did not pass: %s", spec)
		}
	}
	t.Logf("%d of %d specs passed; the report is %s", len(passed), len(want), report)
}

// specFilter is ginkgo's flags for the specs that are asked for and can run on this kernel.
func specFilter(t *testing.T) []string {
	filter := []string{"--focus=" + cmp.Or(os.Getenv("FOCUS"), "Netpol")}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP)
	if err != nil {
		t.Logf("SKIPPED: the specs marked [Feature:SCTPConnectivity], since this kernel opens no SCTP socket: %v", err)
		return append(filter, "--skip=Feature:SCTPConnectivity")
	}
	must(t, unix.Close(socket))
	return filter
}

// newCluster boots a server and an agent that both have the specs' image.
func newCluster(t *testing.T) (rig.Node, *rig.SandboxHost) {
	name, err := rig.Output(exec.Command(build.Path(built+"suite.test"), "--print-image"))
	must(t, err)
	archive, err := agnhostImage(build.Path(built+"agnhost"), strings.TrimSpace(name))
	must(t, err)

	box, err := build.NewSandbox(build.Keelson, "--hosts", "2")
	t.Cleanup(func() {
		if err := box.Remove(); err != nil {
			t.Error(err)
		}
	})
	must(t, err)
	var nodes []rig.Node
	for _, host := range box.Hosts {
		n := rig.Node{T: t, Build: build, Machine: host, Address: host.Address, Patience: 5 * time.Minute}
		n.DumpOnFailure()
		nodes = append(nodes, n)
	}
	server, agent := nodes[0], nodes[1]
	server.StartServer()
	server.AwaitHealthy()
	agent.Join("agent", server, server.Token("agent"))
	for _, n := range nodes {
		n.AwaitHealthy()
		n.Pipe(archive, "keelson", "image", "import", "-")
	}
	// The specs would also pass on one node, without a packet crossing to the other.
	server.Prints("True True", "keelson", "kubectl", "get", "nodes", "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}`)
	server.Eventually("both nodes to take pods", func() error { return untainted(server) })
	return server, box.Hosts[0]
}

func untainted(server rig.Node) error {
	if taints := server.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.taints[*].key}"); taints != "" {
		return fmt.Errorf("there are taints: %s", taints)
	}
	return nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
