package capi

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

const yes, no = metav1.ConditionTrue, metav1.ConditionFalse

func TestProviders(t *testing.T) {
	m := newManager(t, 20)
	m.step("mistakes", mistakes)
	m.step("life", life)
	m.step("a ClusterClass", class)
	for _, provider := range []string{"bootstrap", "control-plane"} {
		m.Lacks(m.Kubectl("-n", "keelson-"+provider+"-system", "logs", "deployment/keelson-"+provider), "forbidden", "keelson1.", "PRIVATE KEY", password)
	}
	m.step("the managers' flags", flags)
}

func life(m manager) {
	c := m.draft("shop", 3, 1)
	for _, step := range []struct {
		name string
		run  func(cluster)
	}{
		{"three servers and an agent", start},
		{"files and commands", checkFiles},
		{"a mistake replaces nothing", harmless},
		{"pause", pause},
		{"maxSurge 1, with the managers killed", surge},
		{"maxSurge 0", noSurge},
		{"OnDelete", onDelete},
		{"a killed machine", kill},
		{"3 to 1 to 3 to 1", scale},
		{"the only server and the agent are deleted", replace},
		{"the recovery key outlives the first servers, and no token stays on a machine", func(c cluster) {
			kept := c.kubectl("get", "secret", c.name+"-recovery-key", "-o", `go-template={{index .data "recovery-key" | base64decode}}`)
			c.Equal("the key is the servers'", kept == c.server().Run("cat", "/var/lib/keelson/recovery-key"), true)
			c.Lacks(c.server().Run("ls", "/etc/keelson/cluster-api"), "token")
		}},
		{"the Cluster is deleted", func(c cluster) { c.deleteAll("secret/"+ownSecret, "secret/"+c.name+"-recovery-key") }},
	} {
		if !c.step(step.name, step.run) {
			return
		}
	}
}

func start(c cluster) {
	// The agent boots only after twice its token's lifetime.
	c.setFlags("bootstrap", "--token-ttl=30s")
	c.infraObject("SandboxMachineTemplate", "slow", "{template: {spec: {"+holdKey+": 60}}}")
	c.patch("machinedeployment/shop-agents", `{"spec": {"template": {"spec": {"infrastructureRef": {"name": "slow"}}}}}`)
	giveFiles(c)
	c.pause(false)
	c.settles(3, 3, 1)
	c.setFlags("bootstrap")
	c.says(clusterv1.AvailableCondition, yes, "3 of 3")
	c.kubectl("wait", "--for", "condition=Available", "cluster/shop", "--timeout", c.Patience.String())
	c.isSpread()

	founders := 0
	for _, name := range c.names(true) {
		founders += strings.Count(c.infra.host(name).data, "ca.key")
	}
	c.Equal("the machines that were given the CA's key", founders, 1)
	c.Eventually("the tokens to be revoked", func() error {
		if tokens := c.server().Run("keelson", "token", "list"); strings.Count(tokens, "revoked") != 3 {
			return fmt.Errorf("they are\n%s", tokens)
		}
		return nil
	})
	c.Equal("the CA", c.secret("shop-ca", "tls.crt"), c.server().Run("cat", "/etc/kubernetes/pki/ca.crt"))

	for _, name := range slices.Concat(c.names(true), c.names(false)) {
		c.node(name).AwaitHealthy()
		c.node(name).Run("keelson", "image", "import", build.Path(".build/demo.tar"))
	}
	c.Must(c.box.Put("/root/shop.conf", []byte(c.clusterctl(nil, "get", "kubeconfig", "-n", "shop", "shop")), 0o600))
	kubectl := []string{"keelson", "kubectl", "--kubeconfig", "/root/shop.conf"}
	c.Run(append(kubectl, "apply", "-f", build.Path("cmd/demo/demo.yaml"))...)
	c.Prints("Hello from demo-", append(kubectl, "exec", "deployment/client", "--", "/demo", "get", "http://demo")...)
	c.Contains(c.server().Kubectl("get", "deployments"), "demo")
	c.Run(append(kubectl, "delete", "-f", build.Path("cmd/demo/demo.yaml"))...)
}

