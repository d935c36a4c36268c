package conformance

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

// onServer is where the suite and its reports are on the server's host.
const onServer = "/var/lib/specs/"

// newCluster boots a server and agents with the default config, which have the specs' images. It returns the server's host.
func newCluster(t *testing.T, agents int) *rig.SandboxHost {
	box, err := build.NewSandbox(build.Keelson, "--hosts", strconv.Itoa(1+agents))
	t.Cleanup(func() {
		if err := box.Remove(); err != nil {
			t.Error(err)
		}
	})
	must(t, err)
	mirror, images := serveImages(t, box.Hosts[0])
	var nodes []rig.Node
	for _, host := range box.Hosts {
		must(t, host.Put("/etc/keelson/registries.yaml", fmt.Appendf(nil, "mirrors: {%s: {endpoint: ['http://%s']}}\n", upstreamRegistry, mirror), 0o644))
		n := rig.Node{T: t, Build: build, Machine: host, Address: host.Address, Patience: 5 * time.Minute}
		n.DumpOnFailure()
		nodes = append(nodes, n)
	}
	server := nodes[0]
	server.StartServer()
	server.AwaitHealthy()
	for _, agent := range nodes[1:] {
		agent.Join("agent", server, server.Token("agent"))
	}
	for _, n := range nodes {
		n.AwaitHealthy()
		n.Run(append([]string{"sh", "-ec", `for image; do keelson crictl pull "$image"; done`, "sh"}, images...)...)
	}
	// Most specs would also pass on one node, without a packet crossing to another.
	server.Prints(strings.TrimSpace(strings.Repeat("True ", len(nodes))),
		"keelson", "kubectl", "get", "nodes", "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}`)
	server.Eventually("every node to take pods", func() error {
		if taints := server.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.taints[*].key}"); taints != "" {
			return fmt.Errorf("there are taints: %s", taints)
		}
		return nil
	})
	server.Kubectl("wait", "--for=condition=Available", "--timeout=5m", "apiservices", "--all")

	must(t, box.Hosts[0].Put(onServer+suite, server.Read(built+suite), 0o755))
	must(t, os.Symlink("/var/lib/keelson/bin/keelson", box.Hosts[0].Path(onServer+"kubectl")))
	return box.Hosts[0]
}
