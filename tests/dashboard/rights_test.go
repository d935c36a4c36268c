package dashboard

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/chromedp/chromedp"
)

// writes are all the requests that change something, or show a secret, each with a form that would do so.
var writes = map[string]string{
	"POST /operations/node/cordon":              "node=host2",
	"POST /operations/node/uncordon":            "node=host2",
	"POST /operations/node/drain":               "node=host2&.confirm=host2&force=true",
	"POST /operations/snapshot/save":            "",
	"POST /objects/secrets/shop/database/value": "key=password",
	"WS /pods/shop/toolbox/shell/socket":        "",
	"WS /nodes/host2/shell/socket":              "",
}

// changesNothing fails if any of writes has had its effect.
func (c cluster) changesNothing(try func()) {
	c.T.Helper()
	look := func() string {
		return fmt.Sprint(c.Kubectl("get", "nodes", "-o", "jsonpath={.items[*].spec.unschedulable}"), c.Run("keelson", "snapshot", "list"),
			strings.Count(c.file(auditLog), "-shell"), strings.Count(c.file(auditLog), `"secret"`))
	}
	before := look()
	try()
	c.Equal("the cluster", look(), before)
}

func secrets(c cluster) {
	b := c.signIn()
	for _, path := range []string{"/objects/secrets", "/objects/secrets/shop/database/yaml", "/objects/secret/shop/database/yaml", "/objects/secrets/shop/database"} {
		b.open(path)
		b.shows("main", "database")
		c.Lacks(b.eval("document.documentElement.outerHTML"), "correct-horse", "Y29ycmVjdC1ob3JzZQ")
	}
	b.click(".secret button", "Show")
	b.shows(".secret pre", "correct-horse")
	b.click(".secret button", "Hide")
	c.Lacks(b.eval("document.documentElement.outerHTML"), "correct-horse")
	c.Contains(c.file(auditLog), `"action":"secret","target":"shop/database password"`)

	link := c.link()
	b.do(chromedp.Navigate(link))
	b.shows("h1", "Overview")
	b.open("/objects/secrets/shop/database")
	b.click(".secret button", "Show")
	b.shows(".secret pre", "correct-horse")
	c.Run("keelson", "dashboard", "revoke", idOf(link))
	b.shows("#reason", "Your sign-in is revoked")
	c.Lacks(b.eval("document.documentElement.outerHTML"), "correct-horse")
}

func viewer(c cluster) {
	c.changesNothing(func() {
		b := c.signIn("--view-only")
		b.shows("#tiles", "3 of 3", "Quorum")
		c.Lacks(b.text("#tiles a"), "snapshot")
		for _, path := range []string{"/objects/nodes/-/host2", "/objects/pods/shop/toolbox"} {
			b.open(path)
			b.shows(".tabs", "YAML")
			c.Lacks(b.text(".tabs a, a.button"), "Shell", "Drain", "Cordon")
		}
		b.open("/operations/node/cordon?node=host2")
		b.shows("form", "You may not run this")
		b.eval(`document.getElementById("run").disabled = false`)
		b.click("#run", "Run")
		b.shows("#outcome", "Failed", "dashboard-user may not run node cordon")
		b.open("/operations/cluster/health")
		b.click("#run", "Run")
		b.shows("#outcome", "Done", "Nodes: 3 of 3")

		direct := c.client("--view-only")
		for route, form := range writes {
			direct.answers(http.StatusForbidden, route, form, "dashboard-user")
		}
		for _, path := range []string{"/objects/secrets", "/objects/secrets/shop/database/yaml", "/nodes/host2/shell", "/pods/shop/toolbox/shell"} {
			direct.answers(http.StatusForbidden, "GET "+path, "")
		}
		for _, method := range []string{"DELETE", "PUT", "PATCH", "POST"} {
			direct.answers(http.StatusMethodNotAllowed, method+" /objects/pods/shop/toolbox", "")
		}
	})
}

func viewerKinds(c cluster) {
	c.apply(widgetKind)
	b := c.signIn("--view-only")
	direct := c.client("--view-only")
	c.Eventually("the right to a new kind", func() error {
		a := direct.send("GET /objects/widgets.example.test", "")
		return expect(a.code == http.StatusOK, "its page answers %d", a.code)
	})
	b.open("/objects")
	var refused []string
	paths := strings.Fields(b.eval(`[...document.querySelectorAll(".links a")].map(a => a.pathname).join(" ")`))
	for _, path := range paths {
		if a := direct.send("GET "+path, ""); a.code != http.StatusOK && !strings.Contains(path, ".helm.") {
			refused = append(refused, fmt.Sprint(path, " ", a.code))
		} else if strings.Contains(path, ".helm.") {
			c.Equal(path, a.code, http.StatusForbidden)
		}
	}
	c.Equal("there are many kinds", len(paths) > 50, true)
	c.Equal("what is refused", strings.Join(refused, ", "), "/objects/secrets 403")
	c.Lacks(c.Kubectl("get", "clusterrole", "keelson:viewers:kinds", "-o", "jsonpath={.rules}"), "*", "/")
	b.open("/audit")
	b.shows("main", "1.2.1")
}

