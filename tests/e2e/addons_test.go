package e2e

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"keelson.dev/keelson/tests/internal/rig"
)

// addonHosts boots hosts for a test of `make test-addons`.
func addonHosts(t *testing.T, count int) []host {
	t.Helper()
	if os.Getenv("ADDONS") == "" {
		t.Skip("SKIPPED: `make test-addons` runs this")
	}
	t.Parallel()
	return newHosts(t, count)
}

// addon is the path of one of the outside programs.
func addon(name string) string { return filepath.Join(os.Getenv("ADDONS"), name) }

func (h host) copyIn(from, to string) {
	h.T.Helper()
	content, err := os.ReadFile(from)
	h.Must(err)
	h.Must(h.Put(to, content, 0o755))
}

func (h host) importImage(archive []byte) { h.Pipe(archive, "keelson", "image", "import", "-") }

// importDebian imports localhost/debian:1, which has PostgreSQL, nginx and BusyBox.
func (h host) importDebian() {
	root, err := os.ReadFile(addon("debian.tar"))
	h.Must(err)
	image, err := rig.Assemble(v1.Config{Env: []string{"PATH=/usr/lib/postgresql/15/bin:/usr/sbin:/usr/bin:/sbin:/bin"}}, static.NewLayer(root, types.DockerUncompressedLayer))
	h.Must(err)
	tag, err := name.NewTag("localhost/debian:1")
	h.Must(err)
	var archive bytes.Buffer
	h.Must(tarball.Write(tag, image, &archive))
	h.importImage(archive.Bytes())
}

// traefikImage has the name that the server's config asks for.
func (h host) traefikImage() []byte {
	image := strings.TrimSpace(h.Sh("keelson image list --required | grep /traefik:"))
	return h.Image(image, []string{"/traefik"}, map[string]string{"/traefik": addon("conda/bin/traefik")})
}

// packChart has Helm pack a chart with these files.
func (h host) packChart(files map[string]string) []byte {
	dir := h.T.TempDir()
	for path, text := range files {
		h.Must(errors.Join(os.MkdirAll(filepath.Dir(filepath.Join(dir, path)), 0o755), os.WriteFile(filepath.Join(dir, path), []byte(text), 0o644)))
	}
	return h.packDir(dir)
}

func (h host) packDir(dir string) []byte {
	out := h.T.TempDir()
	_, err := rig.Output(exec.CommandContext(h.T.Context(), addon("conda/bin/helm"), "package", dir, "-d", out))
	h.Must(err)
	archives, _ := filepath.Glob(out + "/*.tgz")
	archive, err := os.ReadFile(archives[0])
	h.Must(err)
	return archive
}

func (h host) helm(args ...string) string {
	h.T.Helper()
	if !h.exists("/usr/local/bin/helm") {
		h.copyIn(addon("conda/bin/helm"), "/usr/local/bin/helm")
	}
	return h.Run(append([]string{"helm", "--kubeconfig", "/etc/kubernetes/admin.conf"}, args...)...)
}

// listen answers on a port of the host, as sshd would.
func (h host) listen(port, answer string) {
	var listener net.Listener
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", ":"+port); return err }))
	done := make(chan struct{})
	go func() {
		defer close(done)
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Read(make([]byte, 4096))
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\n"+answer)
			conn.Close()
		}
	}()
	h.T.Cleanup(func() { listener.Close(); <-done })
}

func (h host) awaitProblem(code, part string) {
	h.T.Helper()
	h.Eventually("the problem "+code, func() error {
		found := strings.Join(h.problems(code), "\n")
		return expect(found != "" && strings.Contains(found, part), "there is %q", found)
	})
}

const addressesPath = "jsonpath=[{.status.loadBalancer.ingress[*].ip}]"

