package supervise

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/process"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const roleVariable = "SUPERVISE_TEST_ROLE"

// TestMain lets the test binary stand in for a child.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "":
		os.Exit(m.Run())
	case "crash":
		fmt.Println("starting")
		// The test makes this file when the next run is to stay up.
		if _, err := os.Stat(os.Args[1]); err != nil {
			fmt.Fprintln(os.Stderr, "bad flag")
			os.Exit(3)
		}
	case "abort":
		_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // no core file
		debug.SetTraceback("crash")
		panic("broken")
	case "lock":
		_, err := Lock(os.Args[1])
		fmt.Print(err)
		return
	}
	fmt.Println("up")
	// It ends by itself if the test is killed.
	for parent := os.Getppid(); os.Getppid() == parent; {
		time.Sleep(time.Second)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	must(t, retry.Until(ctx, func(context.Context) error {
		if !condition() {
			return errors.New("still waiting for " + what)
		}
		return nil
	}))
}

type rig struct {
	*testing.T
	records, logs string
}

func newRig(t *testing.T) rig { return rig{t, t.TempDir(), t.TempDir()} }

func (r rig) open() *Supervisor {
	s, err := Open(r.records, r.logs, logtext.To(r.Output()))
	must(r.T, err)
	r.Cleanup(func() {
		for _, name := range s.Names() {
			must(r.T, s.Stop(context.Background(), name))
		}
	})
	return s
}

func (r rig) spec(role string, args ...string) Spec {
	self, err := os.Executable()
	must(r.T, err)
	return Spec{Name: "child", Path: self, Args: args, Env: []string{roleVariable + "=" + role}}
}

// log is the child's log, with "-" for each launch line.
func (r rig) log() string {
	lines := ReadTail(LogPath(r.logs, "child"))
	for i, line := range lines {
		if strings.HasPrefix(line, launchLine) {
			lines[i] = "-"
		}
	}
	return strings.Join(lines, " ")
}

func (r rig) awaitLog(want string) {
	r.Helper()
	eventually(r.T, "the log "+want, func() bool { return r.log() == want })
}

func (r rig) ensure(s *Supervisor, spec Spec) process.ID {
	r.Helper()
	must(r.T, s.Ensure(r.Context(), spec))
	id, err := process.Identify(s.State(spec.Name).PID)
	must(r.T, err)
	return id
}

func (r rig) kill(id process.ID) {
	handle, err := id.Open()
	must(r.T, err)
	defer handle.Close()
	must(r.T, errors.Join(handle.Signal(syscall.SIGKILL), handle.Wait(r.Context())))
}

// stranger starts a process of which no supervisor knows.
func (r rig) stranger(path string, session bool, env ...string) process.ID {
	cmd := exec.Command(path)
	cmd.Env, cmd.SysProcAttr = append([]string{roleVariable + "=stay"}, env...), &syscall.SysProcAttr{Setsid: session}
	output, err := cmd.StdoutPipe()
	must(r.T, err)
	must(r.T, cmd.Start())
	r.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	_, err = output.Read(make([]byte, 8))
	must(r.T, err)
	id, err := process.Identify(cmd.Process.Pid)
	must(r.T, err)
	return id
}

func alive(id process.ID) bool {
	now, err := process.Identify(id.PID)
	return err == nil && now == id
}

func TestChildStandsAlone(t *testing.T) {
	t.Setenv("NOTIFY_SOCKET", "not for children")
	r := newRig(t)
	must(t, os.WriteFile(LogPath(r.logs, "child"), []byte("earlier\n"), 0o600))
	s, spec := r.open(), r.spec("stay", "two words")
	id := r.ensure(s, spec)
	r.awaitLog("earlier - up")

	if info, err := process.Inspect(id.PID); err != nil || info.Session != id.PID {
		t.Errorf("it has no session of its own: %+v, %v", info, err)
	}
	records, err := readRecords(r.records)
	must(t, err)
	proc := fmt.Sprintf("/proc/%d/", id.PID)
	for file, want := range map[string]string{
		"environ": spec.Env[0] + "\x00" + markerVariable + "=" + records[0].Marker + "\x00", "cmdline": spec.Path + "\x00two words\x00",
	} {
		if got, err := os.ReadFile(proc + file); err != nil || string(got) != want {
			t.Errorf("%s is %q, %v; want %q", file, got, err, want)
		}
	}
	for link, want := range map[string]string{"cwd": "/", "fd/0": os.DevNull, "fd/1": LogPath(r.logs, "child"), "fd/2": LogPath(r.logs, "child")} {
		if got, err := os.Readlink(proc + link); err != nil || got != want {
			t.Errorf("%s is %q, %v; want %q", link, got, err, want)
		}
	}

	must(t, s.Stop(t.Context(), "child"))
	if children, err := Children(r.records); alive(id) || len(children) != 0 || err != nil {
		t.Errorf("after Stop: alive %t, records %v, %v", alive(id), children, err)
	}
	must(t, s.Restart(t.Context(), "child"))
	if err := s.Explain("child", nil); fmt.Sprint(err) != "child is not running" {
		t.Errorf("got %v", err)
	}
}

