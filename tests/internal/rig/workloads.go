package rig

import (
	_ "embed" // for the manifest
	"errors"
	"strings"
	"testing"
)

// Demo is where InstallDemo puts the demo program, which is also an HTTP client.
const Demo = "/usr/local/bin/demo"

// SecretValue is in the Secret of the workloads.
const SecretValue = "from-the-Secret-5f1c9a"

//go:embed workloads.yaml
var workloads []byte

// InstallDemo puts the demo program on the machine.
func (n Node) InstallDemo() {
	n.T.Helper()
	n.Must(n.Machine.Put(Demo, n.Read(".build/demo"), 0o755))
}

// ImportDemo imports the demo image.
func (n Node) ImportDemo() {
	n.T.Helper()
	n.Contains(n.Pipe(n.Read(".build/demo.tar"), "keelson", "image", "import", "-"), "localhost/demo:1")
}

// DeployDemo imports the demo image and starts the demo app, and waits until it answers.
func (n Node) DeployDemo() {
	n.T.Helper()
	n.ImportDemo()
	n.Pipe(n.Read("cmd/demo/demo.yaml"), "keelson", "kubectl", "apply", "-f", "-")
	n.AwaitDemo()
}

// InClient is the command that runs the demo program in the client pod.
func InClient(args ...string) []string {
	return append([]string{"keelson", "kubectl", "exec", "deployment/client", "--", "/demo"}, args...)
}

// AwaitDemo waits until the demo app answers another pod through its Service's name.
func (n Node) AwaitDemo() {
	n.T.Helper()
	n.Prints("Hello from demo-", InClient("get", "http://demo")...)
}

// DeployWorkloads starts the demo app, and a pod with volumes, a node port and a host port.
func (n Node) DeployWorkloads() {
	n.T.Helper()
	n.DeployDemo()
	n.Pipe(workloads, "keelson", "kubectl", "apply", "-f", "-")
}

// CheckWorkloads checks all that a node must do for the pods of DeployWorkloads. Their ports are tried
// from outside, which may be the node itself.
func (n Node) CheckWorkloads(outside Node) {
	n.InstallDemo()
	outside.InstallDemo()
	check := func(name string, run func(Node)) { n.T.Run(name, func(t *testing.T) { run(n.In(t)) }) }
	inExposed := func(args ...string) []string {
		return append([]string{"keelson", "kubectl", "exec", "exposed", "--", "/demo"}, args...)
	}

	check("the node is Ready", func(n Node) {
		n.Contains(n.Kubectl("get", "nodes", "-o", `jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}`), "True")
	})
	check("Service by DNS name", func(n Node) {
		n.AwaitDemo()
		n.Prints("Hello from exposed", InClient("get", "http://exposed.default.svc.cluster.local")...)
	})
	check("a pod reaches itself through its Service", func(n Node) { n.Prints("Hello from exposed", inExposed("get", "http://exposed.default")...) })
	check("the host reaches a Service", func(n Node) {
		n.Prints("Hello from demo-", Demo, "get", "http://"+strings.TrimSpace(n.Kubectl("get", "service", "demo", "-o", "jsonpath={.spec.clusterIP}")))
	})
	check("logs", func(n Node) { n.Contains(n.Kubectl("logs", "exposed"), "serving on :8080") })
	check("volumes, by exec", func(n Node) {
		n.Contains(n.Run(inExposed("cat", "/settings/greeting")...), "from the ConfigMap")
		n.Contains(n.Run(inExposed("cat", "/credentials/password")...), SecretValue)
	})
	check("API from a pod", func(n Node) {
		// This path is closed to anonymous callers, so the pod's token has been accepted.
		n.Prints(`"kind":"APIVersions"`, inExposed("api", "/api")...)
		n.Eventually("a refusal", func() error {
			if said := n.Fails(1, inExposed("api", "/api/v1/secrets")...); !strings.Contains(said, "403 Forbidden") {
				return errors.New(said) // an emulated guest may time out
			}
			return nil
		})
	})
	check("port-forward", func(n Node) {
		_, err := n.Machine.Start("/var/log/port-forward.log", "keelson", "kubectl", "port-forward", "pod/exposed", "18080:8080")
		n.Must(err)
		n.Prints("Hello from exposed", Demo, "get", "http://127.0.0.1:18080")
	})
	check("NodePort", func(n Node) { outside.In(n.T).Prints("Hello from exposed", Demo, "get", "http://"+n.Address+":30080") })
	check("hostPort", func(n Node) { outside.In(n.T).Prints("Hello from exposed", Demo, "get", "http://"+n.Address+":8081") })
}
