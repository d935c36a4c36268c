package table

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/app/multicall/skipinit"
)

func TestEachProgramInitializesItsOwnPackages(t *testing.T) {
	plain, filled := filepath.Join(t.TempDir(), "plain"), filepath.Join(t.TempDir(), "filled")
	if out, err := exec.Command("go", "build", "-ldflags", "-s -w", "-o", plain, "./testdata/program").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	executable, err := os.ReadFile(plain)
	if err != nil {
		t.Fatal(err)
	}
	const base = "keelson.dev/keelson/pkg/internal/app/multicall/skipinit/table/testdata/program/"
	imports := map[string][]string{"first": {base + "one"}, "second": {base + "two.v2"}, skipinit.Supervisor: nil}
	if err := Fill(executable, "acme", imports); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filled, executable, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ path, args, want string }{
		{filled, "/bin/first", "true 0"},
		{filled, "second --flag", "false 2"},
		{filled, "/opt/keelson-linux-amd64 agent", "false 0"},
		{filled, "bin/acme server", "false 0"},
		{filled, "acme kubectl", "true 2"},
		{filled, "acme-tool server", "true 2"},
		{filled, "keelson kubectl", "true 2"},
		{filled, "keelson", "true 2"},
		{filled, "kubectl agent", "true 2"},
		{filled, "supervisor", "true 2"},
		{filled, "firs", "true 2"},
		{filled, "/", "true 2"},
		{plain, "first", "true 2"},
	} {
		out, err := (&exec.Cmd{Path: c.path, Args: strings.Fields(c.args)}).CombinedOutput()
		if err != nil || string(out) != c.want {
			t.Errorf("%s as %s: %q, %v; want %q", filepath.Base(c.path), c.args, out, err, c.want)
		}
	}
	if err := Fill(executable, "acme", imports); err == nil || !strings.Contains(err.Error(), "packed before") {
		t.Errorf("filled twice: %v", err)
	}
}