func TestKilledChildComesBack(t *testing.T) {
	r := newRig(t)
	s := r.open()
	first := r.ensure(s, r.spec("stay"))
	r.awaitLog("- up")
	r.kill(first)
	r.awaitLog("- up - up")
	eventually(t, "the restart", func() bool { return s.State("child").Restarts == 1 })
	children, err := Children(r.records)
	must(t, err)
	if got := s.State("child"); got.PID != children["child"].PID || got.LastExit != "was ended by SIGKILL" || got.Unstable {
		t.Errorf("got %+v, recorded %+v", got, children)
	}
	must(t, s.Explain("child", nil))
}

func TestCrashIsExplainedByTheRunThatCrashed(t *testing.T) {
	r := newRig(t)
	s, healed := r.open(), filepath.Join(t.TempDir(), "healed")
	must(t, s.Ensure(t.Context(), r.spec("crash", healed)))
	expect := func() {
		t.Helper()
		const want = "child exited with status 3; its last lines:\n  | starting\n  | bad flag"
		if err := s.Explain("child", errors.New("refused")); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	eventually(t, "a crash loop", func() bool { return s.State("child").Restarts > 0 })
	expect()
	must(t, os.WriteFile(healed, nil, 0o600))
	eventually(t, "a run that stays", func() bool { return strings.HasSuffix(r.log(), "- starting up") })
	expect()
}

func TestOldCrashExplainsNothing(t *testing.T) {
	r := newRig(t)
	s := r.open()
	s.stableAfter = time.Millisecond
	s.update(s.child("child"), func(state *State) { state.LastExit, state.Unstable = "exited with status 3", true })
	r.ensure(s, r.spec("stay"))
	eventually(t, "the check's own error", func() bool { return fmt.Sprint(s.Explain("child", errors.New("refused"))) == "refused" })
}

func TestFaultIsACrash(t *testing.T) {
	r := newRig(t)
	s := r.open()
	must(t, s.Ensure(t.Context(), r.spec("abort")))
	eventually(t, "an exit", func() bool { return s.State("child").LastExit != "" })
	const want = "child was ended by SIGABRT; its last lines:\n  | panic: broken\n  | ...\n"
	if err := s.Explain("child", errors.New("refused")); !strings.HasPrefix(fmt.Sprint(err), want) {
		t.Errorf("got %v", err)
	}
}

func TestEnsureRestartsOnlyOnChange(t *testing.T) {
	r := newRig(t)
	s, spec := r.open(), r.spec("stay")
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(spec.Path, link))
	before := r.ensure(s, spec)
	for _, test := range []struct {
		name     string
		change   func()
		restarts bool
	}{
		{"nothing", func() { spec.Args = []string{} }, false},
		{"arguments", func() { spec.Args = []string{"a"} }, true},
		{"environment", func() { spec.Env = append(slices.Clone(spec.Env), "A=b") }, true},
		{"inputs", func() { spec.Inputs = "digest" }, true},
		{"path", func() { spec.Path = link }, true},
		{"Restart", func() { must(t, s.Restart(t.Context(), "child")) }, true},
	} {
		test.change()
		after := r.ensure(s, spec)
		if (after != before) != test.restarts || alive(before) == test.restarts {
			t.Errorf("%s: from %v to %v; the old one is alive: %t", test.name, before, after, alive(before))
		}
		before = after
	}
}

