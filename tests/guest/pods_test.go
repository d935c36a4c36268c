package guest

import (
	"strings"
	"testing"
)

// A sandbox shares the limits of the machine's kernel. A guest has the kernel's defaults, and systemd's.
func TestAHundredPodsWithDefaultLimits(t *testing.T) {
	g := newGuest(t, withAppArmor)
	g.Equal("the kernel's default", g.Run("cat", "/proc/sys/fs/inotify/max_user_instances"), "128\n")
	g.Sh(g.publish())
	g.ImportDemo()
	g.Kubectl("create", "deployment", "many", "--image", "localhost/demo:1", "--replicas", "100")
	g.Patience *= 3
	g.Prints("100/100", "keelson", "kubectl", "get", "deployment", "many")
	pod := strings.Fields(g.Kubectl("get", "pods", "-o", "name"))[0]
	g.Contains(strings.Join(strings.Fields(g.Sh("grep 'open files' /proc/$(pgrep -nx pause)/limits")), " "), "1048576 1048576")
	// The command follows the log until it is ended, and would exit with 0 if the kubelet could not watch the file.
	g.Lacks(g.Fails(124, "timeout", "60", "keelson", "kubectl", "logs", "-f", pod), "too many open files")
}
