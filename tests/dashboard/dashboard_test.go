package dashboard

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestDashboard(t *testing.T) {
	c := newCluster(t, 0)
	c.openShop()
	c.step("a crashing pod is followed to its log", followCrash)
	c.step("a snapshot is taken", takeSnapshot)
	c.step("a node is drained, once its name is typed", drain)
	c.step("a command runs in a pod", podShell)
	c.step("a command runs on a node", nodeShell)
	c.step("the keys and the theme", keysAndTheme)
	c.step("a live page goes on while text is selected", selection)
	c.step("a log follows its container's runs", runsOfALog)
	c.step("filters keep each other, and the namespace is remembered", filters)
	c.step("an object's page leaves nothing out", wholeObjects)
	c.step("errors are sentences", plainErrors)
	c.step("a Secret's values are hidden until asked for", secrets)
	c.step("a viewer can change nothing", viewer)
	c.step("a viewer reads every kind but Secrets and Helm's values", viewerKinds)
	c.step("RBAC decides for any other user", tenant)
	c.step("links and sign-ins end", endings)
	c.step("another origin is refused", origins)
	c.step("markup shows as text", markup)
	c.step("every page fits, in both themes", pictures)
	c.step("the pages work in Firefox", inFirefox)
	c.step("the config's keys", options)
	c.step("5,000 pods", manyPods)
	c.step("a server that dies turns red, and its node shell is removed", serverDies)
	c.step("the loss of the quorum is shown", quorumLost)
}

func followCrash(c cluster) {
	b := c.signIn()
	c.Equal("the address, which must not keep the link", b.eval("location.href"), c.origin+"/")
	b.shows("#tiles", "3 of 3", "1 server may fail", "none yet", "pass, with the profile default", "renewed in", "no upgrade is under way")
	b.shows("#parts", "kube-apiserver", "coredns", "leader")
	b.shows("#charts", "CPU", " cores", "Memory", " GiB")
	b.shows("#verdict", "The pod shop/checkout keeps crashing")
	b.click("#verdict a", "See the pod")
	b.shows("#containers", "It last ended with code 3")
	b.click("a", "Read the log")
	b.shows("#log", "fatal: the database refuses the password")

	c.apply(podOf("shop", "ticker", `i=0; while i=$((i+1)); do echo "tick $i."; sleep 1; done`))
	b.open("/pods/shop/ticker/log")
	b.shows("#log", "tick 1.")
	b.shows("#log", fmt.Sprintf("tick %d.", strings.Count(b.text("#log"), "tick")+3))
	c.Equal("the first line's count", strings.Count(b.text("#log"), "tick 1."), 1)
	c.Kubectl("-n", "shop", "delete", "pod", "ticker")
	b.shows("#state", "There is no “ticker”")
}

func takeSnapshot(c cluster) {
	b := c.signIn()
	b.click("#tiles a", "Last snapshot")
	b.click("#run", "Run")
	b.shows("#outcome", "Done", "Saved /var/lib/keelson/snapshots/", "Next: Keep a copy of")
	_, saved, _ := strings.Cut(b.text("#output"), "Saved ")
	c.Run("keelson", "snapshot", "verify", strings.Fields(saved)[0])
	b.open("/")
	b.shows("#tiles", "s ago")
	c.Contains(c.file(auditLog), `"action":"operation","target":"snapshot_save"`)
}

func drain(c cluster) {
	cordoned := func() string { return c.Kubectl("get", "node", "host3", "-o", "jsonpath={.spec.unschedulable}") }
	b := c.signIn()
	b.click("#nodes a", "host3")
	b.click("a.button", "Drain")
	b.shows("select[name=ignoreDaemonsets]", "default", "yes", "no") // a checkbox could not say no
	b.click("[name=deleteEmptyDirData]", "")
	b.click("#confirm", "")
	b.press("host2\r")
	b.shows("#outcome", "Failed", "Nothing was done")
	c.Equal("cordoned after the wrong name", cordoned(), "")
	b.click("#confirm", "")
	b.press("host3\r")
	b.shows("#outcome", "Done", "host3 is drained", "Next: uncordon host3")
	c.Equal("cordoned", cordoned(), "true")

	b.open("/")
	b.shows("#verdict", "The node host3 is cordoned")
	b.open("/objects/nodes/-/host3")
	b.click("a.button", "Uncordon")
	b.click("#run", "Run")
	b.shows("#outcome", "Done", "host3 takes pods")
	c.Equal("cordoned at last", cordoned(), "")
}

