package dashboard

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/tests/internal/rig"
)

func markup(c cluster) {
	const tag = `"'><img src=x onerror=window.ran=1><b id=made>`
	c.apply(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %[1]q, namespace: shop, annotations: {note: %[2]q},
  ownerReferences: [{apiVersion: example.test/v1, kind: %[1]q, name: %[1]q, uid: one}]}}
---
{apiVersion: v1, kind: Event, metadata: {name: marked, namespace: shop}, type: Warning, reason: %[1]q, message: %[2]q, involvedObject: {kind: Role, namespace: shop, name: %[1]q}}
---
{apiVersion: v1, kind: Secret, metadata: {name: marked, namespace: shop}, stringData: {page: %[2]q}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: notes.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {kind: Note, plural: notes}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      additionalPrinterColumns: [{name: %[1]q, type: string, jsonPath: .spec.template.metadata.labels.text}]
`, tag, "</pre><script>window.ran=1</script>"+tag) + podOf("shop", "marked", fmt.Sprintf("echo %q; exec sleep 10000", tag)))
	c.Kubectl("wait", "--for=condition=Established", "crd/notes.example.test")
	// Kubernetes refuses markup in an object's own labels, but not in those that a custom resource holds.
	c.apply(fmt.Sprintf("{apiVersion: example.test/v1, kind: Note, metadata: {name: marked}, spec: {template: {metadata: {labels: {text: %[1]q}}}}, status: {conditions: [{type: %[1]q}]}}", "label"+tag))

	b := c.signIn("--user", tag, "--group", "kubeadm:cluster-admins")
	asText := func(selector string, parts ...string) {
		c.T.Helper()
		b.shows(selector, parts...)
		c.Equal("what markup has made at "+b.eval("location.pathname"), b.eval(`window.ran ?? document.querySelector("#made, img[src=x]")`), "null")
	}
	asText(".account", tag)
	b.open("/objects/roles.rbac.authorization.k8s.io?namespace=shop")
	b.click("#live a", tag)
	asText("h1", tag)
	asText("#facts", tag)
	asText("#part-Events", "<script>", tag)
	b.click(".tabs a", "YAML")
	asText("#yaml", "</pre><script>")
	for path, selector := range map[string]string{
		"/events?warnings=on": "#live", "/pods/shop/marked/log": "#log", "/objects/notes.example.test/-/marked": "#conditions", "/objects/notes.example.test": "tbody",
		"/workloads?text=" + url.QueryEscape(tag): "#live", "/workloads?namespace=" + url.QueryEscape(tag): "#reason", "/objects/" + url.PathEscape(tag): "#reason",
	} {
		b.open(path)
		asText(selector, tag)
	}
	b.open("/objects/secrets/shop/marked")
	b.click("button", "Show")
	asText(".secret pre", tag)
	b.open("/operations/cluster/events")
	b.click("[name=warnings]", "")
	b.click("#run", "Run")
	asText("#output", tag)
	b.open("/operations/node/cordon?node=" + url.QueryEscape(tag))
	b.click("#run", "Run")
	asText("#notes", "<img src=x")

	// And when it comes while the page is open.
	b.open("/events?text=later")
	b.shows("#live", "There are no Events that match")
	c.Kubectl("-n", "shop", "patch", "event", "marked", "--type=merge", "-p", fmt.Sprintf(`{"message": %q}`, "later"+tag))
	asText("#live", "later"+tag)
	c.Kubectl("-n", "shop", "delete", "pod/marked", "event/marked", "secret/marked", "crd/notes.example.test")
}

// picture saves the page in both themes and at a phone's width, which it must fit.
func (b tab) picture(name string) {
	b.T.Helper()
	dir := os.Getenv("PICTURES")
	b.Must(os.MkdirAll(dir, 0o755))
	b.Eventually("the charts to be drawn", func() error {
		return expect(b.eval(`document.querySelector(".chart:empty")`) == "null", "one is empty")
	})
	for _, view := range []struct {
		name, theme string
		width       int64
	}{{"phone", "light", 390}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		b.prefer(view.theme)
		b.resize(view.width, 800)
		b.eval("new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)))")
		if over := b.eval("document.documentElement.scrollWidth - innerWidth"); over != "0" {
			b.T.Errorf("%s is %s pixels too wide for %d", name, over, view.width)
		}
		b.Equal(fmt.Sprint("tables of ", name, " that are clipped at ", view.width), b.eval(`[...document.querySelectorAll(".scroll")].filter(e => e.scrollWidth > e.clientWidth).length`), "0")
		content, err := run(b, chromedp.FullScreenshot(100))
		b.Must(err)
		b.Must(os.WriteFile(filepath.Join(dir, name+"-"+view.name+".png"), content, 0o644))
	}
}

func pictures(c cluster) {
	b := c.browse(c.origin + "/sign-in")
	b.shows("h1", "Sign in")
	b.picture("sign-in")
	b.do(chromedp.Navigate(c.link()))
	b.shows("h1", "Overview")
	for _, p := range []struct{ name, path, shows string }{
		{"overview", "/", "pass, with the profile"}, {"nodes", "/nodes", "host3"}, {"node", "/objects/nodes/-/host2", "MemoryPressure"},
		{"workloads", "/workloads", "checkout"}, {"empty", "/workloads?namespace=default", "There are no Pods"},
		{"deployment", "/objects/deployments.apps/shop/web", "Available"}, {"pod", "/objects/pods/shop/checkout", "Read the log"},
		{"log", "/pods/shop/checkout/log", "fatal:"}, {"yaml", "/objects/deployments.apps/shop/web/yaml", "replicas: 2"},
		{"events", "/events?namespace=shop", "BackOff"}, {"all-events", "/events", "kube-system"}, {"kinds", "/objects", "ConfigMaps"}, {"list", "/objects/services", "kube-dns"},
		{"secret", "/objects/secrets/shop/database", "13 bytes"}, {"operations", "/operations", "Uncordon"},
		{"drain", "/operations/node/drain?node=host3", "cannot be undone"}, {"audit", "/audit", "1.2.1"},
		{"not-found", "/objects/pods/shop/gone", "Not found"},
	} {
		b.open(p.path)
		b.shows("main", p.shows)
		b.picture(p.name)
	}
	b.open("/operations/cluster/health")
	b.click("#run", "Run")
	b.shows("#outcome", "Done")
	b.picture("operation")
	for name, path := range map[string]string{"pod-shell": "/pods/shop/toolbox/shell", "node-shell": "/nodes/host2/shell"} {
		b.open(path)
		b.openShell()
		b.enter("echo /e*/*.conf; printf '\\033[32mgreen\\033[0m %s\\n' text")
		b.shows(screen, "green text")
		b.picture(name)
	}
}

func TestScreenshot(t *testing.T) {
	to := os.Getenv("SCREENSHOT")
	if to == "" {
		t.Skip("`make screenshot` runs this")
	}
	c := newCluster(t, 0)
	c.openShop()
	c.Run("keelson", "snapshot", "save")
	time.Sleep(5 * time.Minute) // for the charts to fill
	b := c.signIn()
	b.resize(1280, 880)
	b.shows("main", "pass, with the profile", "keeps crashing", " cores")
	content, err := run(b, chromedp.CaptureScreenshot())
	c.Must(err)
	c.Must(os.WriteFile(to, content, 0o644))
}

// manyPods holds the pages to their size. `make bench-dashboard` has their times.
func manyPods(c cluster) {
	config, err := clientcmd.BuildConfigFromFlags("", c.Path("/etc/kubernetes/admin.conf"))
	c.Must(err)
	config.QPS, config.Dial = -1, c.Dial
	api, err := kubernetes.NewForConfig(config)
	c.Must(err)
	c.Must(rig.CreateUnscheduled(c.T.Context(), api, 5000))

	b := c.signIn()
	small := func() {
		c.T.Helper()
		c.Equal("fewer than 2,000 elements at "+b.eval("location.href"), b.eval(`document.querySelectorAll("*").length < 2000`), "true")
	}
	b.shows("#verdict", "The pod shop/checkout keeps crashing", "The pod default/many-0000 is given no node", "It affects the pod default/many-0001")
	small()
	b.open("/workloads?namespace=default")
	small()
	b.click("#part-Pods a", "All 5000")
	b.shows("footer", "1 to 100 of 5000")
	b.click("a", "Next")
	b.shows("#live", "101 to 200 of 5000", "many-0100")
	small()
	b.picture("many-pods")
	b.click("#filter", "")
	b.press("many-4999\r")
	b.shows("#live", "1 to 1 of 1")
	small()
	b.click("#live a", "many-4999")
	b.shows("h1", "many-4999", "Pending")
	b.open("/objects/pods")
	c.Contains(strings.SplitN(b.text("tbody tr"), "\n", 2)[0], "checkout") // what is wrong comes first
}