func TestAddonsApplication(t *testing.T) {
	hosts := addonHosts(t, 3)
	h, agent, outside := hosts[0], hosts[1], hosts[2]
	h.StartServer()
	h.AwaitHealthy()
	agent.Join("agent", h.Node, h.Token("agent"))
	h.importDebian()
	agent.AwaitHealthy()
	agent.importDebian()
	both := "[" + h.Node.Address + " " + agent.Node.Address + "]"
	get := func(on host, portAndPath string) []string {
		return []string{"curl", "-sm3", "http://" + on.Node.Address + portAndPath}
	}
	patch := func(spec string) []string {
		return []string{"keelson", "kubectl", "patch", "service", "web", "--type=merge", "-p", `{"spec": ` + spec + "}"}
	}

	h.step("a chart answers by LoadBalancer with no config", func(h host) {
		h.Must(h.Put("/root/shop.tgz", h.packDir(build.Path("tests/e2e/testdata/addons/shop")), 0o644))
		h.helm("install", "shop", "/root/shop.tgz", "--wait", "--timeout", "4m")
		h.shows(both, "service", "web", "-o", addressesPath)
		for _, node := range []host{h, agent} {
			outside.in(h.T).Prints("hello from PostgreSQL 15", get(node, ":8080")...)
		}
		h.shows("Bound", "pvc", "data-database-0")
		h.shows("2/2", "-n", "kube-system", "deployment", "coredns")
	})
	h.step("Local keeps the client's address, and source ranges hold", func(h host) {
		outside := outside.in(h.T)
		h.Run(patch(`{"externalTrafficPolicy": "Local"}`)...)
		holder := map[string]host{h.Name: h, agent.Name: agent}[h.Kubectl("get", "pods", "-l", "app=web", "-o", "jsonpath={.items[0].spec.nodeName}")]
		h.shows("["+holder.Node.Address+"]", "service", "web", "-o", addressesPath)
		outside.Prints("client "+outside.Node.Address, get(holder, ":8080/client")...)
		h.Run(patch(`{"loadBalancerSourceRanges": ["192.0.2.0/24"]}`)...)
		h.Eventually("the client to be shut out", func() error { return expect(outside.Exec(nil, get(holder, ":8080")...).Code != 0, "it gets an answer") })
		h.Run(patch(`{"externalTrafficPolicy": "Cluster", "loadBalancerSourceRanges": ["` + outside.Node.Address + `/32"]}`)...)
		outside.Prints("PostgreSQL", get(holder, ":8080")...)
		h.shows(both, "service", "web", "-o", addressesPath)
	})
	h.step("no port is taken from a program, a host port or another Service", func(h host) {
		agent.in(h.T).listen("22", "sshd")
		h.apply(`{apiVersion: v1, kind: Pod, metadata: {name: holder}, spec: {nodeName: ` + h.Name + `, terminationGracePeriodSeconds: 0,
  containers: [{name: c, image: "localhost/debian:1", command: [sleep, "999"], ports: [{containerPort: 81, hostPort: 81}]}]}}`)
		for _, port := range []string{"22", "81", "8080", "6443"} {
			h.Kubectl("expose", "deployment", "web", "--name", "on-"+port, "--type", "LoadBalancer", "--port", port, "--target-port", "80")
		}
		h.shows("on "+agent.Name+" uses the port 22/TCP", "events", "--field-selector", "involvedObject.name=on-22")
		h.shows("on "+h.Name+" uses the port 81/TCP", "events", "--field-selector", "involvedObject.name=on-81")
		h.shows("another Service has the port 8080/TCP", "events", "--field-selector", "involvedObject.name=on-8080")
		for name, want := range map[string]string{"on-22": h.Node.Address, "on-81": agent.Node.Address, "on-8080": "", "on-6443": agent.Node.Address} {
			h.shows("["+want+"]", "service", name, "-o", addressesPath)
		}
		outside.in(h.T).Prints("PostgreSQL", get(h, ":22")...)
		h.Equal("the agent's own port", outside.in(h.T).Run(get(agent, ":22")...), "sshd")
		h.Kubectl("delete", "service", "on-22", "on-81", "on-8080", "on-6443")
		h.Contains(h.Fails(1, patch(`{"ports": [{"name": "http", "port": 8080, "targetPort": 80}, {"name": "ssh", "port": 22}]}`)...), "the port 22/TCP is in use on "+agent.Name)
	})
	h.step("it stands aside for a class and for another controller", func(h host) {
		h.apply(`{apiVersion: v1, kind: Service, metadata: {name: classed}, spec: {type: LoadBalancer, loadBalancerClass: example.com/other, ports: [{port: 90}]}}`)
		h.Kubectl("create", "service", "loadbalancer", "others", "--tcp", "91")
		h.shows(both, "service", "others", "-o", addressesPath)
		h.Kubectl("patch", "service", "others", "--subresource", "status", "--type=merge", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}`)
		h.shows("[192.0.2.7] []", "service", "others", "-o", addressesPath+" [{.status.conditions[*].type}]")
		h.Equal("the addresses of a Service with a class", h.Kubectl("get", "service", "classed", "-o", addressesPath), "[]")
	})
	h.step("one key gives a TLS Ingress", func(h host) {
		h.change("  enable: [ingress]\n")
		h.awaitProblem("stack-image", "docker.io/library/traefik")
		h.importImage(h.traefikImage())
		agent.importImage(h.traefikImage())
		h.selfSigned("shop.test")
		h.Kubectl("create", "secret", "tls", "shop", "--cert", "/etc/keelson/shop.test.crt", "--key", "/etc/keelson/shop.test.key")
		h.Kubectl("create", "ingress", "shop", "--rule", "shop.test/*=web:8080,tls=shop")
		outside := outside.in(h.T)
		outside.write("/root/shop.crt", h.file("/etc/keelson/shop.test.crt"))
		outside.Prints("hello from PostgreSQL", "curl", "-sm3", "--cacert", "/root/shop.crt", "--resolve", "shop.test:443:"+agent.Node.Address, "https://shop.test/")
		h.shows(both, "ingress", "shop", "-o", addressesPath)
	})
	h.step("disable takes the addresses away", func(h host) {
		h.change("  enable: [ingress]\n  disable: [load-balancer]\n")
		h.shows("[]", "service", "web", "-o", addressesPath)
		h.awaitGone("validatingadmissionpolicy", "keelson-load-balancer")
		h.shows(both, "ingress", "shop", "-o", addressesPath)
	})
}

func TestAddonsFromK3s(t *testing.T) {
	hosts := addonHosts(t, 2)
	h, outside := hosts[0], hosts[1]
	h.write("/etc/rancher/k3s/config.yaml", "write-kubeconfig-mode: \"0600\"\n")
	h.write("/etc/keelson/config.yaml", h.Run("keelson", "config", "convert", "/etc/rancher/k3s/config.yaml"))
	const chart = "apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: shop, namespace: kube-system}\nspec:\n  targetNamespace: shop\n  createNamespace: true\n" +
		"  valuesContent: |-\n    greeting: hi\n  chartContent: "
	h.write(manifestsDir+"shop.yaml", chart+base64.StdEncoding.EncodeToString(h.packDir(build.Path("tests/e2e/testdata/addons/shop")))+"\n")
	h.write(manifestsDir+"dns.yaml", `{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns-custom, namespace: kube-system}, data: {
  a.override: "rewrite name alias.test web.shop.svc.cluster.local", b.server: "corp.test:53 {\n hosts {\n 192.0.2.77 db.corp.test\n }\n}\n"}}`)
	h.StartServer()
	h.AwaitHealthy()
	h.importDebian()
	h.importImage(h.traefikImage())
	inPod := func(args ...string) []string {
		return append([]string{"keelson", "kubectl", "-n", "shop", "exec", "deployment/web", "-c", "query", "--"}, args...)
	}

	h.step("a HelmChart answers by LoadBalancer and by Ingress", func(h host) {
		outside.in(h.T).Prints("hi from PostgreSQL", "curl", "-sm3", "http://"+h.Node.Address+":8080")
		h.Kubectl("-n", "shop", "create", "ingress", "shop", "--rule", "shop.test/*=web:8080")
		outside.in(h.T).Prints("hi from PostgreSQL", "curl", "-skm3", "-H", "Host: shop.test", "https://"+h.Node.Address)
		h.shows("["+h.Node.Address+"]", "-n", "shop", "ingress", "shop", "-o", addressesPath)
		h.Contains(h.helm("list", "-n", "shop"), "shop-1.0.0")
		h.Equal("the Jobs", h.Kubectl("get", "jobs", "-A", "-o", "name"), "")
	})
	h.step("a HelmChartConfig changes its values", func(h host) {
		h.apply(`{apiVersion: helm.cattle.io/v1, kind: HelmChartConfig, metadata: {name: shop, namespace: kube-system}, spec: {valuesContent: "greeting: howdy"}}`)
		outside.in(h.T).Prints("howdy from PostgreSQL", "curl", "-sm3", "http://"+h.Node.Address+":8080")
	})
	h.step("a HelmChart elsewhere, or with a mistake, gets an Event", func(h host) {
		h.apply(`{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: tenant, namespace: shop}, spec: {chart: x, repo: "https://charts.invalid"}}`)
		h.shows("only in kube-system", "-n", "shop", "events", "--field-selector", "involvedObject.name=tenant")
		h.apply(`{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: wrong, namespace: kube-system}, spec: {chart: x}}`)
		h.shows("it names no chart", "-n", "kube-system", "events", "--field-selector", "involvedObject.name=wrong")
		h.awaitProblem("helm-charts", "the HelmChart wrong")
		h.Kubectl("-n", "kube-system", "delete", "helmchart", "wrong", "--timeout", "1m")
	})
	h.step("coredns-custom is used, and a mistake in it spares the cluster's names", func(h host) {
		h.Patience *= 2 // the kubelet updates a mounted ConfigMap about once a minute, and CoreDNS looks every 30 s
		h.Prints("192.0.2.77", inPod("nslookup", "-type=a", "db.corp.test.")...)
		h.Prints("client ", inPod("timeout", "5", "wget", "-qO-", "http://alias.test:8080/client")...)
		h.write(manifestsDir+"dns.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: coredns-custom, namespace: kube-system}, data: {a.override: rewrte}}\n")
		h.shows("rewrte", "-n", "kube-system", "configmap", "coredns-custom", "-o", "yaml")
		h.Kubectl("-n", "kube-system", "delete", "pods", "-l", "k8s-app=kube-dns")
		h.Prints("coredns-custom is not used until it is corrected", "keelson", "logs", "coredns")
		h.Prints("client ", inPod("timeout", "5", "wget", "-qO-", "http://web:8080/client")...)
	})
	h.step("a chart of 3 MiB is installed", func(h host) {
		noise := make([]byte, 3<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		h.Must(h.Put("/srv/large.tgz", h.packChart(map[string]string{
			"Chart.yaml": "{apiVersion: v2, name: large, version: 1.0.0}", "templates/map.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: large}}",
			"charts/part/Chart.yaml": "{apiVersion: v2, name: part, version: 1.0.0}", "charts/part/noise": string(noise),
		}), 0o644))
		h.write("/etc/keelson/config.yaml.d/large.yaml", "apiVersion: keelson.dev/v1\nkind: Config\nspec: {charts: {large: {chart: /srv/large.tgz}}}\n")
		h.Run("keelson", "reload")
		h.shows("large", "configmap", "large")
		h.Contains(h.Run("keelson", "stack", "render", "charts/large"), "name: large")
	})
	h.step("deleting a HelmChart uninstalls it, and deleting its CRD does not", func(h host) {
		h.Patience *= 2 // nothing is deleted for a minute after a fault
		small := h.packChart(map[string]string{"Chart.yaml": "{apiVersion: v2, name: small, version: 1.0.0}", "templates/map.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: small}}"})
		h.apply("{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: small, namespace: kube-system}, spec: {chartContent: " + base64.StdEncoding.EncodeToString(small) + "}}")
		h.shows("small", "-n", "kube-system", "configmap", "small")
		h.Kubectl("-n", "kube-system", "delete", "helmchart", "small")
		h.awaitGone("-n", "kube-system", "configmap", "small")
		before := h.Kubectl("-n", "shop", "get", "statefulset", "database", "-o", "jsonpath={.metadata.uid}")
		h.Kubectl("delete", "crd", "helmcharts.helm.cattle.io", "--wait=false")
		// The HelmChartConfig's greeting stays, and the engine puts the CRD and the manifest's HelmChart back.
		h.Eventually("the HelmChart to be back", func() error {
			out, err := h.Try("keelson", "kubectl", "-n", "kube-system", "get", "helmchart", "shop", "-o", "jsonpath={.metadata.finalizers}/{.metadata.deletionTimestamp}/")
			return errors.Join(err, expect(strings.HasSuffix(out, `uninstall"]//`), "it has %s", out))
		})
		h.Prints("helmcharts/shop ready", "sh", "-c", "keelson stack list | tr -s ' '")
		h.Equal("the StatefulSet", h.Kubectl("-n", "shop", "get", "statefulset", "database", "-o", "jsonpath={.metadata.uid}"), before)
	})
}
