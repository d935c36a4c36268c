package logs

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/go-systemd/v22/journal"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func TestPriority(t *testing.T) {
	for line, want := range map[string]journal.Priority{
		`E1226 10:00:00.1 7 kubelet.go:1] "failed"`:                   journal.PriErr,
		`W1226 10:00:00.1 7 kubelet.go:1] "odd"`:                      journal.PriWarning,
		`I1226 10:00:00.1 7 kubelet.go:1] "error: quoted"`:            journal.PriInfo,
		`{"level":"warn","msg":"slow"}`:                               journal.PriWarning,
		`{"level":"fatal","msg":"gone"}`:                              journal.PriErr,
		`time="2026-01-01T00:00:00Z" level=error msg="x"`:             journal.PriErr,
		`time="2026-01-01T00:00:00Z" level=info msg="x" level=error `: journal.PriInfo,
		"warning: no DNS server":                                      journal.PriWarning,
		"panic: nil map":                                              journal.PriErr,
	} {
		if got := priority(line); got != want {
			t.Errorf("%s: got %d, want %d", line, got, want)
		}
	}
}

func TestEachNewLineIsForwardedOnce(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	add := func(name, text string) {
		log, err := supervise.OpenLog(l.LogDir, name)
		if err != nil {
			t.Fatal(err)
		}
		defer log.Close()
		if _, err := log.WriteString(text); err != nil {
			t.Fatal(err)
		}
	}
	add("etcd", "old\n")
	var sent []string
	f := NewForwarder(t.Context(), l, []string{"etcd", "kubelet"}, func(component, line string) error {
		sent = append(sent, component+": "+line)
		return nil
	})
	defer f.Close()
	forwards := func(want ...string) {
		t.Helper()
		sent = nil
		if err := f.Forward(t.Context()); err != nil || !slices.Equal(sent, want) {
			t.Fatalf("sent %.80q, %v; want %.80q", sent, err, want)
		}
	}
	forwards()
	add("kubelet", "first\nhal")
	forwards("kubelet: first")
	add("kubelet", "f\n"+strings.Repeat("x", 3*maxEntry)+"\n")
	forwards("kubelet: half", "kubelet: "+strings.Repeat("x", maxEntry))

	add("kubelet", "before\n")
	if err := supervise.RotateLogs(l.LogDir, 1000); err != nil {
		t.Fatal(err)
	} else if _, err := os.Stat(supervise.RotatedPath(supervise.LogPath(l.LogDir, "kubelet"), 1)); err != nil {
		t.Fatal(err)
	}
	add("kubelet", "after\n")
	forwards("kubelet: before", "kubelet: after")
}
