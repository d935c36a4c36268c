// Package sandbox makes throwaway Linux hosts out of namespaces, on which a real node runs.
//
// It needs root and no program of the machine. It owns a state directory, a tree of cgroups and the
// processes in them; links, routes, mounts and sysctls are changed only inside namespaces of its own.
// Whatever needs a process to itself is done by the helper program, a copy of which each sandbox keeps.
//
// A host keeps accidents in, not attackers: its root user is the machine's.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/lan"
)

// DefaultDir is where sandboxes are kept unless the user says otherwise.
const DefaultDir = "/var/lib/keelson-sandbox"

// MaxHosts is the most hosts that one sandbox can have.
const MaxHosts = lan.MaxHosts

var (
	// ErrExists means that the store already has a sandbox of that name.
	ErrExists = errors.New("already exists")
	// ErrNotFound means that there is no such sandbox or host.
	ErrNotFound = errors.New("not found")
	// ErrOff means that the host is not running.
	ErrOff = errors.New("is off")
)

// Store is a directory of sandboxes. It must be on a file system that can be the upper layer of an overlay.
type Store struct {
	Dir string
}

// Options are fixed when a sandbox is created.
type Options struct {
	// Hosts is how many there are, from 1 to MaxHosts.
	Hosts int
	// Isolated leaves out the gateway: hosts reach only each other.
	Isolated bool
	// Minimal gives hosts an empty root with nft, mount, umount and keelson, not a view of the machine's.
	Minimal bool
	// APIPort is the port of 127.0.0.1 that leads to host1:6443; 0 is any free one. Unused when isolated.
	APIPort int
	// Helper is the helper program.
	Helper io.Reader
	// Executable is the file that hosts have as /usr/local/bin/keelson. If empty, they have none.
	Executable string
}

func (o Options) validate() error {
	switch {
	case o.Hosts < 1 || o.Hosts > MaxHosts:
		return fmt.Errorf("cannot make %d hosts; choose from 1 to %d", o.Hosts, MaxHosts)
	case o.APIPort < 0 || o.APIPort > 65535:
		return fmt.Errorf("%d is not a port; choose from 1 to 65535, or 0 for any free one", o.APIPort)
	case o.Helper == nil:
		return errors.New("no helper program was given")
	}
	return nil
}

func validateName(name string) error {
	if !regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`).MatchString(name) {
		return fmt.Errorf("%q is not a sandbox name; use up to 63 lower-case letters, digits and inner hyphens", name)
	}
	return nil
}

// Create records a new sandbox. Nothing runs before Up.
func (s Store) Create(name string, options Options) (*Sandbox, error) {
	if err := errors.Join(validateName(name), options.validate()); err != nil {
		return nil, err
	}
	if s.Dir == "" {
		return nil, errors.New("no directory for sandboxes was given")
	}
	if err := os.MkdirAll(filepath.Join(s.Dir, name), 0o700); err != nil {
		return nil, fmt.Errorf("create sandbox %q: %w", name, needsRoot(err))
	}
	dir, err := s.resolve(name)
	if err != nil {
		return nil, err
	}
	held, err := lock(context.Background(), dir)
	if err != nil {
		return nil, err
	}
	defer held.Close()
	if err := checkVacant(name, dir); err != nil {
		return nil, err
	}
	st := &state{Format: format, Config: config{
		ID:    strings.ToLower(rand.Text()[:8]),
		Hosts: options.Hosts, Isolated: options.Isolated, Minimal: options.Minimal, APIPort: options.APIPort,
		Executable: options.Executable != "",
	}}
	sandbox := &Sandbox{name: name, dir: dir, config: st.Config}
	if err := sandbox.fill(st, options); err != nil {
		return nil, fmt.Errorf("create sandbox %q: %w", name, errors.Join(err, removeState(dir)))
	}
	return sandbox, nil
}

// checkVacant refuses a directory with anything else in it, because Remove would delete that too.
func checkVacant(name, dir string) error {
	if _, err := os.Lstat(filepath.Join(dir, stateFile)); err == nil {
		return fmt.Errorf("sandbox %q %w", name, ErrExists)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Name() != stateDraft {
			return fmt.Errorf("%s holds files and is not a sandbox; move it or choose another name", dir)
		}
	}
	return nil
}

// Open returns a sandbox, which may be off or half made.
func (s Store) Open(name string) (*Sandbox, error) {
	if err := validateName(name); err != nil {
		return nil, err
	}
	var st *state
	dir, err := s.resolve(name)
	if err == nil {
		st, err = readState(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("sandbox %q %w in %s", name, ErrNotFound, s.Dir)
	} else if err != nil {
		return nil, fmt.Errorf("open sandbox %q: %w", name, needsRoot(err))
	}
	return &Sandbox{name: name, dir: dir, config: st.Config}, nil
}

// List returns the sandboxes by name. If some cannot be read, it returns the rest along with the error.
func (s Store) List() ([]*Sandbox, error) {
	entries, err := os.ReadDir(s.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list sandboxes: %w", needsRoot(err))
	}
	var all []*Sandbox
	var errs []error
	for _, entry := range entries {
		if !entry.IsDir() || validateName(entry.Name()) != nil {
			continue
		}
		if sandbox, err := s.Open(entry.Name()); err == nil {
			all = append(all, sandbox)
		} else if !errors.Is(err, ErrNotFound) {
			errs = append(errs, err)
		}
	}
	return all, errors.Join(errs...)
}

// resolve returns a sandbox's directory as the mount table would spell it.
func (s Store) resolve(name string) (string, error) {
	dir, err := filepath.Abs(filepath.Join(s.Dir, name))
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func needsRoot(err error) error {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return fmt.Errorf("%w; sandboxes need root", err)
	}
	return err
}
