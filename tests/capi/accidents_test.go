package capi

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestAccidents(t *testing.T) {
	t.Parallel()
	c := newManager(t, 10).draft("shop", 1, 2)
	for _, step := range []struct {
		name string
		run  func(cluster)
	}{
		{"a Secret that would not be used is refused", unusedSecret},
		{"addresses, taints and a surge in percent", newFields},
		{"a fixed key is refused", fixedKeys},
		{"cluster-wide keys change by a rollout", clusterKeys},
		{"a restore of the management cluster keeps every server", restore},
		{"all agents are cut off for ten minutes", cutOff},
		{"the control plane is deleted first", deleteControlPlane},
	} {
		if !c.step(step.name, step.run) {
			return
		}
	}
}

func unusedSecret(c cluster) {
	c.kubectl("create", "secret", "generic", "shop-sa", "--from-literal", "tls.key=a key")
	c.pause(false)
	c.says("SpecValid", no, `SecretUnsupported: the Secret "shop-sa" cannot be used`)
	c.hasServers(nil)
	c.pause(true)
	c.says(clusterv1.PausedCondition, yes, "")
	c.kubectl("delete", "secret", "shop-sa")
}

func newFields(c cluster) {
	const own = `ip -o -4 address show scope global | sed -n '1s/.* inet \\([0-9.]*\\).*/\\1/p'`
	c.want(`{"rollout": {"strategy": {"rollingUpdate": {"maxSurge": "25%"}}},
		"machineTemplate": {"spec": {"taints": [{"key": "ours", "effect": "PreferNoSchedule", "propagation": "Always"}]}},
		"keelsonConfigSpec": {"config": {"disable": ["metrics-server"], "nodePortRange": "20000-20100", "routedNetworks": ["192.0.2.0/24"]},
			"addressCommands": {"bindAddress": "` + own + `", "externalIP": "echo 198.51.100.$(hostname -I | cut -d' ' -f1 | cut -d. -f4)"}}}`)
	c.pause(false)
	c.settles(1, 1, 2)
	name, status := c.names(true)[0], c.plane().Status
	c.server().Prints("ours", "keelson", "kubectl", "get", "node", name, "-o", "jsonpath={.spec.taints[*].key}")
	c.server().Prints("198.51.100.", "keelson", "kubectl", "get", "node", name, "-o", "jsonpath={.status.addresses}")
	c.Contains(c.server().Run("ss", "-ltn"), c.server().Address+":6443")
	c.Equal("the status", fmt.Sprint(status.Version, status.Bootstrapped, *status.UnavailableReplicas), fmt.Sprint(c.version.Kubernetes, true, 0))
}

func fixedKeys(c cluster) {
	before := c.names(true)
	for _, config := range []string{
		`"cni": "none"`, `"flannel": {"backend": "host-gw"}`, `"clusterDomain": "shop.test"`, `"clusterDNS": "10.43.0.53"`, `"podCIDR": "10.50.0.0/16"`, `"serviceCIDR": "10.51.0.0/16"`,
	} {
		c.Contains(c.Fails(1, c.command("patch", c.planeName(), "--type", "merge", "-p", `{"spec": {"keelsonConfigSpec": {"config": {`+config+`}}}}`)...), "was fixed when the cluster started")
	}
	c.want(`{"keelsonConfigSpec": {"configPatches": [{"patch": "clusterDomain: shop.test"}]}}`)
	c.says("SpecValid", no, "clusterDomain was fixed as cluster.local")
	c.want(`{"keelsonConfigSpec": {"configPatches": null}}`)
	c.says(clusterv1.MachinesUpToDateCondition, yes, "")
	c.hasServers(before)
}

func clusterKeys(c cluster) {
	c.write()
	agent := c.node(c.names(false)[0])
	agent.Prints("192.0.2.0/24", "nft", "list", "ruleset")
	c.want(`{"keelsonConfigSpec": {"config": {"nodePortRange": "21000-21100", "certificates": {"lifetime": "30d"}, "routedNetworks": null}}}`)
	c.settles(1, 1, 2)
	c.server().Prints("21000-21100", "sh", "-c", "keelson kubectl create service nodeport probe --tcp 80 --node-port 20050 2>&1 || :")
	c.Eventually("the agent to lose the key that was taken out", func() error { return holds(!strings.Contains(agent.Run("nft", "list", "ruleset"), "192.0.2.0/24")) })
	c.server().AwaitHealthy()
	c.Lacks(c.server().Run("keelson", "status"), "no server's config sets")
}

