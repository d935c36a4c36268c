package dashboard

import (
	"strings"
)

const widgetKind = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.test}, spec: {
  group: example.test, scope: Cluster, names: {kind: Widget, plural: widgets},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
    additionalPrinterColumns: [{name: Serial, type: integer, jsonPath: .spec.serial}]}]}}`

func selection(c cluster) {
	b := c.signIn()
	b.open("/objects/configmaps?namespace=shop")
	b.shows("#live", "kube-root-ca.crt")
	b.eval(`getSelection().selectAllChildren(document.querySelector("#live tbody a"))`)
	c.Kubectl("-n", "shop", "create", "configmap", "made-later")
	b.shows("#live", "made-later")
	c.Equal("the selection", b.eval("getSelection()"), "kube-root-ca.crt")
}

func runsOfALog(c cluster) {
	node := c.all[1]
	node.Sh("mkdir -p /srv/twice")
	c.apply(`{apiVersion: v1, kind: Pod, metadata: {name: twice, namespace: shop}, spec: {nodeName: host2, restartPolicy: OnFailure,
  volumes: [{name: state, hostPath: {path: /srv/twice}}],
  containers: [{name: main, image: "` + shellImage + `", volumeMounts: [{name: state, mountPath: /state}], args: ['
    await() { until test -e /state/$1; do sleep 1; done; }; echo starting;
    if test -e /state/crash; then echo second run; await end; else await crash; echo panic; sleep 3; exit 2; fi']}]}}`)
	c.Kubectl("-n", "shop", "wait", "--for=condition=Ready", "--timeout=3m", "pod/twice")
	b := c.signIn()
	b.open("/pods/shop/twice/log")
	b.shows("#log", "starting")
	b.shows("h1", "Running")
	node.Sh("touch /srv/twice/crash")
	b.shows("#log", "panic")
	b.shows("#log", "second run")
	c.Equal("the log", strings.TrimSpace(b.text("#log")), "starting\nsecond run")
	b.shows("#state", "Following")
	c.Lacks(b.text("#state"), "That run has ended")

	previous := c.signIn()
	previous.open("/pods/shop/twice/log?previous=on")
	previous.shows("#log", "panic")
	node.Sh("rm /var/log/pods/shop_twice_*/main/0.log")
	previous.open("/pods/shop/twice/log?previous=on")
	previous.shows("#state", "The node no longer has the log of that run")
	c.Equal("a log that is gone", previous.text("#log"), "")

	node.Sh("touch /srv/twice/end")
	b.shows("h1", "Completed")
	c.Kubectl("-n", "shop", "delete", "pod", "twice")
}

func filters(c cluster) {
	b := c.signIn()
	query := func(parts ...string) {
		c.T.Helper()
		c.Eventually("the form to be sent", func() error {
			found, _ := b.tryText("#live")
			return expect(found != "" && strings.Contains(b.eval("location.search"), parts[0]), "the page has %q", found)
		})
		c.Contains(b.eval("location.search"), parts...)
	}
	b.open("/objects/pods?labels=app%3Dweb")
	b.click("#filter", "")
	b.press("web-")
	b.click("#namespace", "")
	b.press("shop\r")
	query("namespace=shop", "text=web-", "labels=app%3Dweb")
	b.shows("#live", "1 to 2 of 2")
	b.click("nav a", "Events")
	b.shows("h1", "Events")
	query("namespace=shop")
	b.click("#filter", "")
	b.press("checkout")
	b.click("[name=warnings]", "")
	query("warnings=on", "namespace=shop", "text=checkout")
}

func wholeObjects(c cluster) {
	c.apply(widgetKind + "\n" + podOf("shop", "last-words", "echo the disk is full >/dev/termination-log; exit 1") + podOf("shop", "debugged", "exec sleep 10000"))
	c.Kubectl("wait", "--for=condition=Established", "crd/widgets.example.test")
	c.apply(`{apiVersion: example.test/v1, kind: Widget, metadata: {name: big}, spec: {serial: 9007199254740993},
  status: {conditions: [{type: Ready, status: "False", reason: NoGlue, message: the glue has run out}]}}`)
	b := c.signIn()
	b.open("/objects/widgets.example.test")
	b.shows("tbody", "9007199254740993")
	b.shows("tbody .bad", "Not ready")
	b.click("tbody a", "big")
	b.shows("#conditions", "the glue has run out")
	b.shows("h1 .bad", "Not ready")
	b.picture("custom-resource")
	b.click(".tabs a", "YAML")
	b.shows("#yaml", "serial: 9007199254740993")

	b.open("/objects/pods/shop/last-words")
	b.shows("#containers", "the disk is full")

	c.Kubectl("-n", "shop", "wait", "--for=condition=Ready", "--timeout=3m", "pod/debugged")
	c.Kubectl("-n", "shop", "debug", "debugged", "--container", "helper", "--image", shellImage, "--", "/bin/sh", "-c", "echo helping; exec sleep 10000")
	b.open("/pods/shop/debugged/log?container=helper")
	b.shows("[name=container]", "main", "helper")
	b.shows("#log", "helping")
	b.open("/pods/shop/debugged/shell?container=helper")
	b.openShell()
	c.Kubectl("-n", "shop", "delete", "pod/last-words", "pod/debugged", "widget/big")
}

func plainErrors(c cluster) {
	c.apply(strings.Replace(podOf("shop", "no-image", ""), shellImage+`"`, `localhost/none:1", imagePullPolicy: Never`, 1))
	b := c.signIn()
	b.open("/objects/pods/shop/no-image")
	b.shows("#containers", "ErrImageNeverPull")
	b.click(".tabs a", "Shell")
	b.click("#open", "Open a shell")
	b.shows("#state", "The container is not running. The pod's summary says why.")
	c.Kubectl("-n", "shop", "delete", "pod", "no-image")

	b.open("/operations/pod/logs?pod=gone")
	b.click("#run", "Run")
	b.shows("#outcome", "Failed", "There is no “gone” among the pods.")
	c.Contains(c.client().send("POST /operations/pod/logs", "pod=gone&lines=1.5").body, "Lines must be a whole number")
}
