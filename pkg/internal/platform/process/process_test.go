package process

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"testing"
	"time"
)

const roleVariable = "PROCESS_TEST_ROLE"

// TestMain lets the test binary stand in for a child, which lives until its input is closed.
func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "":
		os.Exit(m.Run())
	case "stubborn":
		signal.Ignore(syscall.SIGTERM)
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
}

type child struct {
	*exec.Cmd
	id    ID
	input io.Closer
}

func start(t *testing.T, role string) child {
	t.Helper()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = []string{roleVariable + "=" + role}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() })
	_, err = bufio.NewReader(output).ReadString('\n')
	must(t, err)
	id, err := Identify(cmd.Process.Pid)
	must(t, err)
	return child{cmd, id, input}
}

func (c child) open(t *testing.T) *Handle {
	t.Helper()
	handle, err := c.id.Open()
	must(t, err)
	t.Cleanup(func() { handle.Close() })
	return handle
}

// expectEnd lets the child go. One that exits with status 0 has had no fatal signal.
func (c child) expectEnd(t *testing.T, want string) {
	t.Helper()
	c.input.Close()
	_ = c.Wait()
	if got := c.ProcessState.String(); got != want {
		t.Errorf("the child ended with %q, want %q", got, want)
	}
}

func statLine(name, state string, threads int) string {
	return fmt.Sprintf("42 (%s) %s 7 8 9 0 -1 4194560 1 2 3 4 5 6 7 8 20 0 %d 0 123456 1000 100\n", name, state, threads)
}

func TestParseStat(t *testing.T) {
	live := Info{ID: ID{Start: 123456}, Name: "etcd", Parent: 7, Session: 9}
	for _, test := range []struct {
		name, stat string
		want       Info
		err        string
	}{
		{"sleeping", statLine("etcd", "S", 5), live, "<nil>"},
		{"stopped", statLine("etcd", "T", 1), live, "<nil>"},
		{"zombie leader with threads left", statLine("etcd", "Z", 2), live, "<nil>"},
		{"zombie", statLine("etcd", "Z", 1), Info{}, ErrGone.Error()},
		{"dead", statLine("etcd", "X", 1), Info{}, ErrGone.Error()},
		{"empty", "", Info{}, `unexpected process status ""`},
		{"cut short", "42 (etcd) S 7", Info{}, `unexpected process status "42 (etcd) S 7"`},
	} {
		if got, err := parseStat(test.stat); got != test.want || fmt.Sprint(err) != test.err {
			t.Errorf("%s: got %+v, %v; want %+v, %s", test.name, got, err, test.want, test.err)
		}
	}
}

func TestNoNameConfusesParseStat(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"(", ")", " ", "\n", "\t", "a", "1", ") Z 1 ", "\xff", "é"}
	for range 5000 {
		name := ""
		for range random.IntN(12) {
			name += pieces[random.IntN(len(pieces))]
		}
		stat := statLine(name, "S", 1)
		if got, err := parseStat(stat); err != nil || got != (Info{ID{Start: 123456}, name, 7, 9}) {
			t.Fatalf("%q: got %+v, %v", stat, got, err)
		}
		_, _ = parseStat(stat[:random.IntN(len(stat))]) // must not panic
	}
}

func TestInspectAndList(t *testing.T) {
	c := start(t, "plain")
	want := Info{ID: c.id, Name: "exe", Parent: os.Getpid(), Session: c.Process.Pid}
	if got, err := Inspect(c.Process.Pid); err != nil || got != want || got.Boot == "" || got.Start == 0 {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if all, err := List(); err != nil || !slices.Contains(all, want) {
		t.Errorf("the list lacks %+v; error %v", want, err)
	}
}

func TestWrongIdentityIsGone(t *testing.T) {
	c := start(t, "plain")
	for name, id := range map[string]ID{
		"an earlier holder of the id": {c.id.Boot, c.id.PID, c.id.Start - 1},
		"an earlier boot":             {"another", c.id.PID, c.id.Start},
		"the id alone":                {PID: c.id.PID},
		"a process group":             {c.id.Boot, -c.id.PID, c.id.Start},
		"nothing":                     {},
	} {
		if handle, err := id.Open(); handle != nil || !errors.Is(err, ErrGone) {
			t.Errorf("%s: got %v, %v", name, handle, err)
		}
	}
	c.expectEnd(t, "exit status 0")
}

func TestEndedProcessIsGone(t *testing.T) {
	c := start(t, "plain")
	handle := c.open(t)
	c.input.Close()
	check := func(when string) {
		must(t, handle.Wait(t.Context()))
		if _, err := c.id.Open(); !errors.Is(err, ErrGone) {
			t.Errorf("%s: Open gives %v", when, err)
		}
		must(t, handle.Terminate(t.Context(), time.Hour))
	}
	check("as a zombie")
	c.expectEnd(t, "exit status 0")
	check("once collected")
}

func TestTerminate(t *testing.T) {
	for _, test := range []struct {
		name, role string
		stopped    bool
		grace      time.Duration
		want       string
	}{
		{"willing", "plain", false, time.Hour, "signal: terminated"},
		{"stopped", "plain", true, time.Hour, "signal: terminated"},
		{"stubborn", "stubborn", false, time.Millisecond, "signal: killed"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := start(t, test.role)
			handle := c.open(t)
			if test.stopped {
				must(t, handle.Signal(syscall.SIGSTOP))
				_, err := syscall.Wait4(c.id.PID, nil, syscall.WUNTRACED, nil)
				must(t, err)
			}
			must(t, handle.Terminate(t.Context(), test.grace))
			if _, err := Identify(c.id.PID); !errors.Is(err, ErrGone) {
				t.Errorf("after Terminate: %v", err)
			}
			c.expectEnd(t, test.want)
		})
	}
}

func TestCancelledCallsLeaveTheHandleUsable(t *testing.T) {
	c := start(t, "stubborn")
	handle := c.open(t)
	for range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		go cancel()
		if err := handle.Wait(ctx); !errors.Is(err, context.Canceled) {
			t.Fatalf("Wait gives %v", err)
		}
		if err := handle.Terminate(ctx, time.Hour); !errors.Is(err, context.Canceled) {
			t.Fatalf("Terminate gives %v", err)
		}
	}
	c.input.Close()
	must(t, handle.Wait(t.Context()))
	c.expectEnd(t, "exit status 0")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
