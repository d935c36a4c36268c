package sandbox_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

func TestCommand(t *testing.T) {
	t.Setenv("TERM", "vt100")
	_, hosts := up(t, sandbox.Options{Hosts: 1})
	host := hosts[0]

	for _, c := range []struct {
		name   string
		args   []string
		output string
		code   int
	}{
		{"host name", []string{"uname", "-n"}, "host1", 0},
		{"directory", []string{"pwd"}, "/", 0},
		{"environment", []string{"env"}, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\nHOME=/root\nTERM=vt100", 0},
		{"descriptors", []string{"ls", "/proc/self/fd"}, "0\n1\n2\n3", 0},
		{"exit code", []string{"sh", "-c", "echo why >&2; exit 7"}, "why", 7},
		{"signal", []string{"sh", "-c", "kill -KILL $$"}, "", 137},
		{"not found", []string{"no-such"}, "keelson-sandbox: no-such: command not found on the host", 127},
		{"no such path", []string{"/no/such"}, "keelson-sandbox: /no/such: command not found on the host", 127},
		{"not a program", []string{"/etc/hosts"}, `keelson-sandbox: exec: "/etc/hosts": permission denied`, 126},
		{"init ignores signals", []string{"sh", "-c", "kill -TERM 1; kill -QUIT 1"}, "", 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			output, code := try(t, host, c.args...)
			equal(t, "output", output, c.output)
			equal(t, "exit code", code, c.code)
		})
	}

	t.Run("shares everything with init", func(t *testing.T) {
		const show = "cd /proc/%s; cat cgroup; cd ns; readlink cgroup ipc mnt net pid uts"
		equal(t, "cgroups and namespaces", sh(t, host, fmt.Sprintf(show, "$$")), sh(t, host, fmt.Sprintf(show, "1")))
	})

	t.Run("input", func(t *testing.T) {
		cmd := host.Command(t.Context(), "cat")
		cmd.Stdin = strings.NewReader("hello")
		output, err := cmd.Output()
		check(t, err)
		equal(t, "output", string(output), "hello")
	})

	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		t.Run("forwards "+signal.String(), func(t *testing.T) {
			cmd, _ := startScript(t.Context(), t, host, fmt.Sprintf("trap 'exit 42' %d; echo; while :; do sleep 0.1; done", signal))
			check(t, cmd.Process.Signal(signal))
			_ = cmd.Wait()
			equal(t, "exit code", cmd.ProcessState.ExitCode(), 42)
		})
	}

	t.Run("ends with its context", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cmd, _ := startScript(ctx, t, host, "echo; exec sleep 3600")
		cancel()
		_ = cmd.Wait()
		equal(t, "exit code", cmd.ProcessState.ExitCode(), 143)
	})

	t.Run("dies with the helper", func(t *testing.T) {
		cmd, output := startScript(t.Context(), t, host, "echo; exec sleep 3600")
		check(t, cmd.Process.Kill())
		// The pipe closes only when the command is gone too.
		_, err := io.ReadAll(output)
		check(t, err)
		_ = cmd.Wait()
	})

	t.Run("start", func(t *testing.T) {
		start(t, host, "echo", "first")
		eventually(t, host, "grep", "-q", "first", "/var/log/test/started.log")
		pid := start(t, host, "sh", "-c", "echo second >&2; exec sleep 3600")
		eventually(t, host, "grep", "-q", "second", "/var/log/test/started.log")
		equal(t, "log", run(t, host, "cat", "/var/log/test/started.log"), "first\nsecond")
		equal(t, "parent and session", sh(t, host, fmt.Sprintf("cut -d' ' -f4,6 /proc/%d/stat", pid)), fmt.Sprintf("1 %d", pid))
		sh(t, host, fmt.Sprintf("kill %d", pid))
		// A zombie would keep its directory.
		eventually(t, host, "test", "!", "-e", fmt.Sprintf("/proc/%d", pid))

		_, err := host.Start(t.Context(), "", "no-such")
		contains(t, fmt.Sprint(err), "no-such: command not found")
	})
}

// startScript returns once the script has printed a line.
func startScript(ctx context.Context, t *testing.T, host *sandbox.Host, script string) (*exec.Cmd, io.Reader) {
	t.Helper()
	cmd := host.Command(ctx, "sh", "-c", script)
	output, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	_, err = bufio.NewReader(output).ReadString('\n')
	check(t, err)
	return cmd, output
}
