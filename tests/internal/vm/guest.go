// Package vm runs the Debian guest that scripts/vm-image.sh builds under QEMU,
// for tests that need systemd, cgroup v2, loadable modules or a power cut.
//
// The guest is named "guest" and has one interface, eth0, at 10.0.2.15/24, with
// no default route and no name server. It cannot reach the host or anything
// beyond; the only way in is SSH, from a port of 127.0.0.1.
//
// The package reads the image directory. It writes to the work directory and to
// one temporary directory for SSH's control socket.
package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// Files in the work directory.
const (
	overlayFile  = "overlay.qcow2"
	transferFile = "transfer.img"
	consoleFile  = "console.log"
)

// Guest is a virtual machine whose disk outlasts its boots. Boot, Kill, AwaitOff and
// Close must not overlap one another; the other methods may be called at any time.
type Guest struct {
	// KernelArgs are added to the kernel's command line at each boot.
	KernelArgs string
	// SSHPort is the port of 127.0.0.1 that leads to its sshd since the last boot.
	SSHPort int

	imageDir  string
	workDir   string
	socketDir string
	emulated  bool

	qemu       *child // nil while the guest is off
	connection *child // the SSH control master

	transfer sync.Mutex // guards the contents of transferFile
}

// New makes a guest, still off, with a fresh overlay of imageDir's disk in workDir.
func New(imageDir, workDir string) (*Guest, error) {
	imageDir, err := filepath.Abs(imageDir)
	if err != nil {
		return nil, err
	}
	if workDir, err = filepath.Abs(workDir); err != nil {
		return nil, err
	}
	for _, name := range []string{"vmlinuz", "initrd", "disk.img", "id_ed25519", "known_hosts"} {
		if _, err := os.Stat(filepath.Join(imageDir, name)); err != nil {
			return nil, fmt.Errorf("guest image: %w; build it with scripts/vm-image.sh %s", err, imageDir)
		}
	}
	for _, tool := range [][2]string{{qemuProgram, "qemu-system-x86"}, {"qemu-img", "qemu-utils"}, {"ssh", "openssh-client"}} {
		if _, err := exec.LookPath(tool[0]); err != nil {
			return nil, fmt.Errorf("%w; install the package %s", err, tool[1])
		}
	}

	g := &Guest{imageDir: imageDir, workDir: workDir}
	if err := g.createFiles(); err != nil {
		return nil, fmt.Errorf("prepare a guest in %s: %w", workDir, err)
	}
	// A socket's path is limited to 108 bytes, which a work directory named
	// after a test soon exceeds.
	if g.socketDir, err = os.MkdirTemp("", "vm-ssh-"); err != nil {
		return nil, err
	}
	g.emulated = !kvmUsable()
	return g, nil
}

func (g *Guest) createFiles() error {
	if err := os.MkdirAll(g.workDir, 0o700); err != nil {
		return err
	}
	// qemu-img goes first because it refuses an overlay that a guest is using.
	for _, args := range [][]string{
		{"create", "-f", "qcow2", "-F", "raw", "-b", g.image("disk.img"), g.work(overlayFile)},
		{"create", "-f", "raw", g.work(transferFile), fmt.Sprint(transferSize)},
	} {
		if out, err := exec.Command("qemu-img", args...).CombinedOutput(); err != nil {
			return fmt.Errorf("qemu-img: %w: %s", err, out)
		}
	}
	return os.WriteFile(g.work(consoleFile), nil, 0o600)
}

// Boot starts the guest and returns when SSH answers; other units may still be
// starting. The context bounds the wait, not the guest's life. After an error
// the guest is off.
func (g *Guest) Boot(ctx context.Context) error {
	if g.qemu != nil && g.qemu.running() {
		return errors.New("boot the guest: it is already running")
	}
	// A guest that powered itself off may have left its connection behind.
	if err := g.Kill(); err != nil {
		return err
	}
	if err := g.boot(ctx); err != nil {
		err = errors.Join(err, g.Kill())
		return fmt.Errorf("boot the guest: %w\nend of the serial console:\n%s", err, lastLines(g.Console(), 40))
	}
	return nil
}

func (g *Guest) boot(ctx context.Context) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	g.SSHPort = port
	if g.qemu, err = startChild(qemuProgram, g.qemuArgs(port)...); err != nil {
		return err
	}
	var last error
	for {
		err := g.connect(ctx, port)
		if err == nil {
			return nil
		}
		// An attempt that was cut short says less than the one before it.
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-g.qemu.done:
			return g.qemu.failure()
		case <-ctx.Done():
			return fmt.Errorf("wait for SSH: %w; last attempt: %w", ctx.Err(), last)
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// Kill cuts the power: what the guest has not written to its disk is lost, and
// running commands fail. It does nothing to a guest that is off.
func (g *Guest) Kill() error {
	// QEMU goes first, so that the guest gets no warning.
	err := errors.Join(g.qemu.kill(), g.connection.kill())
	g.qemu, g.connection = nil, nil
	return err
}

// AwaitOff returns when the guest has powered itself off. A reboot ends it too.
func (g *Guest) AwaitOff(ctx context.Context) error {
	select {
	case <-g.qemu.done:
		return g.Kill()
	case <-ctx.Done():
		return fmt.Errorf("wait for the guest to power off: %w\nend of the serial console:\n%s", ctx.Err(), lastLines(g.Console(), 40))
	}
}

// Close kills the guest for good. Its disk and console log stay in the work
// directory, as evidence.
func (g *Guest) Close() error {
	return errors.Join(g.Kill(), os.RemoveAll(g.socketDir), os.RemoveAll(g.work(transferFile)))
}

// Emulated reports whether the guest runs without KVM, and so many times slower
// than the host.
func (g *Guest) Emulated() bool { return g.emulated }

// Console returns the serial output of all boots so far.
func (g *Guest) Console() string {
	log, err := os.ReadFile(g.work(consoleFile))
	if err != nil {
		return fmt.Sprintf("(no console log: %v)", err)
	}
	return strings.ReplaceAll(string(log), "\r", "")
}

func (g *Guest) image(name string) string { return filepath.Join(g.imageDir, name) }
func (g *Guest) work(name string) string  { return filepath.Join(g.workDir, name) }

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
