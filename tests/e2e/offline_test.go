package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"keelson.dev/keelson/tests/internal/rig"
)

// pushChart stores a chart as REPOSITORY:VERSION.
func (r *imageRegistry) pushChart(h host, repository, version string, archive []byte) {
	send := func(method, path, body string) {
		request, answer := httptest.NewRequest(method, "/v2/"+repository+path, strings.NewReader(body)), httptest.NewRecorder()
		request.Header.Set("Content-Type", "application/vnd.oci.image.manifest.v1+json")
		r.store.ServeHTTP(answer, request)
		h.Equal("the answer to "+path, answer.Code, http.StatusCreated)
	}
	blob := func(kind, content string) string {
		sum := digest.FromString(content)
		send(http.MethodPost, "/blobs/uploads/?digest="+sum.String(), content)
		return fmt.Sprintf(`{"mediaType": "application/vnd.cncf.helm.%s", "digest": %q, "size": %d}`, kind, sum, len(content))
	}
	send(http.MethodPut, "/manifests/"+version, `{"schemaVersion": 2, "config": `+blob("config.v1+json", "{}")+`, "layers": [`+blob("chart.content.v1.tar+gzip", string(archive))+`]}`)
}

func TestExtendedOfflineSite(t *testing.T) {
	extended(t)
	hosts := newHosts(t, 3)
	h, agent, online := hosts[0], hosts[1], hosts[2]
	agent.DumpOnFailure()
	online.write("/etc/hosts", "127.0.0.1 localhost registry.test\n")
	registry := online.serveRegistry("5000", online.selfSigned("registry.test"), nil, byPassword("hush"))
	pinned := "apps.test/pinned@" + registry.push(h, "copy/pinned")
	registry.push(h, "copy/of-chart")
	pod := func(name, image string) string {
		return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + "}, spec: {containers: [{name: app, image: " + image + "}]}}\n"
	}
	chart := chartArchive(h, "shop", "1.0.0", map[string]string{"templates/pod.yaml": pod("of-chart", "{{ quote .Values.image }} ")})
	registry.pushChart(h, "copy/shop", "1.0.0", chart)
	const values = ", values: {image: apps.test/of-chart:1}}}\n"

	h.step("a host with a way out bundles what a config needs", func(h host) {
		online := online.in(h.T)
		online.write("/etc/keelson/registries.yaml", `mirrors: {apps.test: {endpoint: ["registry.test:5000"], rewrite: {"^": copy/}}}
configs: {"registry.test:5000": {auth: {username: me, password: hush}, tls: {ca_file: /etc/keelson/registry.test.crt}}}`)
		online.write(manifestsDir+"app.yaml", pod("pinned", pinned))
		online.configure("  charts: {shop: {chart: oci://apps.test/shop, version: 1.0.0" + values)
		h.Equal("required", online.Run("keelson", "image", "list", "--required"), "apps.test/of-chart:1\n"+pinned+"\n")
		h.Contains(online.Fails(1, "keelson", "bundle", "--pull", "apps.test/absent:1", "/srv/keelson"), "apps.test/absent:1", "registry.test:5000")
		online.Run("keelson", "bundle", "--required", "/srv/keelson")
		h.Equal("files", online.Sh("ls -A /srv"), "keelson\n")
	})
	h.step("a site without one runs it", func(h host) {
		h.Must(h.Put("/opt/keelson", []byte(online.file("/srv/keelson")), 0o755))
		h.write("/srv/shop.tgz", string(chart))
		h.write(manifestsDir+"app.yaml", pod("pinned", pinned))
		h.configure("  registries: {share: true}\n  charts: {shop: {chart: /srv/shop.tgz" + values)
		_, err := h.Start(rig.ServerLog, "/opt/keelson", "server")
		h.Must(err)
		h.AwaitHealthy()
		h.shows("Running Running", "pods", "pinned", "of-chart", "-o", "jsonpath={.items[*].status.phase}")
	})
	h.step("another node gets images from that one", func(h host) {
		agent := agent.in(h.T)
		agent.Join("agent", h.Node, h.Token("agent"))
		agent.AwaitHealthy()
		h.ImportDemo()
		h.Pipe(dockerArchive(h, "apps.test/moving:latest", demoVariant(h, "moving")), "keelson", "image", "import", "-")
		for name, image := range map[string]string{"by-tag": "apps.test/of-chart:1", "by-digest": pinned, "imported": "localhost/demo:1"} {
			h.Kubectl("run", name, "--image", image, "--overrides", `{"spec": {"nodeName": "`+agent.Name+`"}}`)
			h.Prints("serving on", "keelson", "kubectl", "logs", name)
		}
		h.Contains(agent.Run("keelson", "logs", "image-share"), "from "+h.Node.Address+":9346")
		agent.Fails(1, "keelson", "crictl", "pull", "apps.test/moving:latest")

		url := "https://" + h.Node.Address + ":9346/own/demo/manifests/1?ns=localhost"
		as := func(on host, stem string) string {
			return on.in(h.T).Exec(nil, "curl", "-skI", "--cert", stem+".crt", "--key", stem+".key", url).Stdout
		}
		const pki = "/etc/kubernetes/pki/"
		h.Contains(as(agent, pki+"balancer"), " 200")
		h.Contains(as(h, pki+"apiserver-kubelet-client"), " 403")
		online.write("/srv/node.crt", agent.file(pki+"balancer.crt"))
		online.write("/srv/node.key", agent.file(pki+"balancer.key"))
		h.Contains(as(online, "/srv/node"), " 403")
	})
}
