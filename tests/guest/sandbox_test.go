package guest

import (
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// A sandbox has no systemd, so this is also the cgroupfs driver on cgroup v2.
func TestSandboxOnCgroupV2(t *testing.T) {
	g := newGuest(t, withAppArmor)
	g.Must(g.vm.Install(t.Context(), build.Keelson, "/usr/local/bin/keelson", 0o755))
	before := g.traces()
	g.Contains(g.Sh("keelson sandbox up --isolated --timeout "+patience.String()+" 2>&1"), "must load the kernel module br_netfilter", "has loaded these modules")
	inside := func(args ...string) []string { return append([]string{"keelson", "sandbox", "exec"}, args...) }
	g.Pipe(g.Read(".build/demo.tar"), inside("keelson", "image", "import", "-")...)
	g.Pipe(g.Read("cmd/demo/demo.yaml"), inside("keelson", "kubectl", "apply", "-f", "-")...)
	g.Prints("Hello from demo-", inside(rig.InClient("get", "http://demo")...)...)
	g.Run("keelson", "sandbox", "down", "--yes")
	g.Equal("the machine", g.traces(), before)
}
