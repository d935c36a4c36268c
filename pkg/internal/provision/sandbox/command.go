package sandbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// Command prepares a command to run in the host's namespaces and cgroups, in its root directory.
//
// The process on the machine is the helper. It exits with the command's code, 128 plus the signal that ended
// it, 127 if it was not found, 126 if it could not be run, or 125 if the host could not be entered. It passes
// on SIGINT, SIGTERM, SIGHUP and SIGQUIT, and the command is killed if the helper is. When ctx ends the
// command gets SIGTERM and, five seconds later, SIGKILL.
//
// The environment is PATH, HOME and TERM; append to Env for more. If the host is off, running the command
// returns ErrOff.
func (h *Host) Command(ctx context.Context, args ...string) *exec.Cmd {
	return h.command(ctx, "", args)
}

// Start leaves a command running on the host, in a session of its own and as a child of init, and returns its
// pid there. Its output is appended to logPath, a path on the host whose directory is made if need be.
func (h *Host) Start(ctx context.Context, logPath string, args ...string) (pid int, err error) {
	if err := ask(ctx, h.command(ctx, cmp.Or(logPath, os.DevNull), args), &pid); err != nil {
		return 0, fmt.Errorf("start a command on %s: %w", h.Name(), err)
	}
	return pid, nil
}

func (h *Host) command(ctx context.Context, log string, args []string) *exec.Cmd {
	request, err := h.enterRequest(log)
	if len(args) == 0 {
		err = errors.New("no command was given")
	}
	cmd := exec.CommandContext(ctx, h.sandbox.path(helperFile), append([]string{protocol.VerbEnter, string(request)}, args...)...)
	cmd.Err = err
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + protocol.Path, "HOME=/root", "TERM=" + cmp.Or(os.Getenv("TERM"), "dumb")}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

func (h *Host) enterRequest(log string) ([]byte, error) {
	st, err := h.sandbox.read()
	if err != nil {
		return nil, err
	}
	if !st.running(h.Name()) {
		return nil, fmt.Errorf("%s %w; bring the sandbox up first", h, ErrOff)
	}
	group, err := h.sandbox.cgroup(h.Name())
	if err != nil {
		return nil, err
	}
	return json.Marshal(protocol.Enter{Init: st.Daemons[h.Name()], Cgroups: group.Leaves(), Log: log})
}