func TestLaunchFailure(t *testing.T) {
	r := newRig(t)
	s, spec := r.open(), r.spec("stay")
	self := spec.Path
	spec.Path = filepath.Join(t.TempDir(), "program")
	want := "start child: fork/exec " + spec.Path + ": no such file or directory"
	if err := s.Ensure(t.Context(), spec); fmt.Sprint(err) != want || s.State("child") != (State{}) {
		t.Errorf("got %v and %+v", err, s.State("child"))
	}

	// A later one is retried, and has only Explain to show in.
	must(t, os.Symlink(self, spec.Path))
	id := r.ensure(s, spec)
	must(t, os.Remove(spec.Path))
	r.kill(id)
	eventually(t, "the reason", func() bool { return fmt.Sprint(s.Explain("child", nil)) == "child failed: "+want })
	must(t, os.Symlink(self, spec.Path))
	eventually(t, "the child", func() bool { return s.Explain("child", nil) == nil })
}

func TestNextSupervisorAdopts(t *testing.T) {
	r := newRig(t)
	first, spec := r.open(), r.spec("stay")
	id := r.ensure(first, spec)
	r.awaitLog("- up")
	first.Close()
	if children, err := Children(r.records); err != nil || children["child"].PID != id.PID || !children["child"].Spec.Equal(spec) {
		t.Errorf("got %+v, %v", children, err)
	}
	next := r.open()
	if got := r.ensure(next, spec); got != id {
		t.Errorf("got %v, want %v", got, id)
	}
	r.kill(id)
	r.awaitLog("- up - up")
	if got := next.State("child").LastExit; got != "ended" {
		t.Errorf("the last exit is %q", got)
	}
}

func TestAdoptionByMarker(t *testing.T) {
	r := newRig(t)
	spec, marker := r.spec("stay"), fmt.Sprint("marker-", os.Getpid())
	mark := markerVariable + "=" + marker
	must(t, record{Version: recordFormat, Spec: spec, Marker: marker}.write(r.records))
	r.stranger(spec.Path, false, mark)       // the child's own child
	r.stranger("/proc/self/exe", true, mark) // a daemon that the child has started
	r.stranger(spec.Path, true, mark+"0")    // another launch
	if got := r.open().State("child").PID; got != 0 {
		t.Fatalf("adopted the stranger %d", got)
	}
	want := r.stranger(spec.Path, true, mark)
	if got := r.ensure(r.open(), spec); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestStrangerWithARecordedIDIsLeftAlone(t *testing.T) {
	r := newRig(t)
	spec := r.spec("stay")
	stranger := r.stranger(spec.Path, true)
	earlier := stranger
	earlier.Start--
	must(t, record{Version: recordFormat, Spec: spec, Marker: "m", Process: earlier}.write(r.records))
	if children, err := Children(r.records); err != nil || len(children) != 1 || children["child"].PID != 0 {
		t.Errorf("got %+v, %v", children, err)
	}
	s := r.open()
	own := r.ensure(s, spec)
	must(t, s.Stop(t.Context(), "child"))
	if own == stranger || !alive(stranger) {
		t.Errorf("the child is %v, and the stranger %v is alive: %t", own, stranger, alive(stranger))
	}
}

func TestUnreadableRecords(t *testing.T) {
	const tooNew = "/child.json has format 2, and this build reads format 1; run `keelson stop` with the build that started the node"
	for content, want := range map[string]string{
		"": "<nil>", `{"version":1,"spec":{"na`: "<nil>", `{"version":2}`: tooNew, `{"version":2,"process":"of another type"}`: tooNew,
	} {
		r := newRig(t)
		must(t, os.WriteFile(RecordPath(r.records, "child"), []byte(content), 0o600))
		if _, err := Open(r.records, r.logs, logtext.To(t.Output())); strings.TrimPrefix(fmt.Sprint(err), r.records) != want {
			t.Errorf("%q: got %v", content, err)
		}
	}
}

func TestLockNamesItsHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run", "lock")
	expect := func(want string) {
		t.Helper()
		second := exec.Command("/proc/self/exe", path)
		second.Env = []string{roleVariable + "=lock"}
		if got, err := second.Output(); err != nil || string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	lock, err := Lock(path)
	must(t, err)
	expect(fmt.Sprint("keelson is already running on this host, as process ", os.Getpid()))
	must(t, lock.Close())
	expect("<nil>")
	expect("<nil>") // the one before has ended without letting go
	if got := new(HeldError).Error(); got != "keelson is already running on this host, in another process namespace" {
		t.Errorf("got %q", got)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
