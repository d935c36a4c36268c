package launcher

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// The test binary is also the candidate: its arguments are what it does and where it notes each start.
func TestMain(m *testing.M) {
	if os.Getenv(TrialVariable) == "" {
		os.Exit(m.Run())
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	behaviour, l := os.Args[1], layout.Under(os.Args[2], "/data")
	counted, _ := readTrial(l)
	starts, _ := os.OpenFile(filepath.Join(l.DataDir, "starts"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	_, _ = starts.Write([]byte{'0' + byte(counted.Attempts)})
	switch {
	case behaviour == "exits" || behaviour == "works at last" && counted.Attempts < MaxAttempts:
		os.Exit(3)
	case behaviour != "hangs":
		_, _ = daemon.SdNotify(false, "STATUS=Running\nREADY=1")
	}
	<-stop
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pack(t *testing.T, executable []byte, version string) *payload.File {
	t.Helper()
	var packed bytes.Buffer
	must(t, payload.Pack(&packed, bytes.NewReader(executable), []payload.Program{{Name: "runc", Version: version, Content: []byte("runc")}}))
	path := filepath.Join(t.TempDir(), "keelson")
	must(t, os.WriteFile(path, packed.Bytes(), 0o755))
	file, err := payload.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

type fixture struct {
	Launcher
	old, candidate string
}

func newFixture(t *testing.T, behaviour string) fixture {
	t.Helper()
	root, err := os.MkdirTemp("", "launcher") // short, for the socket
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(root)) })
	l := layout.Under(root, "/data")
	must(t, os.MkdirAll(l.RunDir, 0o700))

	executable := []byte("no program")
	if behaviour != "cannot run" {
		executable, err = os.ReadFile("/proc/self/exe")
		must(t, err)
	}
	ancient, old, candidate := pack(t, nil, "v0"), pack(t, nil, "v1"), pack(t, executable, "v2")
	must(t, ancient.Install(l.VersionDir(ancient.ID())))
	must(t, old.Install(l.VersionDir(old.ID())))
	must(t, Commit(l, old.ID()))
	must(t, Stage(l, candidate))
	return fixture{Launcher{Layout: l, Args: []string{behaviour, root}, Patience: time.Minute, Output: io.Discard, Log: logtext.To(t.Output()),
		Prepare: func(context.Context, string, Terms) error { return nil }}, old.ID(), candidate.ID()}
}

// starts lists the count of attempts that the candidate found on disk at each of its starts.
func (f fixture) starts() string {
	content, _ := os.ReadFile(filepath.Join(f.Layout.DataDir, "starts"))
	return string(content)
}

func TestSettle(t *testing.T) {
	for name, tc := range map[string]struct {
		behaviour        string
		spent            int
		starts, rejected string
	}{
		"works":                    {"works", 0, "1", ""},
		"works at last":            {"works at last", 0, "123", ""},
		"exits":                    {"exits", 0, "123", "in attempt 3 it ended with exit status 3"},
		"cannot run":               {"cannot run", 0, "", "in attempt 3 it could not be run"},
		"after one power cut":      {"works", 1, "2", ""},
		"a power cut at every try": {"works", 3, "", "in attempt 3 the host or the launcher went down"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, tc.behaviour)
			must(t, trial{Candidate: f.candidate, Attempts: tc.spent}.write(f.Layout))
			if !Owed(f.Layout, f.old) || !Owed(f.Layout, f.candidate) || Owed(f.Layout, "a third") {
				t.Error("both builds of a trial, and no other, must leave the start to the launcher")
			}
			for range 2 { // the second finds nothing to do
				must(t, f.Settle(t.Context()))
			}
			if got := f.starts(); got != tc.starts {
				t.Errorf("starts: got %q, want %q", got, tc.starts)
			}
			want, builds, warning := f.candidate, 2, Problems(f.Layout).Error()
			if tc.rejected != "" {
				want = f.old
			}
			if got := Committed(f.Layout); got != want {
				t.Errorf("committed %s, want %s", got, want)
			}
			if installed, _ := filepath.Glob(filepath.Join(f.Layout.VersionsDir, "*", "keelson")); len(installed) != builds {
				t.Errorf("installed: %q", installed)
			}
			if !strings.Contains(warning, tc.rejected) || tc.rejected == "" && warning != "" {
				t.Errorf("warning: %q", warning)
			}
			if Owed(f.Layout, want) || Owed(f.Layout, f.candidate) != (tc.rejected != "") {
				t.Error("the committed build must now run by itself, and a rejected one must not")
			}
		})
	}
}

