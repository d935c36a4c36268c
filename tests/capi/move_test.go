package capi

import (
	"slices"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestMove(t *testing.T) {
	t.Parallel()
	m := newManager(t, 5)
	var box *rig.SandboxHost
	m.infra.change(func() { box, m.infra.blank = m.infra.blank[0], m.infra.blank[1:] })
	other := manage(t, box)
	other.infra = m.infra
	access, err := clientcmd.Load([]byte(other.Run("cat", "/etc/kubernetes/admin.conf")))
	m.Must(err)
	for _, entry := range access.Clusters {
		entry.Server = "https://" + other.Address + ":6443"
	}
	m.Must(clientcmd.WriteToFile(*access, m.box.Path("/root/other.conf")))

	c := m.draft("shop", 1, 1)
	giveSecret(c)
	c.kubectl("label", "secret", ownSecret, "clusterctl.cluster.x-k8s.io/move=")
	c.want(`{"keelsonConfigSpec": {"configPatches": [{"patchFrom": {"secret": {"name": "` + ownSecret + `", "key": "proxy"}}}]}}`)
	c.pause(false)
	c.settles(1, 1, 1)
	c.kubectl("wait", "--for", "condition=Available", "cluster/shop", "--timeout", c.Patience.String())
	servers, agents, ca := c.names(true), c.names(false), c.secret("shop-ca", "tls.key")
	c.write()
	c.clusterctl(nil, "move", "-n", c.name, "--to-kubeconfig", "/root/other.conf")
	c.Equal("what has stayed", c.kubectl("get", "cluster-api,infrastructure,secrets,configmaps", "-o", "name"), "configmap/kube-root-ca.crt\n")

	c.manager = other
	c.infra.change(func() { c.infra.management = other.api })
	c.settles(1, 1, 1)
	c.says(clusterv1.AvailableCondition, yes, "1 of 1")
	c.hasServers(servers)
	c.Equal("the CA is the same", c.secret("shop-ca", "tls.key") == ca, true)

	// The new managers know the nodes that the old ones have made.
	c.change("moved")
	c.kubectl("delete", "machine", agents[0], "--timeout", c.Patience.String())
	c.settles(1, 1, 1)
	c.hasChanged("moved", 1)
	c.Lacks(c.server().Run("keelson", "node", "list"), slices.Concat(servers, agents)...)
}
