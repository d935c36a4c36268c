package e2e

import (
	"os"
	"strings"
	"testing"
)

func TestIngress(t *testing.T) {
	program := os.Getenv("TRAEFIK")
	if program == "" {
		t.Skip("SKIPPED: `make test-ingress TRAEFIK=PROGRAM` runs this")
	}
	hosts := newHosts(t, 2)
	h, outside := hosts[0], hosts[1]
	const spec = "  profile: cis\n  enable: [ingress]\n"
	h.configure(spec)
	image := strings.TrimSpace(h.Run("keelson", "image", "list", "--required"))
	h.Must(h.Put("/var/lib/keelson/images/traefik.tar", h.Image(image, []string{"/traefik"}, map[string]string{"/traefik": program}), 0o644))
	h.write(manifestsDir+"routes.yaml", `
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: demo}, spec: {rules: [{host: ingress.test,
  http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: demo, port: {number: 80}}}}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: door}, spec: {gatewayClassName: traefik, listeners: [{name: web, port: 80, protocol: HTTP}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: demo},
  spec: {parentRefs: [{name: door}], hostnames: [gateway.test], rules: [{backendRefs: [{name: demo, port: 80}]}]}}
`)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(h.Exec(nil, "keelson", "kubectl", "-n", "kube-system", "logs", "--tail=30", "daemonset/ingress"))
		}
	})
	h.StartServer()
	h.AwaitHealthy()
	h.DeployDemo()
	ask := func(scheme, name string) []string {
		return []string{"curl", "-skm5", "-H", "Host: " + name, scheme + "://" + h.Node.Address}
	}
	outside.Prints("Hello from demo-", ask("http", "ingress.test")...)
	outside.Prints("Hello from demo-", ask("https", "ingress.test")...)
	outside.Prints("Hello from demo-", ask("http", "gateway.test")...)
	h.Contains(outside.Run(ask("http", "other.test")...), "404")
	h.Lacks(h.Kubectl("-n", "kube-system", "logs", "daemonset/ingress"), "forbidden")
	h.Prints("ingress ready", "sh", "-c", "keelson stack list | tr -s ' '")
	h.Prints(h.Name, "keelson", "kubectl", "top", "nodes")

	h.change(spec + "  disable: [ingress]\n")
	h.awaitGone("-n", "kube-system", "daemonset", "ingress")
	h.awaitGone("crd", "tlsroutes.gateway.networking.k8s.io")
	h.Kubectl("get", "httproute", "demo")
}
