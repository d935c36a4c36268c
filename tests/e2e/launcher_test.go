package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// repack puts another build on a host: the same programs, less those named, under a version that its path decides.
func repack(h host, path string, without ...string) (id string) {
	return repackFrom(h, ".build/keelson", path, without...)
}

func repackFrom(h host, executable, path string, without ...string) (id string) {
	h.Must(build.Repack(executable, h.Path(path), without...))
	return h.buildOf(path)
}

// committed is the id of the build that runs the node.
func (h host) committed() string {
	target, err := os.Readlink(h.Path("/var/lib/keelson/bin/keelson"))
	h.Must(err)
	return filepath.Base(filepath.Dir(target))
}

func (h host) buildOf(path string) string {
	var version struct{ Build string }
	h.Must(json.Unmarshal([]byte(h.Run(path, "version", "-o", "json")), &version))
	return version.Build
}

func TestExtendedAnotherBuild(t *testing.T) {
	extended(t)
	h := newHost(t)
	pid := h.StartServer()
	h.AwaitHealthy()
	h.DeployDemo()
	first := h.buildOf("keelson")
	before := h.Identities()

	replaceWith := func(h host, file, wantBuild string) {
		h.end("TERM", pid)
		var err error
		pid, err = h.Start(rig.ServerLog, file, "server")
		h.Must(err)
		status := h.AwaitHealthy()
		h.Equal("the supervisor's process id", status.PID, pid)
		h.Equal("the committed build", h.buildOf("/var/lib/keelson/bin/keelson"), wantBuild)
		for _, name := range children() {
			h.Contains(h.Run("readlink", "/proc/"+h.Identities()[name]+"/exe"), "/versions/"+wantBuild+"/")
		}
		h.AwaitDemo()
		for name, id := range h.Identities() {
			if strings.HasPrefix(name, "demo-") || strings.HasPrefix(name, "client-") {
				h.Equal("the container of "+name, id, before[name])
			}
		}
	}

	h.step("a build that fails is given up", func(h host) {
		broken := repack(h, "/var/lib/broken", "pause")
		replaceWith(h, "/var/lib/broken", first)
		h.Contains(strings.Join(h.problems("build-rejected"), ""), "the build "+broken+" was tried and given up")
		replaceWith(h, "/var/lib/broken", first)
		h.Equal("attempts", strings.Count(h.file(rig.ServerLog), "trying the build "+broken), 3)
	})
	h.step("a build that works is committed", func(h host) {
		next := repack(h, "/var/lib/next")
		replaceWith(h, "/var/lib/next", next)
		h.Equal("warnings", len(h.problems("build-rejected")), 0)
		h.Equal("installed builds", h.Sh("ls /var/lib/keelson/versions | grep -v passed-over | xargs"), strings.Join(slices.Sorted(slices.Values([]string{first, next})), " ")+"\n")
	})
}
