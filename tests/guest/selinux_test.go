package guest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// denials returns those, of every boot, of a pod, or with a process or file of the node's on either side.
func (g guest) denials() (lines []string) {
	g.T.Helper()
	g.Run("journalctl", "--sync")
	all := g.Run("journalctl", "-o", "cat", "_TRANSPORT=audit")
	g.Contains(all, "SERVICE_START") // so the journal hears the kernel's audit
	ours := regexp.MustCompile(`(?i)(avc: +denied|SELINUX_ERR).*(context=\S*:keelson_|scontext=\S*:(container_t|spc_t))`)
	for line := range strings.Lines(all) {
		if ours.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines
}

// labelOf returns that of the oldest process of a name.
func (g guest) labelOf(process string) string {
	g.T.Helper()
	return strings.TrimSpace(g.Sh("ps -o label= -p $(pgrep -ox " + process + ")"))
}

// audit returns the result and evidence of a control.
func (g guest) audit(id string) string {
	g.T.Helper()
	var report struct {
		Controls []struct{ Result, Detail string }
	}
	g.Must(json.Unmarshal([]byte(g.Exec(nil, "keelson", "audit", "--only", id, "-o", "json").Stdout), &report))
	return report.Controls[0].Result + ": " + report.Controls[0].Detail
}

// intruder is a pod with root's user and the host's files mounted, so that only SELinux stands in its way.
const intruder = `{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: kube-system}, spec: {
  containers: [{name: demo, image: "localhost/demo:1", imagePullPolicy: Never, securityContext: {runAsUser: 0, privileged: %t}, volumeMounts: [{name: host, mountPath: /host}]}],
  volumes: [{name: host, hostPath: {path: /}}]}}`

func TestSELinux(t *testing.T) {
	const data = "/srv/node"
	g := newGuest(t, withSELinux)
	install := g.publish()
	g.Equal("SELinux", g.Run("getenforce"), "Enforcing\n")
	g.configure("  profile: hardened\n  dataDir: " + data + "\n")

	g.step("without the policy the node refuses, and says why", func(g guest) {
		g.Contains(g.Fails(1, "/srv/www/keelson-amd64", "server"), "lacks Keelson's module", "keelson selinux install")
		g.Fails(1, "test", "-e", data)
	})
	g.step("the script installs it, and the node serves", func(g guest) {
		g.Contains(g.Sh(install), "Adding Keelson's module", "The node is up")
		g.DeployDemo()
		g.apply(claimant("one"))
		g.apply(claimant("two"))
		g.apply(fmt.Appendf(nil, intruder, "intruder", false))
		g.apply(fmt.Appendf(nil, intruder, "privileged", true))
		g.awaitPod("one")
		g.awaitPod("two")
		for _, path := range []string{"/claim/file", "/scratch/file"} {
			g.Kubectl("exec", "one", "--", "/demo", "stamp", path)
		}
		g.Prints("guest", "keelson", "kubectl", "top", "node")
		g.Contains(g.Kubectl("logs", "one"), "serving on")
		g.Contains(g.Sh("tail -n 1 /var/log/kubernetes/audit/audit.log"), `"kind":"Event"`)
	})
	g.step("each part has its type, and each pod its categories", func(g guest) {
		for process, kind := range map[string]string{
			"keelson": "keelson_t", "kubelet": "keelson_t", "etcd": "keelson_t", "containerd": "keelson_runtime_t", "containerd-shim": "keelson_runtime_t",
			"kube-apiserver": "keelson_control_t", "kube-scheduler": "keelson_control_t", "coredns": "container_t", "metrics-server": "container_t",
		} {
			g.Contains(g.labelOf(process), ":"+kind+":")
		}
		g.awaitPod("privileged", "-n", "kube-system")
		g.awaitPod("intruder", "-n", "kube-system")
		labels := strings.Fields(g.Sh("ps -o label= -C demo"))
		slices.Sort(labels)
		g.Equal(fmt.Sprint("different labels in ", labels), len(slices.Compact(slices.Clone(labels))), 6)
		g.Equal(fmt.Sprint("confined pods in ", labels), len(regexp.MustCompile(`:container_t:s0:c\d+,c\d+`).FindAllString(fmt.Sprint(labels), -1)), 5)
		g.Contains(fmt.Sprint(labels), ":spc_t:")
		g.Contains(g.audit("keelson.selinux.1")+g.audit("keelson.selinux.2"), "pass: containerd runs as", "pass: every pod")
		g.Run("keelson", "audit")
	})
	const wrongLabels = "restorecon -Rnvx " + data + " /etc/kubernetes /etc/keelson /var/log/keelson /var/log/kubernetes /var/lib/kubelet/pki /usr/local/bin/keelson"
	g.step("the policy and the node agree on every label", func(g guest) {
		g.Equal("what restorecon would change", g.Sh(wrongLabels), "")
		g.Contains(g.Sh("ls -Z "+data+"/secrets/ca.key"), "keelson_secret_t")
		g.Contains(g.Run("cat", data+"/selinux-labelled"), "default keelson_revision_")
	})
	g.step("it is so again after a reboot, with the labels lost", func(g guest) {
		g.Sh("systemctl stop keelson; chcon -R -t var_t " + data + "/secrets " + data + "/config; chcon -t var_t " + data + "/etcd/member; rm " + data + "/selinux-labelled")
		g.Lacks(g.cycle("reboot"), "timed out")
		g.awaitUnit()
		g.AwaitDemo()
		g.Prints("Z", "keelson", "kubectl", "exec", "one", "--", "/demo", "cat", "/claim/file")
		g.Equal("what restorecon would change", g.Sh(wrongLabels), "")
	})
	g.step("nothing of ours has been denied", func(g guest) { g.Equal("denials", strings.Join(g.denials(), ""), "") })

	g.step("a pod can read neither another's files nor the node's keys", func(g guest) {
		read := func(pod, path string) rig.Result {
			return g.Exec(nil, "keelson", "kubectl", "-n", "kube-system", "exec", pod, "--", "/demo", "cat", "/host"+path)
		}
		g.Prints("guest", "keelson", "kubectl", "-n", "kube-system", "exec", "intruder", "--", "/demo", "cat", "/host/etc/hosts")
		g.Prints("guest", "keelson", "kubectl", "-n", "kube-system", "exec", "privileged", "--", "/demo", "cat", "/host/etc/hosts")
		paths := strings.Fields(g.Sh("ls " + data + "/volumes/*/file /var/lib/kubelet/pods/*/volumes/*empty-dir/scratch/file /var/lib/kubelet/pki/kubelet-server-20*"))
		g.Equal("files found", len(paths), 3)
		paths = append(paths, data+"/secrets/ca.key", data+"/node.key", data+"/etcd/member/snap/db", data+"/config/encryption/config.yaml",
			"/etc/kubernetes/admin.conf", "/etc/kubernetes/pki/sa.key")
		for _, path := range paths {
			g.Contains(read("intruder", path).Stderr, "permission denied")
		}
		g.Equal("a privileged pod can", read("privileged", paths[0]).Code, 0)
		g.Contains(strings.Join(g.denials(), ""), "tcontext=system_u:object_r:keelson_secret_t")

		g.Run("setenforce", "0")
		for _, path := range paths {
			g.Equal("without enforcement, the exit code for "+path, read("intruder", path).Code, 0)
		}
		g.Contains(g.audit("keelson.selinux.1"), "fail: SELinux is not enforcing")
		g.Run("setenforce", "1")
	})
	g.step("uninstall takes the module away", func(g guest) {
		g.Run("keelson", "uninstall", "--yes", "--purge")
		g.Lacks(g.Sh("semodule -l; cat /etc/selinux/default/contexts/files/file_contexts.subs; ls /srv"), "keelson", "node")
	})
}
