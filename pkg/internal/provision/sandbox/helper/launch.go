package helper

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"keelson.dev/keelson/pkg/internal/platform/process"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/cgroup"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// report is a daemon's one message to its launcher.
type report struct {
	Error   string `json:"error,omitempty"`
	APIPort int    `json:"apiPort,omitempty"`
}

// launch starts a daemon and waits until it is ready. It orphans the daemon, so that the daemon is not a child of the calling program.
func launch() error {
	input, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	var request protocol.Launch
	if err := json.Unmarshal(input, &request); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	// Join before the fork, since a new cgroup namespace is rooted at the cgroup of its parent.
	if err := cgroup.Join(request.Cgroups, 0); err != nil {
		return err
	}
	log, err := os.OpenFile(request.Log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	reports, reporter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()

	// The daemon's name is there for whoever reads the process list.
	cmd, err := self(verbDaemon, strings.TrimSuffix(filepath.Base(request.Log), ".log"))
	if err == nil {
		cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = bytes.NewReader(input), log, log, []*os.File{reporter}
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: newNamespaces(request)}
		err = cmd.Start()
	}
	reporter.Close()
	if err != nil {
		return fmt.Errorf("create namespaces: %w; sandboxes need root with CAP_SYS_ADMIN", err)
	}

	var ready report
	if err := json.NewDecoder(reports).Decode(&ready); err != nil {
		return fmt.Errorf("it ended before it was ready; see %s", request.Log)
	}
	if ready.Error != "" {
		return errors.New(ready.Error)
	}
	id, err := process.Identify(cmd.Process.Pid)
	if err != nil {
		return fmt.Errorf("%w; see %s", err, request.Log)
	}
	return json.NewEncoder(os.Stdout).Encode(protocol.Launched{Process: id, APIPort: ready.APIPort})
}

func newNamespaces(request protocol.Launch) uintptr {
	switch {
	case request.Host != nil:
		return syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID |
			syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC | syscall.CLONE_NEWCGROUP
	case request.Gateway != nil:
		return 0
	}
	return syscall.CLONE_NEWNET
}
