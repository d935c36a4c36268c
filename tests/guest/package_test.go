package guest

import (
	"strings"
	"testing"
)

// TestPackage runs under SELinux, which asks the most of a package, and with the default profile.
func TestPackage(t *testing.T) {
	g := newGuest(t, withSELinux)
	clean := g.traces()
	first, second := g.copy(release+"/*_amd64.deb", "/root"), g.copy(nextRelease+"/*_amd64.deb", "/root")

	g.step("it installs, and systemctl starts it", func(g guest) {
		g.Run("dpkg", "-i", first)
		g.Equal("the unit", g.unit("ActiveState")+" "+g.unit("FragmentPath"), "inactive /usr/lib/systemd/system/keelson.service")
		g.Contains(g.Run("sha256sum", "/usr/bin/keelson"), strings.Fields(string(g.Read(release + "/keelson-amd64.sha256")))[0])
		g.Run("systemctl", "enable", "--now", "keelson")
		g.DeployDemo()
		g.Contains(g.labelOf("keelson")+g.Run("ls", "-Z", "/var/lib/keelson/secrets/ca.key"), "keelson_t", "keelson_secret_t")
		g.Contains(g.audit("keelson.selinux.2"), "not-applicable")
	})
	workloads := g.Run("pgrep", "-x", "demo")

	g.step("it upgrades under the launcher, and workloads run on", func(g guest) {
		// This start also turns the confinement on.
		g.configure("  selinux: true\n")
		g.Run("dpkg", "-i", second)
		g.Prints("works, and now runs", "journalctl", "-t", "keelson", "-o", "cat")
		g.awaitUnit()
		g.Contains(g.Run("/var/lib/keelson/bin/keelson", "--version"), "v99.0.0")
		g.Equal("the workloads", g.Run("pgrep", "-x", "demo"), workloads)
		g.AwaitDemo()
	})
	g.step("the audit names containers that are older than the confinement", func(g guest) {
		g.Contains(g.audit("keelson.selinux.2"), "fail: ", "default/demo-", "default/client-")
		g.Kubectl("delete", "pod", "-l", "app=demo")
		g.AwaitDemo()
		older := g.audit("keelson.selinux.2")
		g.Contains(older, "default/client-")
		g.Lacks(older, "default/demo-", "kube-apiserver")
	})
	g.step("it is removed, and leaves only the data", func(g guest) {
		g.Equal("denials", strings.Join(g.denials(), ""), "")
		g.Run("dpkg", "--purge", "keelson")
		g.Equal("the host", g.traces(), clean)
		g.Lacks(g.Sh("semodule -l; ls /usr/bin /usr/lib/systemd/system /usr/share/doc /usr/share/man/man1"), "keelson")
		g.Contains(g.Run("ls", "-Z", "/var/lib/keelson/secrets/ca.key"), ":var_lib_t:")
	})
}
