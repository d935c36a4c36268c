package sandbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

// helperVariable holds the path of the helper that TestMain built.
const helperVariable = "KEELSON_TEST_SANDBOX_HELPER"

func TestMain(m *testing.M) {
	var err error
	code := 0
	if filepath.Base(os.Args[0]) == "keelson" {
		// Hosts have this test binary as their keelson.
		err = probe(os.Args[1], os.Args[2:])
	} else {
		code, err = buildAndRun(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	if os.Geteuid() != 0 {
		fmt.Fprintln(os.Stderr, "SKIPPING every test of real hosts: they need root")
		return m.Run(), nil
	}
	if os.Getenv(helperVariable) != "" {
		return m.Run(), nil
	}
	dir, err := os.MkdirTemp("", "sandbox-helper")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	helper := filepath.Join(dir, "helper")
	if output, err := exec.Command("go", "build", "-o", helper, "../../app/programs/sandbox").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build the helper: %w\n%s", err, output)
	}
	if err := os.Setenv(helperVariable, helper); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

// create makes an isolated sandbox. One with a gateway is only ever made inside such a sandbox, so that no
// test can send a packet to the machine's network.
func create(t *testing.T, options sandbox.Options) *sandbox.Sandbox {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("real hosts need root")
	}
	helper, err := os.Open(os.Getenv(helperVariable))
	check(t, err)
	defer helper.Close()
	options.Isolated, options.Helper = true, helper
	options.Executable, err = os.Executable()
	check(t, err)
	box, err := sandbox.Store{Dir: filepath.Join(t.TempDir(), "odd, name: here")}.Create("test", options)
	check(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		check(t, box.Remove(ctx))
	})
	return box
}

func up(t *testing.T, options sandbox.Options) (*sandbox.Sandbox, []*sandbox.Host) {
	t.Helper()
	box := create(t, options)
	check(t, box.Up(t.Context()))
	return box, box.Hosts()
}

// try returns a command's output and exit code.
func try(t *testing.T, host *sandbox.Host, args ...string) (string, int) {
	t.Helper()
	cmd := host.Command(t.Context(), args...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(output)), cmd.ProcessState.ExitCode()
}

func run(t *testing.T, host *sandbox.Host, args ...string) string {
	t.Helper()
	output, code := try(t, host, args...)
	if code != 0 {
		t.Fatalf("%q on %s exited with %d: %s", args, host, code, output)
	}
	return output
}

func sh(t *testing.T, host *sandbox.Host, script string) string {
	t.Helper()
	return run(t, host, "sh", "-ec", script)
}

func fails(t *testing.T, host *sandbox.Host, args ...string) string {
	t.Helper()
	output, code := try(t, host, args...)
	if code == 0 {
		t.Errorf("%q on %s succeeded: %s", args, host, output)
	}
	return output
}

// eventually repeats a command until it succeeds, and returns its output.
func eventually(t *testing.T, host *sandbox.Host, args ...string) string {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if output, code := try(t, host, args...); code == 0 {
			return output
		}
	}
	return run(t, host, args...)
}

func start(t *testing.T, host *sandbox.Host, args ...string) int {
	t.Helper()
	pid, err := host.Start(t.Context(), "/var/log/test/started.log", args...)
	check(t, err)
	return pid
}
