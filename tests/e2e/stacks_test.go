package e2e

import (
	"archive/tar"
	"bytes"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

const manifestsDir = "/var/lib/keelson/manifests/"

func chartArchive(h host, name, version string, files map[string]string) []byte {
	files["Chart.yaml"] = "{apiVersion: v2, name: " + name + ", version: " + version + "}"
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	for file, content := range files {
		h.Must(archive.WriteHeader(&tar.Header{Name: name + "/" + file, Mode: 0o644, Size: int64(len(content))}))
		_, err := archive.Write([]byte(content))
		h.Must(err)
	}
	h.Must(archive.Close())
	return compress(h, "gzip", plain.Bytes())
}

func configMap(name, word string) string {
	return "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata: {word: " + word + "}\n"
}

func claim(name, mode string) string {
	return "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: " + name + "}, spec: {accessModes: [" + mode + "], resources: {requests: {storage: 1Gi}}}}\n"
}

func keeper(name string) string {
	return "---\n{apiVersion: v1, kind: Pod, metadata: {name: " + name + `}, spec: {volumes: [{name: data, persistentVolumeClaim: {claimName: ` + name + `}}],
  containers: [{name: app, image: "localhost/demo:1", volumeMounts: [{name: data, mountPath: /data}]}]}}` + "\n"
}

func (h host) saysWord(name, want string) {
	h.T.Helper()
	h.shows("<"+want+">", "configmap", name, "-o", "jsonpath=<{.data.word}>")
}

func TestStacks(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.Equal("default route", h.Run("ip", "route", "show", "default"), "")
	h.write(manifestsDir+"data.yaml", claim("data", "ReadWriteOnce")+keeper("data"))
	h.StartServer()
	h.AwaitHealthy()
	h.DeployDemo()
	inKeeper := func(args ...string) []string {
		return append([]string{"keelson", "kubectl", "exec", "data", "--", "/demo"}, args...)
	}

	h.step("a chart is installed, repaired and changed", checkCharts)
	h.step("a dropped manifest is applied, repaired and changed", checkManifests)
	h.change("  profile: default\n") // which takes the chart out
	h.step("kubectl top", func(h host) {
		h.Prints(h.Name, "keelson", "kubectl", "top", "nodes")
		h.Prints("coredns-", "keelson", "kubectl", "top", "pods", "-A")
	})
	h.step("values and patches", func(h host) {
		h.configure("  stacks: {coredns: {values: {replicaz: 2}}}\n")
		h.Contains(h.Fails(2, "keelson", "config", "validate"), "config.yaml:4", "replicaz", "replicas")
		const spec = `  stacks:
    coredns:
      values: {replicas: 2, zones: {corp.test: {hosts: {db.corp.test: 192.0.2.7}}}}
      patches: [{kind: Service, metadata: {name: kube-dns, labels: {team: net}}}]
`
		h.configure(spec)
		h.Contains(h.Fails(1, "keelson", "stack", "diff"), "coredns: change Service kube-system/kube-dns", "+    team: net")
		h.Contains(h.Run("keelson", "stack", "render", "coredns"), "192.0.2.7 db.corp.test")
		h.change(spec)
		h.Prints("192.0.2.7", rig.InClient("resolve", "db.corp.test.")...)
		h.shows("2/2", "-n", "kube-system", "deployment", "coredns")
	})
	h.step("what was taken out is pruned after a minute", func(h host) {
		h.awaitGone("configmap", "second", "fine", "of-chart")
		h.awaitGone("-n", "shop", "widgets")
		h.awaitGone("secrets", "-l", "owner=helm")
		h.Eventually("no warning", func() error {
			left := slices.Concat(h.problems("stack-failed"), h.problems("source-manifests"), h.problems("orphaned"))
			return expect(len(left) == 0, "%q", left)
		})
		h.Equal("differences", h.Run("keelson", "stack", "diff"), "")
	})
	h.step("a claim keeps its data across a power cut", func(h host) {
		h.shows("Running", "pod", "data")
		written := h.Run(inKeeper("stamp", "/data/log")...)
		h.powerCycle()
		h.StartServer("--disable", "metrics-server")
		h.AwaitHealthy()
		h.Prints(written, inKeeper("cat", "/data/log")...)
		h.shows("team=net", "-n", "kube-system", "service", "kube-dns", "--show-labels")
	})
	h.step("a disabled stack is removed", func(h host) {
		h.awaitGone("apiservice", "v1beta1.metrics.k8s.io")
		h.awaitGone("-n", "kube-system", "deployment,service,serviceaccount", "-l", "keelson.dev/stack=metrics-server")
		h.Prints("metrics-server disabled", "sh", "-c", "keelson stack list | tr -s ' '")
	})
	h.step("data goes with its claim, and never with its manifest", func(h host) {
		h.apply(widget)
		h.Sh("cd " + manifestsDir + "; rm app.yaml data.yaml")
		h.awaitGone("pod/data", "configmap/first")
		h.Prints("kept CustomResourceDefinition widgets.example.com", "keelson", "logs")
		h.Kubectl("-n", "shop", "get", "widget", "w")
		h.Prints("kept PersistentVolumeClaim default/data", "keelson", "logs")
		h.Contains(h.Sh("ls /var/lib/keelson/volumes/pvc-*_default_data"), "log")
		h.Kubectl("delete", "pvc", "data")
		h.awaitGone("pv")
		h.Equal("directories", h.Sh("ls /var/lib/keelson/volumes"), "")
		h.awaitGone("-n", "kube-system", "pods", "-l", "keelson.dev/volume-helper")

		h.apply(claim("many", "ReadWriteMany") + keeper("many"))
		h.shows("ask for ReadWriteOnce", "events", "--field-selector", "involvedObject.name=many")
		h.apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/own,
  metadata: {name: own, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}}`)
		h.shows("false", "storageclass", "local-path", "-o", `jsonpath={.metadata.annotations.storageclass\.kubernetes\.io/is-default-class}`)
	})
}

const widget = "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, namespace: shop}}\n"

func checkManifests(h host) {
	const definition = `---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {group: example.com,
  scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
`
	h.write(manifestsDir+"a-broken.yaml", configMap("early", "one")+"---\nkind: ConfigMap\n  data: [\n")
	h.write(manifestsDir+"a-refused.yaml", configMap("fine", "one")+strings.Replace(configMap("typo", "one"), "\ndata:", "\ndate:", 1)+
		strings.Replace(configMap("case", "one"), "ConfigMap", "configmap", 1)+configMap("number", "1")+configMap(`"**name**"`, "one"))
	h.write(manifestsDir+"app.yaml", "\ufeff"+strings.ReplaceAll(widget+configMap("first", "one")+configMap("second", "two")+definition, "\n", "\r\n"))
	h.shows("w", "-n", "shop", "widget", "w")
	h.saysWord("second", "two")
	h.saysWord("fine", "one")
	h.Prints("a-refused.yaml:7", "keelson", "status")
	h.Contains(h.Run("keelson", "status"), "a-broken.yaml:8", "a-refused.yaml:12", "a-refused.yaml:17", "a-refused.yaml:22")

	h.Kubectl("patch", "configmap", "first", "-p", `{"data": {"word": "by hand", "extra": "x"}}`)
	h.shows(`<{"word":"one"}>`, "configmap", "first", "-o", "jsonpath=<{.data}>")
	h.Kubectl("delete", "configmap", "second")
	h.saysWord("second", "two")

	h.write(manifestsDir+"app.yaml", "kind: [")
	h.Prints("app.yaml:1", "keelson", "status")
	h.saysWord("second", "two")
	h.write(manifestsDir+"app.yaml", configMap("first", "changed")+definition)
	h.saysWord("first", "changed")
	h.Sh("rm " + manifestsDir + "a-*")
	h.Prints("its objects go after a minute", "keelson", "stack", "list")
	h.Kubectl("get", "configmap", "second", "fine")
}

func checkCharts(h host) {
	const spec = "  charts: {shop: {chart: /srv/shop.tgz, values: {word: WORD}}}\n"
	templates := map[string]string{
		"values.yaml": "word: default", "templates/a.yaml": configMap("of-chart", "{{ .Values.word | quote }} "), "templates/b.yaml": configMap("dropped", "x"),
	}
	h.write("/srv/shop.tgz", string(chartArchive(h, "shop", "1.0.0", templates)))
	h.change(strings.Replace(spec, "WORD", "one", 1))
	h.saysWord("of-chart", "one")
	h.saysWord("dropped", "x")
	h.Prints("charts/shop ready", "sh", "-c", "keelson stack list | tr -s ' '")
	h.Kubectl("patch", "configmap", "of-chart", "-p", `{"data": {"word": "by hand"}}`)
	h.saysWord("of-chart", "one")

	delete(templates, "templates/b.yaml")
	h.write("/srv/shop.tgz", string(chartArchive(h, "shop", "1.1.0", templates)))
	h.change(strings.Replace(spec, "WORD", "two", 1))
	h.saysWord("of-chart", "two")
	h.awaitGone("configmap", "dropped")
	h.shows("sh.helm.release.v1.shop.v", "secrets")
}