func TestAPowerCutAfterTheCommitLeavesNothingOver(t *testing.T) {
	f := newFixture(t, "exits")
	must(t, trial{Candidate: f.candidate, Attempts: MaxAttempts, Prepared: true}.write(f.Layout))
	must(t, os.WriteFile(filepath.Join(f.Layout.VersionDir(f.candidate), "build.json"), []byte(`{"format":1,"build":"`+f.candidate+`","previous":"`+f.old+`"}`), 0o600))
	must(t, FinishCommit(f.Layout))
	if !Latest(f.Layout).Pending() {
		t.Error("a trial that is under way has been ended")
	}
	must(t, Commit(f.Layout, f.candidate))
	must(t, FinishCommit(f.Layout))
	_, err := os.Stat(trialPath(f.Layout))
	installed, _ := filepath.Glob(filepath.Join(f.Layout.VersionsDir, "*", "keelson"))
	if len(installed) != 2 || Mend(f.Layout, f.old) != nil || err == nil {
		t.Errorf("installed: %q; the trial's file: %v", installed, err)
	}
}

func TestACandidateThatHangsIsGivenUpAtOnce(t *testing.T) {
	f := newFixture(t, "hangs")
	f.Patience = 0
	must(t, f.Settle(t.Context()))
	if warning := Problems(f.Layout).Error(); Committed(f.Layout) != f.old || !strings.Contains(warning, "in attempt 1 it was not ready in time") {
		t.Errorf("committed %s: %s", Committed(f.Layout), warning)
	}
}

func TestBeingStoppedCostsNoAttempt(t *testing.T) {
	f := newFixture(t, "hangs")
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- f.Settle(ctx) }()
	for f.starts() == "" {
		time.Sleep(5 * time.Millisecond)
	}
	cancel()
	if err := <-result; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if got, _ := readTrial(f.Layout); got != (trial{Version: 1, Candidate: f.candidate, Prepared: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestNoFallingBackToADamagedBuild(t *testing.T) {
	f := newFixture(t, "cannot run")
	must(t, os.Remove(filepath.Join(f.Layout.VersionDir(f.old), "runc")))
	if !CanFallBack(f.Layout, f.candidate) || CanFallBack(f.Layout, f.old) {
		t.Error("a build whose programs can be unpacked again is one to fall back to, except for itself")
	}
	must(t, os.Truncate(Executable(f.Layout), 10))
	if CanFallBack(f.Layout, f.candidate) || Owed(f.Layout, f.candidate) {
		t.Error("a truncated build is none")
	}
}

// Every later release has to read what this one wrote.
func TestTrialFormat(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	must(t, os.MkdirAll(l.VersionsDir, 0o755))
	for content, want := range map[string]bool{
		`{"version":1,"candidate":"0123456789abcdef","attempts":2}`: true,
		`{"version":1,"candidate":"0123`:                            false,
		`{"version":1,"candidate":"../../elsewhere"}`:               false,
	} {
		must(t, os.WriteFile(filepath.Join(l.DataDir, "versions/trial.json"), []byte(content), 0o644))
		if got, found := readTrial(l); found != want || found && got.Attempts != 2 {
			t.Errorf("%s: got %+v, %t", content, got, found)
		}
	}
}
