package e2e

import (
	"testing"
)

func TestAddonsIngress(t *testing.T) {
	hosts := addonHosts(t, 2)
	h, outside := hosts[0], hosts[1]
	const spec = "  profile: cis\n  enable: [ingress]\n"
	h.configure(spec)
	h.Must(h.Put("/var/lib/keelson/images/traefik.tar", h.traefikImage(), 0o644))
	h.write(manifestsDir+"routes.yaml", `
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: demo}, spec: {rules: [{host: ingress.test,
  http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: demo, port: {number: 80}}}}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: door}, spec: {gatewayClassName: traefik, listeners: [{name: web, port: 80, protocol: HTTP}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: demo},
  spec: {parentRefs: [{name: door}], hostnames: [gateway.test], rules: [{backendRefs: [{name: demo, port: 80}]}]}}
---
{apiVersion: traefik.io/v1alpha1, kind: Middleware, metadata: {name: mark}, spec: {headers: {customResponseHeaders: {X-Mark: by-middleware}}}}
---
{apiVersion: traefik.io/v1alpha1, kind: IngressRoute, metadata: {name: demo},
  spec: {entryPoints: [web], routes: [{match: 'Host("route.test")', middlewares: [{name: mark}], services: [{name: demo, port: 80}]}]}}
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
	outside.Prints("X-Mark: by-middleware", append(ask("http", "route.test"), "-i")...)
	h.shows("["+h.Node.Address+"]", "ingress", "demo", "-o", addressesPath)
	h.shows(h.Node.Address, "gateway", "door", "-o", "jsonpath={.status.addresses[*].value}")
	h.Contains(outside.Run(ask("http", "other.test")...), "404")
	h.Lacks(h.Kubectl("-n", "kube-system", "logs", "daemonset/ingress"), "forbidden")
	h.Prints("ingress ready", "sh", "-c", "keelson stack list | tr -s ' '")
	h.Prints(h.Name, "keelson", "kubectl", "top", "nodes")

	// Under this profile a LoadBalancer Service waits for one key, which its Event names.
	h.Kubectl("expose", "deployment", "demo", "--name", "outside", "--type", "LoadBalancer", "--port", "8080")
	h.shows("set loadBalancer.addresses to private", "events", "--field-selector", "involvedObject.name=outside")
	h.Equal("its addresses", h.Kubectl("get", "service", "outside", "-o", addressesPath), "[]")
	h.change(spec + "  loadBalancer: {addresses: private}\n")
	outside.Prints("Hello from demo-", "curl", "-sm3", "http://"+h.Node.Address+":8080")

	h.change(spec + "  disable: [ingress]\n")
	h.awaitGone("-n", "kube-system", "daemonset", "ingress")
	h.awaitGone("crd", "tlsroutes.gateway.networking.k8s.io")
	h.Kubectl("get", "httproute", "demo")
}
