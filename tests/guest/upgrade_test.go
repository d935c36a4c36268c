package guest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestUpgradesEndWell(t *testing.T) {
	g := newGuest(t, withAppArmor)
	g.configure("  profile: cis\n")
	g.Run(g.copy(release+"/keelson-amd64", "/root"), "service", "install", "--timeout", patience.String())
	next := g.copy(nextRelease+"/keelson-amd64", "/srv")
	g.Run("sync")
	first, marks := g.Run("readlink", "/var/lib/keelson/bin/keelson"), ""
	mark := func(g guest, name string) {
		marks += g.Kubectl("create", "secret", "generic", name, "--from-literal", "key=value", "-o", "name")
	}
	whole := func(g guest, upgraded bool) {
		g.T.Helper()
		g.awaitUnit()
		g.Equal("it has upgraded", g.Run("readlink", "/var/lib/keelson/bin/keelson") != first, upgraded)
		g.Equal("the Secrets", g.Kubectl("get", "secrets", "-o", "name"), marks)
		g.Prints(`"healthy": true`, "/var/lib/keelson/bin/keelson", "status", "-o", "json")
	}
	// cutAt kills QEMU as soon as a condition of the shell holds, and boots the guest again.
	cutAt := func(g guest, condition string) {
		g.Sh("until " + condition + "; do sleep 0.1; done")
		g.Must(g.vm.Kill())
		g.boot()
	}
	upgrade := func(g guest) {
		_, err := g.Machine.Start("/root/upgrade.log", "keelson", "upgrade", next)
		g.Must(err)
	}
	logged := func(text string) string { return fmt.Sprintf("grep -q '%s' /var/log/keelson/keelson.log", text) }

	g.step("a file that cannot be executed", func(g guest) {
		mark(g, "a")
		g.Must(g.vm.Install(g.T.Context(), noProgram(g), "/root/no-program", 0o755))
		g.Contains(g.Fails(1, "keelson", "upgrade", "/root/no-program"), "could not be run", "Nothing was changed")
		g.Sh("mv /usr/local/bin/keelson /root/whole; cp /root/no-program /usr/local/bin/keelson; systemctl restart keelson")
		g.Prints("given up, because it could not be run", "/root/whole", "status")
		g.Sh("mv /root/whole /usr/local/bin/keelson; sync")
		whole(g, false)
	})
	g.step("QEMU is killed while the build is being installed", func(g guest) {
		mark(g, "b")
		var will struct{ Build string }
		g.Must(json.Unmarshal([]byte(g.Run(next, "version", "-o", "json")), &will))
		upgrade(g)
		cutAt(g, "[ -e /var/lib/keelson/versions/"+will.Build+"/keelson ]")
		whole(g, false)
	})
	g.step("QEMU is killed during the trial, and again at the commit", func(g guest) {
		mark(g, "c")
		upgrade(g)
		cutAt(g, logged("restarting etcd"))
		g.Equal("the committed build", g.Run("readlink", "/var/lib/keelson/bin/keelson"), first)
		cutAt(g, logged("works, and now runs"))
		whole(g, true)
		g.Contains(g.Run("keelson", "--version"), "v99.0.0")
		// Both were written just before a cut. A run that passes noon or midnight also has a scheduled snapshot.
		for _, snapshot := range strings.Fields(g.Sh("ls /var/lib/keelson/snapshots/*")) {
			g.Contains(g.Run("keelson", "snapshot", "verify", snapshot), "sound")
		}
		g.Sh("cmp /var/lib/keelson/saved-config/*/audit-policy.yaml /var/lib/keelson/config/audit-policy.yaml")
	})
}

// noProgram packs a file that passes its checksum, and whose executable is none.
func noProgram(g guest) string {
	executable, packed := filepath.Join(g.T.TempDir(), "text"), filepath.Join(g.T.TempDir(), "packed")
	g.Must(os.WriteFile(executable, []byte("\x7fELF for another machine"), 0o600))
	_, err := rig.Output(exec.Command(build.Path(".build/pack"), "--as-it-is", packed, executable, build.Path(".build/payload/pause")+"=v1"))
	g.Must(err)
	return packed
}