func (c cluster) isSpread() {
	var domains []string
	for _, machine := range c.machines(true) {
		domains = append(domains, machine.Spec.FailureDomain)
	}
	slices.Sort(domains)
	c.Equal("the servers' failure domains", fmt.Sprint(domains), "[a b c]")
}

func (c cluster) hasServers(want []string) {
	c.T.Helper()
	var staying []string
	for _, machine := range c.machines(true) {
		if machine.DeletionTimestamp == nil {
			staying = append(staying, machine.Name)
		}
	}
	c.Equal("the servers", fmt.Sprint(staying), fmt.Sprint(want))
}

func harmless(c cluster) {
	before := c.names(true)
	c.want(`{"version": "v1.99.0", "rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}`)
	c.says("SpecValid", no, "skip a minor version")
	c.want(`{"version": "` + c.version.Kubernetes + `", "keelsonConfigSpec": {"config": {"nodeIP": "nonsense"}}}`)
	c.says("SpecValid", no, "nodeIP")
	c.says(clusterv1.RollingOutCondition, yes, "nodeIP")
	c.want(`{"keelsonConfigSpec": {"config": {"nodeIP": null}}, "rollout": {"strategy": {"rollingUpdate": {"maxSurge": 1}}},
		"machineTemplate": {"metadata": {"labels": {"team": "a"}}, "spec": {"deletion": {"nodeDrainTimeoutSeconds": 120}}}}`)
	c.says(clusterv1.MachinesUpToDateCondition, yes, "")
	for _, machine := range c.machines(true) {
		c.Equal("the label and the time-out", fmt.Sprint(machine.Labels["team"], *machine.Spec.Deletion.NodeDrainTimeoutSeconds), "a120")
	}
	c.want(`{"machineTemplate": {"metadata": null}}`)
	c.says(clusterv1.MachinesUpToDateCondition, yes, "")
	c.Equal("the machines with the label", c.kubectl("get", "machines", "-l", "team", "-o", "name"), "")
	c.hasServers(before)
}

func pause(c cluster) {
	before := c.names(true)
	c.pause(true)
	c.says(clusterv1.PausedCondition, yes, "")
	c.want(`{"replicas": 1}`)
	c.says(clusterv1.PausedCondition, yes, "")
	c.hasServers(before)
	c.want(`{"replicas": 3}`)
	c.pause(false)
	c.says(clusterv1.PausedCondition, no, "")
}

func (c cluster) change(round string) {
	c.infra.extremes()
	c.want(`{"keelsonConfigSpec": {"config": {"nodeLabels": {"round": "` + round + `"}}}}`)
}

func (c cluster) hasChanged(round string, servers int) {
	c.T.Helper()
	c.Equal("the Nodes with the new label", strings.Count(c.server().Kubectl("get", "nodes", "-l", "round="+round, "-o", "name"), "\n"), servers)
}

// killManagers ends both with SIGKILL. The kubelet starts them again.
func (m manager) killManagers() {
	killed := 0
	for id := range strings.FieldsSeq(m.Run("keelson", "crictl", "ps", "-q", "--namespace", "^keelson-", "--name", "manager")) {
		var container struct{ Info struct{ PID int } }
		m.Must(json.Unmarshal([]byte(m.Run("keelson", "crictl", "inspect", id)), &container))
		m.Sh(fmt.Sprint("kill -KILL ", container.Info.PID))
		killed++
	}
	m.Equal("the managers killed", killed, 2)
}

func surge(c cluster) {
	c.write()
	old := c.names(true)
	c.change("1")
	c.Eventually("a fourth machine", func() error { return holds(len(c.names(true)) == 4) })
	c.killManagers()
	c.Eventually("a machine to be deleted", func() error {
		return holds(slices.ContainsFunc(c.machines(true), func(m clusterv1.Machine) bool { return m.DeletionTimestamp != nil }))
	})
	c.killManagers()
	c.settles(3, 3, 1)
	c.hasChanged("1", 3)
	c.Lacks(fmt.Sprint(c.names(true)), old...)
	c.Equal("the fewest and the most servers", c.infra.extremes(), [2]int{3, 4})
	c.isSpread()
}

