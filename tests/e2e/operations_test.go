package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type toolClient struct {
	host
	*mcp.ClientSession
}

func (h host) tools(flags ...string) toolClient {
	h.T.Helper()
	command := h.Command(h.T.Context(), append([]string{"keelson", "mcp"}, flags...)...)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(h.T.Context(), &mcp.CommandTransport{Command: command}, nil)
	h.Must(err)
	h.T.Cleanup(func() { session.Close() })
	return toolClient{h, session}
}

func (c toolClient) names() string {
	list, err := c.ListTools(c.T.Context(), nil)
	c.Must(err)
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	return strings.Join(slices.Sorted(slices.Values(names)), " ")
}

func (c toolClient) call(fails bool, name string, input map[string]any) string {
	c.T.Helper()
	result, err := c.CallTool(c.T.Context(), &mcp.CallToolParams{Name: name, Arguments: input})
	c.Must(err)
	text := result.Content[0].(*mcp.TextContent).Text
	c.Equal(name+" fails: "+text, result.IsError, fails)
	return text
}

// checkOperations needs the demo app, and an agent that may be drained.
func (h host) checkOperations(agent host) {
	const reading = "acme_greeting cluster_events cluster_health pod_logs snapshot_list upgrade_status"
	node := map[string]any{"node": agent.Name}
	cordoned := func() string { return h.Kubectl("get", "node", agent.Name, "-o", "jsonpath={.spec.unschedulable}") }
	pod := h.Kubectl("get", "pods", "-l", "app=demo", "-o", "jsonpath={.items[0].metadata.name}")

	client := h.tools()
	h.Equal("tools", client.names(), reading)
	h.Contains(client.call(false, "cluster_health", nil), "Nodes: 3 of 3 ready.")
	h.Contains(client.call(false, "cluster_events", map[string]any{"object": pod}), "Scheduled")
	h.Contains(client.call(false, "pod_logs", map[string]any{"pod": pod, "lines": 5}), "serving on :8080")
	h.Contains(client.call(false, "acme_greeting", map[string]any{"key": "domain"}), "cluster.local", "Next: wave back")
	h.Contains(client.call(true, "pod_logs", map[string]any{"pod": pod, "lines": "many"}), "wrong input", "lines")
	h.Contains(client.call(true, "pod_logs", map[string]any{"pod": "none"}), "not found")
	for _, name := range []string{"node_drain", "node_cordon"} {
		if _, err := client.CallTool(h.T.Context(), &mcp.CallToolParams{Name: name, Arguments: node}); err == nil {
			h.T.Errorf("%s can be called without being granted", name)
		}
	}
	h.Equal("cordoned", cordoned(), "")

	client = h.tools("--allow", "operate")
	h.Equal("tools", client.names(), "acme_greeting cluster_events cluster_health node_cordon node_uncordon pod_logs "+
		"repair_quota snapshot_list snapshot_save snapshot_verify upgrade_abort upgrade_status")
	client.call(false, "node_cordon", node)
	h.Equal("cordoned", cordoned(), "true")
	h.Contains(h.Run("keelson", "node", "uncordon", agent.Name, "-o", "json"), `"output": "`+agent.Name+` takes pods.\n"`)
	h.Equal("cordoned", cordoned(), "")

	h.Kubectl("run", "lone", "--image", "localhost/demo:1", "--overrides", `{"spec":{"nodeName":"`+agent.Name+`"}}`)
	h.Kubectl("run", "stuck", "--image", "localhost/none", "--image-pull-policy", "Never", "--overrides", `{"spec":{"nodeName":"`+agent.Name+`"}}`)
	h.Prints("cannot get the image localhost/none", "keelson", "cluster", "health")
	h.Contains(h.Fails(2, "keelson", "node", "drain", agent.Name), "pass --yes")
	h.Contains(h.Fails(1, "keelson", "node", "drain", agent.Name, "--yes"), "default/lone", "--force")
	h.Contains(h.tools("--allow", "destructive").call(false, "node_drain", map[string]any{"node": agent.Name, "force": true}), "is drained")
	h.Equal("pods left", h.Kubectl("get", "pods", "--field-selector", "spec.nodeName="+agent.Name, "-o", "name"), "")
	h.Run("keelson", "node", "uncordon", "--node", agent.Name)
	h.AwaitDemo()

	// An operation has only the rights of whoever runs it.
	h.Contains(agent.in(h.T).Fails(1, "keelson", "cluster", "health"), "not a server")
	h.Contains(agent.in(h.T).Fails(1, "keelson", "node", "cordon", h.Name, "--kubeconfig", "/etc/kubernetes/kubelet.conf"), "forbidden")
}

func TestExtendedOperationsOnTheHost(t *testing.T) {
	extended(t)
	hosts := newCluster(t, 1, 1, 0)
	server, agent := hosts[0], hosts[1]

	server.step("a kubeconfig keeps a client off the host", func(h host) {
		h.Lacks(h.tools("--allow", "destructive", "--kubeconfig", "/etc/kubernetes/admin.conf").names(), "snapshot_", "upgrade_", "repair_", "node_remove")
		h.Lacks(h.tools("--allow", "operate").names(), "snapshot_restore", "upgrade_start", "repair_quorum", "node_remove")
	})
	server.step("a snapshot is saved and restored", func(h host) {
		client := h.tools("--allow", "destructive")
		h.mark("before")
		saved := regexp.MustCompile(`Saved (\S+)`).FindStringSubmatch(client.call(false, "snapshot_save", nil))[1]
		h.mark("after")
		h.Contains(client.call(false, "snapshot_list", nil), saved)
		h.Contains(client.call(false, "snapshot_verify", map[string]any{"snapshot": saved}), "is sound")
		h.Contains(client.call(true, "snapshot_prune", map[string]any{"keep": 0}), "1 or more")
		h.Contains(client.call(false, "snapshot_restore", map[string]any{"snapshot": saved}), "stopping the control plane", "The cluster is restored.")
		h.hasMarks("before")
	})
	server.step("repairs and upgrades refuse what their commands refuse", func(h host) {
		client := h.tools("--allow", "destructive")
		h.Contains(client.call(true, "repair_quorum", nil), "has a quorum", "Nothing was changed")
		h.Contains(client.call(false, "repair_quota", nil), "etcd takes writes")
		h.Contains(client.call(false, "upgrade_start", map[string]any{"build": "/usr/local/bin/keelson"}), "already")
		h.Contains(client.call(true, "upgrade_rollback", nil), "no build to go back to")
		h.Contains(client.call(false, "upgrade_status", nil), agent.Name)
	})
	agent.step("an agent offers only those on its host", func(h host) {
		client := h.tools("--allow", "destructive")
		h.Lacks(client.names(), "cluster_health")
		h.Contains(client.call(true, "snapshot_save", nil), "not a server")
		h.Contains(client.call(false, "repair_containerd", nil), "containerd runs with a new database")
	})
	server.step("a node is removed", func(h host) {
		h.Contains(h.tools("--allow", "destructive").call(false, "node_remove", map[string]any{"node": agent.Name}), "is removed")
		h.Lacks(h.Run("keelson", "node", "list"), agent.Name)
	})
}
