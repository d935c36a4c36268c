package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netns"
)

// Sandbox is an isolated sandbox, driven through `keelson sandbox`.
type Sandbox struct {
	Hosts []*SandboxHost

	keelson, dir string
}

// SandboxHost is one host of a Sandbox.
type SandboxHost struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Root    string `json:"root"`
	PID     int    `json:"pid"`

	sandbox *Sandbox
}

// NewSandbox boots blank hosts that have the file keelson. The caller calls Remove, even after an error.
func (b *Build) NewSandbox(keelson string, flags ...string) (*Sandbox, error) {
	dir, err := os.MkdirTemp(b.Scratch, "sandbox-")
	s := &Sandbox{keelson: keelson, dir: dir}
	if err != nil {
		return s, err
	}
	return s, s.Up(flags...)
}

func (s *Sandbox) command(ctx context.Context, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, s.keelson, append([]string{"sandbox"}, args...)...)
	command.Env = []string{"KEELSON_SANDBOX_DIR=" + s.dir}
	return command
}

// Output runs a command and returns its standard output. Its error holds its standard error.
func Output(command *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), nil
}

func (s *Sandbox) run(args ...string) (string, error) {
	return Output(s.command(context.Background(), args...))
}

// Up boots the hosts that are off.
func (s *Sandbox) Up(flags ...string) error {
	if _, err := s.run(slices.Concat([]string{"up", "--isolated", "--no-server"}, flags)...); err != nil {
		return err
	}
	return s.refresh()
}

// Start boots the hosts that are off, and has `sandbox up` start nodes on them.
func (s *Sandbox) Start(flags ...string) error {
	_, err := s.run(slices.Concat([]string{"up", "--isolated"}, flags)...)
	return errors.Join(err, s.refresh())
}

func (s *Sandbox) refresh() error {
	out, err := s.run("list", "-o", "json")
	if err != nil {
		return err
	}
	var list []struct{ Hosts []SandboxHost }
	if err := json.Unmarshal([]byte(out), &list); err != nil || len(list) != 1 {
		return fmt.Errorf("unexpected list of sandboxes: %s", out)
	}
	for i, host := range list[0].Hosts {
		if i == len(s.Hosts) {
			s.Hosts = append(s.Hosts, new(SandboxHost))
		}
		host.sandbox = s
		*s.Hosts[i] = host
	}
	return nil
}

// Remove deletes the sandbox.
func (s *Sandbox) Remove() error {
	_, err := s.run("down", "--yes")
	return err
}

// Do runs `keelson sandbox` with a verb that acts on one host, such as "cut".
func (h *SandboxHost) Do(verb string) error {
	_, err := h.sandbox.run(verb, "--host", h.Name)
	return err
}

// Command prepares a command that runs on the host.
func (h *SandboxHost) Command(ctx context.Context, args ...string) *exec.Cmd {
	return h.sandbox.command(ctx, slices.Concat([]string{"exec", "--host", h.Name, "--"}, args)...)
}

// Start leaves a command running, and returns its process id on the host.
func (h *SandboxHost) Start(log string, args ...string) (int, error) {
	out, err := h.sandbox.run(slices.Concat([]string{"exec", "--host", h.Name, "--detach", log, "--"}, args)...)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(out))
}

// Path is that of one of the host's files, as the machine sees it.
func (h *SandboxHost) Path(path string) string { return filepath.Join(h.Root, path) }

// Put writes a file on the host.
func (h *SandboxHost) Put(path string, content []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(h.Path(path)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(h.Path(path), content, mode)
}

// Dial opens a connection from inside the host, to an address that is no name.
func (h *SandboxHost) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.InNetwork(func() (err error) { conn, err = new(net.Dialer).DialContext(ctx, network, address); return err })
	return conn, err
}

// InNetwork calls open in the host's network namespace. Sockets that it opens stay there.
func (h *SandboxHost) InNetwork(open func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	theirs, err := netns.GetFromPid(h.PID)
	if err != nil {
		return err
	}
	defer theirs.Close()
	if err := netns.Set(theirs); err != nil {
		return err
	}
	err = open()
	if backErr := netns.Set(home); backErr != nil {
		return errors.Join(err, backErr) // the thread stays locked, and ends with its goroutine
	}
	runtime.UnlockOSThread()
	return err
}
