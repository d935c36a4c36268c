// Package helper is the helper program of package sandbox: the work that needs a process of its own. It
// changes the namespaces, signals and files of the process it runs in, so only that program's main may call it.
package helper

import (
	"errors"
	"math"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// The second stages, which only the helper itself starts.
const (
	verbDaemon = "daemon"
	verbInside = "inside"
)

// Exit codes, as env, chroot and the shells have them.
const (
	codeFailed    = 125
	codeCannotRun = 126
	codeNotFound  = 127
	codeSignal    = 128
)

// Run does what the arguments ask and returns the exit code, with the reason if there is one to print.
func Run(args []string) (int, error) {
	// Descriptors that the caller leaked, such as a lock, must not live on in a host. Needs Linux 5.11.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	unix.Umask(0o022)
	var err error
	switch {
	case len(args) == 1 && args[0] == protocol.VerbLaunch:
		err = launch()
	case len(args) == 2 && args[0] == verbDaemon:
		err = daemon()
	case len(args) > 2 && args[0] == protocol.VerbEnter:
		return enter(args[1], args[2:])
	case len(args) > 2 && args[0] == verbInside:
		return inside(args[1], args[2:])
	default:
		err = errors.New(`this program is run by "keelson sandbox"; use that`)
	}
	if err != nil {
		return codeFailed, err
	}
	return 0, nil
}

// self prepares another run of this program.
func self(args ...string) (*exec.Cmd, error) {
	path, err := os.Executable()
	return exec.Command(path, args...), err
}

// inherited returns the nth of the parent's ExtraFiles.
func inherited(n int, name string) *os.File {
	unix.CloseOnExec(3 + n)
	return os.NewFile(uintptr(3+n), name)
}
