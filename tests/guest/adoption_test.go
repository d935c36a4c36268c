package guest

import (
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestAdoptionAndReset(t *testing.T) {
	g := newGuest(t, withAppArmor)
	file := g.copy(release+"/keelson-amd64", "/root")
	g.configure("  scheduler: {extraArgs: [leader-elect=false]}\n  controllerManager: {extraArgs: [leader-elect=false]}\n")
	_, err := g.Machine.Start(rig.ServerLog, "systemd-run", "--scope", "--unit", "login", file, "server", "--node-label", "rack=r1", "--disable", "metrics-server")
	g.Must(err)
	g.Prints("The cluster is up", "cat", rig.ServerLog)
	install := func(g guest) string { return g.Sh(file + " service install --timeout " + patience.String() + " 2>&1") }
	var written string
	intact := func(g guest) {
		g.Prints(written, "keelson", "kubectl", "exec", "keeper", "--", "/demo", "cat", "/claim/kept")
	}

	g.step("the service keeps the flags of a node that was started by hand", func(g guest) {
		g.Contains(install(g), "zz-flags-")
		g.Contains(g.Kubectl("get", "nodes", "--show-labels"), "rack=r1")
		g.Lacks(g.Run("keelson", "status"), "orphaned")
		g.ImportDemo()
		g.apply(claimant("keeper"))
		g.apply([]byte(lastWords))
		g.awaitPod("keeper")
		g.awaitPod("last-words")
		written = g.Kubectl("exec", "keeper", "--", "/demo", "stamp", "/claim/kept")
	})
	g.step("the node outlives the login session that started it", func(g guest) {
		before := g.running()
		g.Exec(nil, "systemctl", "stop", "login.scope") // it has gone by itself if it is empty
		g.Equal("what runs", g.running(), before)
	})
	g.step("a shutdown runs the hooks", func(g guest) {
		g.Lacks(g.cycle("reboot"), "Failed unmounting", "timed out")
		g.Contains(g.Run("cat", "/srv/last-words/record"), "began\nhook\nended\n")
		g.awaitUnit()
		intact(g)
	})
	g.step("the service is removed and installed again", func(g guest) {
		g.Run("keelson", "service", "uninstall")
		install(g)
		intact(g)
	})
	g.step("after a reset, a boot starts no cluster", func(g guest) {
		g.Contains(g.Sh("keelson reset --yes 2>&1"), "keelson.service is disabled")
		g.cycle("reboot")
		g.Equal("the unit", g.unit("ActiveState")+" "+g.unit("UnitFileState"), "inactive disabled")
		g.Equal("the volume", g.Sh("cat /var/lib/keelson/volumes/*/kept"), written)
	})
}