func tenant(c cluster) {
	c.Kubectl("-n", "shop", "create", "rolebinding", "shop-admin", "--clusterrole", "admin", "--user", "shop-admin")
	b := c.signIn("--user", "shop-admin")
	b.shows("#verdict", "Nothing that you can see is wrong")
	c.Lacks(b.text("main"), "host2", "Quorum")
	b.picture("overview-without-rights")
	b.open("/workloads")
	b.shows("#live", "If your rights are for one namespace")
	b.picture("workloads-without-rights")
	b.open("/workloads?namespace=shop")
	b.click("#part-Pods a", "toolbox")
	b.click(".tabs a", "Shell")
	b.openShell()

	// The right to an operation is not the right to what it does, and kube-system's admin is no administrator.
	c.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: operate}, rules: [{apiGroups: [keelson.dev], resources: [operations], verbs: [operate], resourceNames: [node_cordon]}]}`)
	c.Kubectl("create", "clusterrolebinding", "operate", "--clusterrole", "operate", "--user", "shop-admin")
	c.Kubectl("-n", "kube-system", "create", "rolebinding", "shop-admin", "--clusterrole", "admin", "--user", "shop-admin")
	direct := c.client("--user", "shop-admin")
	c.changesNothing(func() {
		direct.answers(http.StatusOK, "POST /operations/node/cordon", "node=host2", `is forbidden: User \"shop-admin\"`)
		direct.answers(http.StatusForbidden, "POST /operations/snapshot/save", "")
		direct.answers(http.StatusForbidden, "WS /nodes/host2/shell/socket", "", "is for administrators")
	})

	// An upgrade would run a program of the user's choice as root, so the right to every operation is not enough.
	c.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: operate}, rules: [{apiGroups: [keelson.dev], resources: [operations], verbs: ["*"]}]}`)
	c.changesNothing(func() {
		direct.answers(http.StatusForbidden, "POST /operations/upgrade/start", "build=/bin/sh&.confirm=/bin/sh")
		direct.answers(http.StatusForbidden, "POST /operations/node/remove", "node=host2&.confirm=host2")
	})
}

func endings(c cluster) {
	printed := c.Exec(nil, "keelson", "dashboard")
	block, _ := pem.Decode([]byte(c.file("/etc/kubernetes/pki/dashboard.crt")))
	c.Contains(printed.Stdout, "https://"+net.JoinHostPort(c.Node.Address, "9348")+"/sign-in#")
	c.Contains(printed.Stderr, fmt.Sprintf("%x", sha256.Sum256(block.Bytes)))

	link, short := c.link(), c.link("--ttl", "1s")
	first := c.all[1].stranger().redeem(link) // any server takes it
	c.Contains(first.header.Get("Set-Cookie"), "__Host-", "Secure", "HttpOnly", "SameSite=Strict")
	// Another port of the host gets the cookie, and never the key.
	thief := c.client()
	thief.answers(http.StatusOK, "GET /nodes", "", c.Name)
	*thief.key = ""
	for _, route := range []string{"GET /nodes", "GET /objects/secrets", "POST /operations/snapshot/save", "WS /nodes/" + c.Name + "/shell/socket", "POST /sign-out"} {
		thief.answers(http.StatusUnauthorized, route, "")
	}
	b := c.browse(link)
	b.shows("#reason", "This link has been used.")
	b.picture("link-used")
	c.Eventually("the link to expire", func() error {
		list := c.Run("keelson", "dashboard", "list")
		return expect(strings.Contains(list, "expired"), "the sign-ins are %s", list)
	})
	b.do(chromedp.Navigate(short))
	b.shows("#reason", "This link is expired.")
	b.do(chromedp.Navigate(link[:len(link)-1]))
	b.shows("#reason", "The cluster does not know this link.")
	b.open("/nodes")
	b.shows("#reason", "You are not signed in.")
	_, secret, _ := strings.Cut(link, "#")
	c.Lacks(c.Sh("cat /var/log/keelson/*.log; keelson dashboard list -o json; keelson etcdctl get --prefix /keelson/sign-ins"), secret)
	c.changesNothing(func() {
		for route, form := range writes {
			c.stranger().answers(http.StatusUnauthorized, route, form)
		}
	})

	link = c.link()
	b.do(chromedp.Navigate(link))
	b.shows("h1", "Overview")
	b.open("/nodes/host2/shell")
	b.openShell()
	c.all[2].Run("keelson", "dashboard", "revoke", idOf(link))
	b.shows("main", "Your sign-in is revoked")
	c.awaitShellPods(0)

	b.do(chromedp.Navigate(c.link("--ttl", "30s")))
	b.shows("h1", "Overview")
	b.shows("#reason", "Your sign-in is expired.")

	link = c.link()
	b.do(chromedp.Navigate(link))
	b.click("button", "Sign out")
	b.shows("h1", "Sign in")
	c.Contains(c.Sh("keelson dashboard list | grep "+idOf(link)), "revoked")

	direct := c.client()
	c.Run("keelson", "dashboard", "revoke", "--all")
	direct.answers(http.StatusUnauthorized, "GET /", "", "Your sign-in is revoked.")
}

func origins(c cluster) {
	direct := c.client()
	c.Contains(direct.send("GET /", "").header.Get("Content-Security-Policy"), "default-src 'none'", "script-src 'self';", "frame-ancestors 'none'")
	c.Lacks(direct.send("GET /", "").header.Get("Content-Security-Policy"), "unsafe")

	// Another port of the same host is the same site, so the browser sends it the cookie.
	other := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<h1>Elsewhere</h1><form method="post" action="%s/operations/node/cordon"><input name="node" value="host2"><button>Go</button></form>`, c.origin)
	}))
	defer other.Close()
	elsewhere := strings.Replace(other.URL, "127.0.0.1", "localhost", 1)
	b := c.browse(c.link(), other.Certificate())
	b.shows("h1", "Overview")
	c.changesNothing(func() {
		for _, direct.from = range []string{elsewhere, "https://example.test", "null", "", strings.Replace(c.origin, "https", "http", 1)} {
			for route, form := range writes {
				direct.answers(http.StatusForbidden, route, form, "from another origin")
			}
			direct.answers(http.StatusForbidden, "POST /sign-out", "", "from another origin")
			c.Equal("a sign-in from there", direct.redeem(c.link("--ttl", "1m")).code, http.StatusForbidden)
		}
		b.do(chromedp.Navigate(elsewhere))
		c.Equal("its WebSocket", b.eval(`new Promise(end => Object.assign(new WebSocket(%q), {onopen: () => end("open"), onerror: () => end("refused")}))`,
			"wss"+strings.TrimPrefix(c.origin, "https")+"/nodes/host2/shell/socket"), "refused")
		b.click("button", "Go")
		b.shows("body", "from another origin")
	})
}