func podShell(c cluster) {
	b := c.signIn()
	b.open("/objects/pods/shop/toolbox")
	b.click(".tabs a", "Shell")
	b.openShell()
	b.enter("echo $((6*7)) in $HOSTNAME")
	b.shows(screen, "42 in toolbox")
	b.resize(900, 600)
	c.Eventually("the shell to have the terminal's size", func() error {
		b.enter("echo rows=$(stty size)")
		rows := b.eval("document.querySelector(%q).childElementCount", screen)
		return expect(strings.Contains(b.text(screen), "rows="+rows+" "), "not %s rows: %s", rows, b.text(screen))
	})
	b.enter("exit 7")
	b.shows("#state", "The shell has ended.")

	b.openShell()
	b.enter("exec sleep 7654")
	sleepers := func() string {
		return c.all[1].Sh(`cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | grep -ac 'sleep 765[4]' || :`)
	}
	c.Eventually("the command to run", func() error { return expect(sleepers() == "1\n", "it does not") })
	b.open("/objects/deployments.apps/shop/web")
	c.Eventually("the command to end with its page", func() error { return expect(sleepers() == "0\n", "it runs") })

	b.click("#part-Pods a", "web-")
	b.click(".tabs a", "Shell")
	b.click("#open", "Open a shell")
	b.shows("#state", "This container's image has no shell")
}

func nodeShell(c cluster) {
	c.Must(c.all[1].Put("/etc/only-here", []byte("the second host's own file\n"), 0o600))
	b := c.signIn()
	b.click("#nodes a", "host2")
	b.click(".tabs a", "Shell")
	b.shows("#state", "It runs as root")
	c.awaitShellPods(0)
	b.openShell()
	b.enter("cat /etc/only-here; echo user $(id -u) on $(hostname)")
	b.shows(screen, "the second host's own file", "user 0 on host2")
	c.awaitShellPods(1)
	c.Equal("the pod's log", c.Kubectl("-n", "kube-system", "logs", "-l", "keelson.dev/node-shell"), "")
	b.enter("sleep 45; echo still $((1+1))") // longer than a pod that nobody holds would last
	b.shows(screen, "still 2")
	b.close()
	c.awaitShellPods(0)
	c.Contains(c.file(auditLog), `"user":"dashboard-admin"`, `"action":"node-shell","target":"host2"`, `"action":"node-shell-end","target":"host2"`)
}

func keysAndTheme(c cluster) {
	b := c.signIn()
	b.shows("#charts", "CPU")
	b.press(kb.Tab)
	c.Equal("the first stop", b.eval("document.activeElement.innerText"), "Skip to the content")
	b.press("gw")
	b.shows("main", "Deployments", "coredns")
	c.Eventually("the filter to have the keys", func() error {
		b.hit("/", 191)
		return expect(b.eval("document.activeElement.id") == "filter", "it has not")
	})
	b.press("TOOLBOX\r")
	c.Eventually("the filter", func() error {
		text, _ := b.tryText("#live")
		return expect(strings.Contains(text, "toolbox") && !strings.Contains(text, "coredns"), "the page has %s", text)
	})
	b.open("/workloads?namespace=nowhere")
	b.shows("#live", "There are no Pods in nowhere.")

	background := func() string { return b.eval("getComputedStyle(document.body).backgroundColor") }
	b.prefer("dark")
	dark := background()
	b.prefer("light")
	c.Lacks(background(), dark)
	b.click("#theme", "")
	b.do(chromedp.Reload())
	c.Equal("the chosen theme, after a reload", background(), dark)
}

func serverDies(c cluster) {
	third := c
	third.server = c.all[2]
	shell := third.signIn()
	shell.open("/nodes/host2/shell")
	shell.openShell()
	c.awaitShellPods(1)

	b := c.signIn()
	b.shows("#node-host3 .good", "Ready")
	b.eval("window.sameLoad = true")
	c.Must(third.Do("cut"))
	b.shows("#verdict", "The node host3 is down", "It affects etcd, which is without host3")
	b.shows("#node-host3 .bad", "NotReady")
	c.Equal("red", b.eval(`(([r, g, b]) => r > 2 * g && r > 2 * b)(getComputedStyle(document.querySelector("#node-host3 .badge")).color.match(/\d+/g))`), "true")
	c.Equal("without a reload", b.eval("window.sameLoad"), "true")
	b.picture("node-down")
	c.awaitShellPods(0)
}

func quorumLost(c cluster) {
	b := c.signIn()
	c.Must(c.all[1].Do("cut"))
	b.shows("#verdict", "has no quorum", "keelson repair quorum")
	c.Lacks(b.text("#verdict"), "etcd is failing")
	b.picture("quorum-lost")
	c.Run("keelson", "stop")
	b.shows("#stale", "The server does not answer.")
	b.picture("server-gone")
}
