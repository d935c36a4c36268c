package launcher

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func TestWhichInstalledFileIsTried(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	install := func(path, version string) string {
		var packed bytes.Buffer
		must(t, payload.Pack(&packed, bytes.NewReader(nil), []payload.Program{{Name: "runc", Version: version, Content: []byte("runc")}}))
		must(t, atomicfile.WriteFile(path, packed.Bytes(), 0o755))
		return pack(t, nil, version).ID()
	}
	// start is the unit's, and returns the build that it would try.
	start := func() string {
		must(t, StageInstalled(l))
		if candidate, found := readTrial(l); found && candidate.Rejected == "" {
			return candidate.Candidate
		}
		return ""
	}
	tries := func(what, want string) {
		t.Helper()
		if got := start(); got != want {
			t.Fatalf("%s: the unit tries %q, want %q", what, got, want)
		}
	}
	commit := func(id string) { must(t, errors.Join(Commit(l, id), tidy(l, ""), LinkForUnit(l))) }

	first := pack(t, nil, "v1")
	must(t, first.Install(l.VersionDir(first.ID())))
	commit(first.ID())
	tries("no installed file", "")
	install(l.PackagedFile, "v1")
	tries("the committed build", "")

	second := install(l.PackagedFile, "v2")
	tries("an upgrade", second)
	must(t, trial{Candidate: second, Attempts: 3, Rejected: "it failed"}.write(l))
	tries("one that was given up", "")

	third := install(l.LocalFile, "v3")
	tries("a local file beside the package's", third)
	commit(third)

	byHand := pack(t, nil, "v4")
	must(t, Stage(l, byHand))
	commit(byHand.ID())
	tries("a file that was passed over by hand", "")
	must(t, Prefer(l))
	tries("the same, installed again", third)
	commit(third)

	must(t, os.Truncate(l.LocalFile, 10))
	if err := StageInstalled(l); !errors.Is(err, payload.ErrMissing) {
		t.Errorf("a file that was cut short: %v", err)
	}

	must(t, Prefer(l))
	if _, err := os.Stat(l.UnitBinDir); err != nil {
		t.Errorf("the unit has lost an intact build: %v", err)
	}
	must(t, os.Truncate(Executable(l), 10))
	must(t, Prefer(l))
	if _, err := os.Lstat(l.UnitBinDir); err == nil {
		t.Error("the unit would start a damaged build")
	}
}