func options(c cluster) {
	s := c.all[2]
	direct := s.client()
	nodeShells := func(want int) func() error {
		return func() error {
			a, err := direct.try("GET /nodes/host2/shell", "")
			return expect(a.code == want, "the page answers %d, %v", a.code, err)
		}
	}
	c.Must(s.Put("/etc/audit.yaml", []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [dashboard-admin]}]"), 0o600))
	const apiLog = "/var/log/kubernetes/audit/audit.log"
	s.reconfigure("{auditPolicy: /etc/audit.yaml}", func() error {
		_, _ = direct.try("GET /nodes", "")
		_, err := s.Try("test", "-s", apiLog)
		return err
	})
	third := c
	third.server = s
	b := third.signIn()
	b.open("/nodes/host2/shell")
	b.openShell()
	c.Contains(s.Sh(`grep '"subresource":"exec"' `+apiLog), `"username":"dashboard-admin"`, "/pods/node-shell-host2-")

	s.reconfigure("{dashboard: {nodeShell: false}}", nodeShells(http.StatusForbidden))
	b.shows("#state", "The server is reloading")
	c.awaitShellPods(0)
	direct.answers(http.StatusForbidden, "WS /nodes/host2/shell/socket", "", "Node shells are off")
	c.Lacks(direct.send("GET /objects/nodes/-/host2", "").body, "Shell")

	gone := func() error {
		_, err := direct.try("GET /", "")
		return expect(err != nil, "it answers")
	}
	for _, spec := range []string{"{dashboard: {address: off}}", "{operator: false}"} {
		s.reconfigure(spec, gone)
		c.Contains(s.Fails(1, "keelson", "dashboard"), "does not serve the dashboard")
		s.reconfigure("{}", nodeShells(http.StatusOK))
	}

	const own = "{dashboard: {address: '127.0.0.1:8443', certFile: /etc/own.crt, keyFile: /etc/own.key}}"
	s.reconfigure(own, gone)
	c.Contains(s.Run("keelson", "status"), "cannot serve the dashboard", "/etc/own.crt")
	for _, suffix := range []string{".crt", ".key"} { // as Windows saves them
		c.Must(s.Put("/etc/own"+suffix, []byte("\ufeff"+strings.ReplaceAll(s.file("/etc/kubernetes/pki/scheduler"+suffix), "\n", "\r\n")), 0o600))
	}
	s.reconfigure(own, func() error { _, err := s.Try("keelson", "dashboard"); return err })
	c.Contains(s.Run("keelson", "dashboard"), "https://127.0.0.1:8443/sign-in#")
	c.Contains(s.Sh("curl -sv --cacert /etc/kubernetes/pki/ca.crt https://127.0.0.1:8443/sign-in 2>&1"), "CN=kube-scheduler", "<h1>Sign in</h1>")
	s.reconfigure("{}", nodeShells(http.StatusOK))
}
