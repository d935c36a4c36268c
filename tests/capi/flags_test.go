package capi

import (
	"fmt"
	"strings"
)

// setFlags returns the name of the manager's new pod, once that is its only one.
func (m manager) setFlags(provider string, flags ...string) (pod string) {
	namespace, deployment := "keelson-"+provider+"-system", "deployment/keelson-"+provider
	m.Kubectl("-n", namespace, "patch", deployment, "-p", fmt.Sprintf(`{"spec": {"template": {"spec": {"containers": [{"name": "manager", "args": ["%s"]}]}}}}`,
		strings.Join(append([]string{provider, "--leader-elect"}, flags...), `", "`)))
	m.Kubectl("-n", namespace, "rollout", "status", deployment)
	m.Eventually("the old manager to go", func() error {
		pod = m.Kubectl("-n", namespace, "get", "pods", "-o", "jsonpath={.items[*].metadata.name}")
		return holds(!strings.Contains(pod, " "))
	})
	return pod
}

func flags(m manager) {
	m.Kubectl("create", "namespace", "mine")
	for _, p := range []struct{ provider, group, kind, spec string }{
		{"bootstrap", "bootstrap", "KeelsonConfig", "{}"},
		{"control-plane", "controlplane", "KeelsonControlPlane", "{version: " + m.version.Kubernetes +
			", machineTemplate: {spec: {infrastructureRef: {apiGroup: " + infraGroup + ", kind: SandboxMachineTemplate, name: none}}}}"},
	} {
		pod := m.setFlags(p.provider, "--namespace=mine", "--watch-filter=blue", "--metrics-address=:8080")
		// The one that is the manager's comes last, so the others have had their turn.
		for _, place := range [][2]string{{"default", "blue"}, {"mine", "red"}, {"mine", "blue"}} {
			m.apply(fmt.Sprintf("apiVersion: %s.cluster.x-k8s.io/v1\nkind: %s\nmetadata: {namespace: %s, name: %s, labels: {cluster.x-k8s.io/watch-filter: %[4]s}}\nspec: %s",
				p.group, p.kind, place[0], place[1], p.spec))
		}
		m.Prints("WaitingFor", "keelson", "kubectl", "-n", "mine", "get", p.kind, "blue", "-o", "jsonpath={.status.conditions}")
		m.Contains(m.Kubectl("get", "--raw", "/api/v1/namespaces/keelson-"+p.provider+"-system/pods/"+pod+":8080/proxy/metrics"),
			`controller_runtime_reconcile_total{controller="`+strings.ToLower(p.kind))
		m.Equal("those with a status", m.Kubectl("get", p.kind, "-A", "-o", "go-template={{range .items}}{{if .status}}{{.metadata.namespace}}/{{.metadata.name}} {{end}}{{end}}"), "mine/blue ")
	}
}
