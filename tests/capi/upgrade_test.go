package capi

import (
	"fmt"
	"strings"
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestMinorUpgrade(t *testing.T) {
	m := newManager(t, 8)
	next := m.version
	m.version = m.publish(build.Path(".build/earlier/bin/keelson"))
	t.Logf("from %+v to %+v", m.version, next)
	c := m.draft("shop", 3, 1)
	c.pause(false)
	c.settles(3, 3, 1)
	kubelets := func() string {
		return c.server().Kubectl("get", "nodes", "-o", "jsonpath={range .items[*]}{.status.nodeInfo.kubeletVersion} {end}")
	}
	c.Equal("the kubelets", kubelets(), strings.Repeat(m.version.Kubernetes+" ", 4))
	c.server().Kubectl("create", "secret", "generic", "kept", "--from-literal", "word=still-here")
	c.write()

	c.want(fmt.Sprintf(`{"version": %q, "keelsonConfigSpec": %s}`, next.Kubernetes, next.asSpec()))
	c.settles(3, 3, 1)
	c.Equal("the kubelets", kubelets(), m.version.Kubernetes+" "+strings.Repeat(next.Kubernetes+" ", 3))
	c.Equal("the control plane's versions", fmt.Sprint(c.plane().Status.Versions), fmt.Sprint([]clusterv1.StatusVersion{{Version: next.Kubernetes, Replicas: 3}}))

	agent := c.names(false)[0]
	c.patch("keelsonconfigtemplate/shop-agents", fmt.Sprintf(`{"spec": {"template": {"spec": %s}}}`, next.asSpec()))
	c.patch("machinedeployment/shop-agents", fmt.Sprintf(`{"spec": {"template": {"spec": {"version": %q}}}}`, next.Kubernetes))
	c.kubectl("wait", "--for", "delete", "machine/"+agent, "--timeout", c.Patience.String())
	c.settles(3, 3, 1)
	c.Equal("the kubelets", kubelets(), strings.Repeat(next.Kubernetes+" ", 4))

	server := c.server()
	server.AwaitHealthy()
	var etcd string
	for line := range strings.Lines(server.Run("keelson", "etcdctl", "version")) {
		if minor, is := strings.CutPrefix(strings.TrimSpace(line), "API version: "); is {
			etcd = minor + "."
		}
	}
	server.Prints(`"storageVersion":"`+etcd+`0"`, "keelson", "etcdctl", "endpoint", "status", "-w", "json")
	c.Equal("the Secret", server.Kubectl("get", "secret", "kept", "-o", "go-template={{.data.word | base64decode}}"), "still-here")
	server.Kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns", "--timeout", c.Patience.String())

	c.want(fmt.Sprintf(`{"version": %q}`, m.version.Kubernetes))
	c.says("SpecValid", no, "can neither go back")
}
