package guest

import (
	"os"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestImage(t *testing.T) {
	archive := os.Getenv("IMAGE")
	if archive == "" {
		t.Skip("NOT TESTED: IMAGE names no archive of the image that the Dockerfile builds")
	}
	g := newGuest(t, withAppArmor)
	g.Must(g.vm.Install(t.Context(), archive, "/root/image.tar", 0o644))
	loaded := strings.Fields(g.Run("podman", "load", "-q", "-i", "/root/image.tar"))
	image := loaded[len(loaded)-1]
	g.Contains(g.Fails(2, "podman", "run", "--rm", "--network", "none", image), "--privileged")
	g.Run("podman", "run", "-d", "--name", "node", "--hostname", "node", "--privileged", "--stop-timeout", "120", "-v", "/lib/modules:/lib/modules:ro", image)

	inside := func(args ...string) []string { return append([]string{"podman", "exec", "-i", "node"}, args...) }
	g.Run(inside("keelson", "status", "--wait", "--timeout", patience.String())...)
	g.Pipe(g.Read(".build/demo.tar"), inside("keelson", "image", "import", "-")...)
	g.Pipe(g.Read("cmd/demo/demo.yaml"), inside("keelson", "kubectl", "apply", "-f", "-")...)
	g.Prints("Hello from demo-", inside(rig.InClient("get", "http://demo")...)...)

	g.Run("podman", "stop", "node")
	g.Equal("the exit code", g.Run("podman", "inspect", "-f", "{{.State.ExitCode}}", "node"), "0\n")
	g.Run("podman", "start", "node")
	g.Prints("Hello from demo-", inside(rig.InClient("get", "http://demo")...)...)
	g.Prints("stopped in good order", inside("keelson", "kubectl", "logs", "--previous", "deployment/demo")...)
}
