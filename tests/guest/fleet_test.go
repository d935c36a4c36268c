package guest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The fleet's command runs on this machine, and the node in the guest.
func TestFleet(t *testing.T) {
	g := newGuest(t, withAppArmor)
	file, wantFailure := filepath.Join(t.TempDir(), "cluster.yaml"), false
	fleet := func(g guest, spec string, args ...string) string {
		g.T.Helper()
		g.Must(os.WriteFile(file, fmt.Appendf(nil, `apiVersion: keelson.dev/v1
kind: Fleet
spec:
  offline: true
  ssh: {user: root, port: %d, key: %q, hostKey: %q, config: none, agent: false}
  config: {disable: [metrics-server]}
  hosts: [{address: 127.0.0.1, role: server}]
  %s
`, g.vm.SSHPort, filepath.Join(os.Getenv("VM_IMAGE"), "id_ed25519"), strings.TrimSpace(g.Run("cat", "/etc/ssh/ssh_host_ed25519_key.pub")), spec), 0o600))
		out, err := exec.CommandContext(g.T.Context(), build.Keelson, append([]string{"fleet", args[0], "-f", file, "--timeout", patience.String()}, args[1:]...)...).CombinedOutput()
		g.T.Logf("%s", out)
		g.Equal("whether the command has failed", err != nil, wantFailure)
		return string(out)
	}
	const dropIn = `files: [{target: /etc/systemd/system/keelson.service.d/ours.conf, content: "[Service]\nEnvironment=OURS=yes\n"}]`

	g.step("a blank host becomes a server under systemd", func(g guest) {
		g.Contains(fleet(g, "", "apply"), "Pods, DNS and Services work.", "Applied. Servers: 1")
		g.Equal("the unit", g.unit("ActiveState")+" "+g.unit("UnitFileState"), "active enabled")
		g.Contains(fleet(g, "", "apply"), "Nothing to change.")
	})
	g.step("systemd reads an uploaded drop-in, and nothing restarts", func(g guest) {
		before := g.unit("MainPID")
		fleet(g, dropIn, "apply", "--no-wait")
		g.Contains(g.unit("Environment"), "OURS=yes")
		g.Equal("the supervisor, and whether systemd is behind", g.unit("MainPID")+" "+g.unit("NeedDaemonReload"), before+" no")
	})
	g.step("systemd reads a changed one, and one that it refuses is taken back", func(g guest) {
		fleet(g, strings.Replace(dropIn, "OURS=yes", "OURS=changed", 1), "apply", "--no-wait")
		g.Contains(g.unit("Environment"), "OURS=changed")
		g.Equal("whether systemd is behind", g.unit("NeedDaemonReload"), "no")
		wantFailure = true
		g.Contains(fleet(g, strings.Replace(dropIn, "Environment=OURS=yes", "ExecStart=/bin/second", 1), "apply", "--no-wait"), "systemd refuses keelson.service", "take the change back: ok")
		wantFailure = false
		g.Equal("the unit", g.unit("LoadState")+" "+g.unit("NeedDaemonReload"), "loaded no")
		g.Contains(g.unit("Environment"), "OURS=changed")
	})
	g.step("the supervisor is restarted by its unit", func(g guest) {
		fleet(g, dropIn, "restart", "supervisor")
		g.Contains(g.Run("cat", "/proc/"+g.unit("MainPID")+"/environ"), "OURS=changed")
	})
	g.step("reset takes the unit away", func(g guest) {
		fleet(g, dropIn, "reset", "--yes", "--purge")
		g.Equal("the unit", g.unit("LoadState"), "not-found")
		g.Equal("what is left", g.Sh("ls -d /usr/local/bin/keelson /etc/keelson /var/lib/keelson 2>/dev/null || :; pgrep -l 'kube|etcd|containerd|keelson' || :"), "")
	})
}
