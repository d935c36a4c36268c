package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// What the tests of `make test-accidents` share.

const (
	configFile = "/etc/keelson/config.yaml"
	shellImage = "example.test/shell:1"
	// pastTheGrace is long enough for whatever would be pruned.
	pastTheGrace = 75 * time.Second
)

func accident(t *testing.T) {
	t.Helper()
	if os.Getenv("ACCIDENTS") == "" {
		t.Skip("SKIPPED: `make test-accidents` runs this")
	}
	t.Parallel()
}

// try is a step that later ones do not build on, so that each shows by itself whether it holds.
func (h host) try(name string, run func(host)) {
	h.T.Helper()
	h.T.Run(name, func(t *testing.T) { run(h.in(t)) })
}

// importShell gives the node an image with this machine's shell and a few tools.
func (h host) importShell() {
	h.T.Helper()
	files := map[string]string{}
	for _, name := range []string{"sleep", "cat", "dd", "date"} {
		files["/bin/"+name] = "/bin/" + name
	}
	files["/bin/sh"] = "/bin/dash"
	h.Pipe(h.Image(shellImage, []string{"/bin/sleep", "1d"}, files), "keelson", "image", "import", "-")
}

// watch waits for objects, and returns a check that they are still the same ones.
func (h host) watch(objects ...string) (same func(host)) {
	h.T.Helper()
	uids := append([]string{"keelson", "kubectl", "get", "--no-headers", "-o", "custom-columns=:.metadata.uid,:.metadata.deletionTimestamp"}, objects...)
	h.Prints("", uids...)
	before := h.Run(uids...)
	return func(h host) {
		h.T.Helper()
		var now string
		h.Eventually("the API", func() (err error) { now, err = h.Try(append(uids, "--ignore-not-found")...); return err })
		h.Equal(strings.Join(objects, " "), now, before)
	}
}

// says waits until `keelson status` prints all of these, whether or not the node is healthy.
func (h host) says(parts ...string) {
	h.T.Helper()
	for _, part := range parts {
		h.Prints(part, "sh", "-c", "keelson status; true")
	}
}

func (h host) awaitNo(code string) {
	h.T.Helper()
	h.Eventually(code+" to end", func() error { return expect(len(h.problems(code)) == 0, "%q", h.problems(code)) })
}

// whileDown changes a host between a power cut and the node's next start.
func (h host) whileDown(role, script string) {
	h.T.Helper()
	h.powerCycle()
	h.Sh(script)
	h.restart(role)
}

// database is a pod on a volume, with one line of data. The check that it returns waits for a pod to read that.
func (h host) database() (intact func(host)) {
	h.T.Helper()
	h.ImportDemo()
	h.write(manifestsDir+"database.yaml", claim("database", "ReadWriteOnce")+fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: database}, spec: {selector: {matchLabels: {app: database}}, strategy: {type: Recreate},
  template: {metadata: {labels: {app: database}}, spec: {nodeSelector: {kubernetes.io/hostname: %s}, terminationGracePeriodSeconds: 5,
    securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}},
    volumes: [{name: data, persistentVolumeClaim: {claimName: database}}],
    containers: [{name: app, image: "localhost/demo:1", volumeMounts: [{name: data, mountPath: /data}],
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}}}
`, h.Name))
	inPod := func(verb string) []string {
		return []string{"keelson", "kubectl", "exec", "deployment/database", "--", "/demo", verb, "/data/rows"}
	}
	h.Prints("", inPod("stamp")...)
	rows := h.Run(inPod("cat")...)
	h.Equal("there is data", rows != "", true)
	return func(h host) {
		h.T.Helper()
		h.Prints(rows, inPod("cat")...)
	}
}