// restore does what Velero does to a namespace: all objects are made again, kind by kind, without status or owners, while the managers run.
func restore(c cluster) {
	ctx := context.Background()
	servers, agents := c.names(true), c.names(false)
	c.write()
	var saved unstructured.UnstructuredList
	c.Must(saved.UnmarshalJSON([]byte(c.kubectl("get", "-o", "json",
		"secrets,configmaps,clusters,keelsonconfigtemplates,keelsoncontrolplanes,sandboxclusters,sandboxmachinetemplates,machines,sandboxmachines,keelsonconfigs,machinedeployments,machinesets,machinehealthchecks"))))
	saved.Items = slices.DeleteFunc(saved.Items, func(o unstructured.Unstructured) bool { return o.GetName() == "kube-root-ca.crt" })

	// The management cluster loses them, and no controller sees that.
	c.pause(true)
	c.says(clusterv1.PausedCondition, yes, "")
	for _, object := range saved.Items {
		c.Must(c.infra.patch(ctx, object.DeepCopy(), `{"metadata": {"finalizers": null, "ownerReferences": null, "annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}}`))
	}
	for _, object := range slices.Backward(saved.Items) {
		c.Eventually(object.GetKind()+" to go", func() error {
			_ = c.api.Delete(ctx, object.DeepCopy())
			return holds(c.infra.patch(ctx, object.DeepCopy(), `{"metadata": {"finalizers": null}}`) != nil)
		})
	}

	for _, object := range saved.Items {
		object.SetResourceVersion("")
		object.SetUID("")
		object.SetOwnerReferences(nil)
		object.SetManagedFields(nil)
		if object.GetKind() == "Machine" && object.GetName() == slices.Min(slices.Concat(servers, agents)) {
			c.says(clusterv1.ScalingUpCondition, yes, "waiting for the Machines of these servers: "+servers[0])
		}
		// Kinds with a status subresource lose their status here. An infrastructure provider would work out its own again.
		c.Must(c.api.Create(ctx, &object))
	}
	c.settles(1, 1, 2)
	c.hasServers(servers)
	for _, object := range []string{"machine/" + servers[0], "secret/" + servers[0], "secret/shop-kubeconfig", "configmap/shop-keelson-founder"} {
		c.Eventually(object+" to have its owner", func() error {
			return holds(c.kubectl("get", object, "-o", "jsonpath={.metadata.ownerReferences}") != "")
		})
	}
	c.kubectl("wait", "--for", "condition=Ready", "keelsonconfigs", "--all", "--timeout", c.Patience.String())
	c.Equal("the finalizers of the server's config", c.kubectl("get", "keelsonconfig", servers[0], "-o", "jsonpath={.metadata.finalizers}"), "")
	c.Equal("the agents", fmt.Sprint(c.names(false)), fmt.Sprint(agents))
}

// cutOff goes by the template's own time-outs.
func cutOff(c cluster) {
	agents := c.names(false)
	for _, name := range agents {
		c.node(name).Run("nft", "add table inet cut; add chain inet cut in { type filter hook input priority -500; }; add rule inet cut in iifname != lo drop")
	}
	for began := time.Now(); time.Since(began) < 10*time.Minute; time.Sleep(10 * time.Second) {
		staying := slices.DeleteFunc(c.machines(false), func(m clusterv1.Machine) bool { return m.DeletionTimestamp != nil || !slices.Contains(agents, m.Name) })
		if len(staying) < len(agents)-1 {
			c.T.Fatalf("after %s, %d of %d agents are left", time.Since(began), len(staying), len(agents))
		}
	}
	c.Equal("whether the health check has held back", c.kubectl("get", "machinehealthcheck", "shop-agents", "-o", `jsonpath={.status.conditions[?(@.type=="RemediationAllowed")].reason}`), "TooManyUnhealthy")
	for _, name := range agents {
		c.node(name).Run("nft", "delete table inet cut")
	}
	c.settles(1, 1, 2)
	kept := slices.DeleteFunc(c.names(false), func(name string) bool { return !slices.Contains(agents, name) })
	c.T.Logf("%d of %d agents were kept", len(kept), len(agents))
	c.Equal("at most one was replaced", len(kept) >= len(agents)-1, true)
}

func deleteControlPlane(c cluster) {
	servers := c.names(true)
	c.kubectl("delete", c.planeName(), "--wait=false")
	c.says(clusterv1.DeletingCondition, yes, "WaitingForWorkers")
	c.server().Kubectl("create", "configmap", "still-writable")
	c.hasServers(servers)
	c.kubectl("delete", "machinedeployment", "shop-agents", "--timeout", c.Patience.String())
	c.kubectl("wait", "--for", "delete", "machine/"+servers[0], "--timeout", c.Patience.String())
	c.Equal("the agents that outlived their servers", fmt.Sprint(c.names(false)), "[]")
}