func holds(condition bool) error {
	if !condition {
		return errors.New("not yet")
	}
	return nil
}

func noSurge(c cluster) {
	c.write()
	c.want(`{"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}`)
	c.change("2")
	c.settles(3, 3, 1)
	c.hasChanged("2", 3)
	c.Equal("the fewest and the most servers", c.infra.extremes(), [2]int{2, 3})
	c.isSpread()
}

func onDelete(c cluster) {
	c.write()
	before := c.names(true)
	c.want(`{"rollout": {"strategy": {"type": "OnDelete", "rollingUpdate": {"maxSurge": 1}}}}`)
	c.change("3")
	c.says(clusterv1.RollingOutCondition, yes, "waiting for you to delete")
	c.hasServers(before)
	c.kubectl("delete", "machine", before[0], "--timeout", c.Patience.String())
	c.settles(3, 1, 1)
	c.says(clusterv1.RollingOutCondition, yes, "waiting for you to delete")
	c.Contains(fmt.Sprint(c.names(true)), before[1:]...)
	c.hasChanged("3", 1)
}

func (c cluster) outdated() []string {
	return strings.Fields(c.server().Kubectl("get", "nodes", "-l", "round=2", "--no-headers", "-o", "custom-columns=:metadata.name"))
}

func kill(c cluster) {
	c.write()
	old := c.outdated()
	c.Must(c.infra.cut(c.infra.host(old[0])))
	c.says("EtcdClusterHealthy", no, old[0])

	// With one of three down, it takes no healthy one away.
	before := c.names(true)
	c.kubectl("annotate", "machine", old[1], clusterv1.DeleteMachineAnnotation+"=")
	c.want(`{"replicas": 1}`)
	c.says(clusterv1.ScalingDownCondition, yes, "waiting for "+old[0]+" to be healthy")
	c.hasServers(before)
	c.want(`{"replicas": 3}`)

	c.patch("machinehealthcheck/shop-servers", `{"spec": {"checks": {"unhealthyNodeConditions": [{"type": "Ready", "status": "Unknown", "timeoutSeconds": 5}]}}}`)
	c.kubectl("wait", "--for", "delete", "machine/"+old[0], "--timeout", c.Patience.String())
	c.settles(3, 2, 1)
	c.kubectl("delete", "machinehealthcheck/shop-servers")
}

func scale(c cluster) {
	c.write()
	for _, replicas := range []int{1, 3, 1} {
		c.kubectl("scale", c.planeName(), fmt.Sprint("--replicas=", replicas))
		c.settles(replicas, replicas, 1)
	}
}

func replace(c cluster) {
	c.write()
	old := slices.Concat(c.names(true), c.names(false))
	c.patch("sandboxmachinetemplate/slow", `{"spec": {"template": {"spec": {"`+holdKey+`": 0}}}}`)
	for _, name := range old {
		c.kubectl("delete", "machine", name, "--timeout", c.Patience.String())
	}
	c.settles(1, 1, 1)
	c.Lacks(fmt.Sprint(c.names(true), c.names(false)), old...)
}

func class(m manager) {
	c := cluster{m, "classy"}
	m.Kubectl("create", "namespace", c.name)
	c.infraObject("SandboxClusterTemplate", "small", "{template: {spec: {}}}")
	c.infraObject("SandboxMachineTemplate", "small", "{template: {spec: {size: small}}}")
	m.apply(strings.NewReplacer("$KUBERNETES", m.version.Kubernetes, "$FILE", build.Path("bin/keelson")).Replace(string(m.Read("tests/capi/class.yaml"))))
	c.settles(1, 1, 0)
	c.server().Prints("blue", "keelson", "kubectl", "get", "nodes", "-o", "jsonpath={.items[0].metadata.labels.colour}")
	c.kubectl("wait", "--for", "condition=TopologyReconciled", "cluster/classy")
	c.deleteAll("secret/"+c.name+"-recovery-key", "clusterclass.cluster.x-k8s.io/small", "keelsoncontrolplanetemplate.controlplane.cluster.x-k8s.io/small",
		"sandboxclustertemplate."+infraGroup+"/small", "sandboxmachinetemplate."+infraGroup+"/small")
}
