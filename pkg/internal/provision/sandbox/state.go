package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/process"
)

// format is the version of the state file, of the directory around it and of the helper's protocol.
const format = 1

// config is the part of the state that never changes.
type config struct {
	ID         string `json:"id"` // tells apart sandboxes of one name, in other stores or at other times
	Hosts      int    `json:"hosts"`
	Isolated   bool   `json:"isolated"`
	Minimal    bool   `json:"minimal"`
	APIPort    int    `json:"apiPort"`
	Executable bool   `json:"executable"`
}

// state is read afresh by every call, as other processes act on the same sandbox.
type state struct {
	Format      int                   `json:"format"`
	Config      config                `json:"config"`
	Complete    bool                  `json:"complete"`
	APIPort     int                   `json:"apiPort,omitempty"` // the one last bound
	Daemons     map[string]process.ID `json:"daemons"`           // by host name, switchName or gatewayName
	Partitioned map[string]bool       `json:"partitioned"`
}

func (st *state) running(daemon string) bool {
	id, known := st.Daemons[daemon]
	if !known {
		return false
	}
	now, err := process.Identify(id.PID)
	return err == nil && now == id
}

func readState(dir string) (*state, error) {
	path := filepath.Join(dir, stateFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var st state
	// Decoding goes on past a field of the wrong type, so a later format is still recognised as one.
	err = json.Unmarshal(data, &st)
	switch {
	case st.Format != 0 && st.Format != format:
		return nil, fmt.Errorf("%s has format %d, not %d; use the Keelson release that made it", path, st.Format, format)
	case err != nil || st.Format == 0 || st.Config.ID == "":
		return nil, fmt.Errorf("%s is damaged; restart the machine to end the sandbox, then delete its directory", path)
	}
	if st.Daemons == nil {
		st.Daemons = map[string]process.ID{}
	}
	if st.Partitioned == nil {
		st.Partitioned = map[string]bool{}
	}
	return &st, nil
}

func (st *state) write(dir string) error {
	data, err := json.MarshalIndent(st, "", "  ")
	if err != nil {
		return err
	}
	draft, err := os.OpenFile(filepath.Join(dir, stateDraft), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(append(data, '\n'))
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), filepath.Join(dir, stateFile))
}

// read returns the current state, or ErrNotFound once the sandbox has been removed.
func (s *Sandbox) read() (*state, error) {
	st, err := readState(s.dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && st.Config.ID != s.config.ID {
		return nil, fmt.Errorf("sandbox %q %w", s.name, ErrNotFound)
	}
	return st, err
}

// locked runs one change at a time, across goroutines and processes.
func (s *Sandbox) locked(ctx context.Context, change func(*state) error) error {
	held, err := lock(ctx, s.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("sandbox %q %w", s.name, ErrNotFound)
	} else if err != nil {
		return err
	}
	defer held.Close()
	st, err := s.read()
	if err != nil {
		return err
	}
	return change(st)
}

// lock holds a directory until the file is closed.
func lock(ctx context.Context, dir string) (*os.File, error) {
	for {
		file, err := os.Open(dir)
		if err != nil {
			return nil, needsRoot(err)
		}
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil && stillAt(file, dir) {
			return file, nil
		}
		file.Close()
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("lock %s: %w", dir, err)
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for another command to finish with %s: %w", dir, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// stillAt is false if the previous holder of the lock removed the directory.
func stillAt(file *os.File, path string) bool {
	opened, err1 := file.Stat()
	named, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(opened, named)
}
