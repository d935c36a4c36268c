package wellknown

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, path string) net.Listener {
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", path)
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestSocketsFollowARestartAndSpareAnotherRuntime(t *testing.T) {
	if facts.HasOtherContainerd() {
		t.Skip("SKIPPED: this machine has a containerd, for which the links are never made")
	}
	t.Chdir(t.TempDir()) // a socket's path must be short
	l := layout.Under(".", "data")
	first := listen(t, l.ContainerdSocket)
	listen(t, l.NRISocket)
	listen(t, l.UsualNRISocket)
	must(t, LinkSockets(t.Context(), l))
	first.Close()
	second := listen(t, l.ContainerdSocket)
	must(t, LinkSockets(t.Context(), l))
	if !isSame(l.ContainerdSocket, l.UsualContainerdSocket) || isSame(l.NRISocket, l.UsualNRISocket) {
		t.Error("containerd's socket must be linked again, and the other runtime's must stay")
	}
	second.Close()
	must(t, UnlinkSockets(t.Context(), l))
	if exists(l.UsualContainerdSocket) || !exists(l.UsualNRISocket) {
		t.Error("our link must go, and the other runtime's socket must stay")
	}
}

func TestPluginsAreCopiedOnlyBesideMultus(t *testing.T) {
	l := layout.Under(t.TempDir(), "data")
	write := func(dir, name, text string) {
		must(t, os.MkdirAll(dir, 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o755))
	}
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(l.UsualCNIBinDir, name))
		return string(text)
	}
	for _, name := range layout.CNIPlugins() {
		write(l.BinDir, name, "ours")
	}
	write(l.UsualCNIBinDir, "portmap", "theirs")
	if must(t, CopyPlugins(l)); read("bridge") != "" {
		t.Error("a plugin was copied without Multus")
	}
	write(l.UsualCNIBinDir, "multus-shim", "")
	if must(t, CopyPlugins(l)); read("bridge") != "ours" || read("portmap") != "theirs" {
		t.Errorf("bridge is %q, and portmap %q", read("bridge"), read("portmap"))
	}
}
