package sandbox

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/process"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/cgroup"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/guard"
	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// cgroup names the sandbox's group, or that of one of its daemons.
func (s *Sandbox) cgroup(daemon ...string) (cgroup.Group, error) {
	return cgroup.At(append([]string{"keelson-sandbox-" + s.name + "-" + s.config.ID}, daemon...)...)
}

// launch starts a daemon in a fresh cgroup, by which it is found even if it is never recorded.
func (s *Sandbox) launch(ctx context.Context, st *state, daemon string, request protocol.Launch) (protocol.Launched, error) {
	var launched protocol.Launched
	if err := s.stop(ctx, st, daemon); err != nil {
		return launched, err
	}
	group, err := s.cgroup(daemon)
	if err != nil {
		return launched, err
	}
	if err := group.Create(); err != nil {
		return launched, err
	}
	request.Log = s.path(daemon + ".log")
	request.Cgroups = slices.Sorted(maps.Values(group.Dirs()))
	if request.Host != nil {
		if err := s.guard(group); err != nil {
			return launched, err
		}
		request.Host.Cgroups = group.Dirs()
	}
	input, err := json.Marshal(request)
	if err != nil {
		return launched, err
	}
	cmd := exec.CommandContext(ctx, s.path(helperFile), protocol.VerbLaunch)
	cmd.Stdin, cmd.Dir, cmd.Env = bytes.NewReader(input), "/", []string{}
	if err := ask(ctx, cmd, &launched); err != nil || request.Host == nil {
		return launched, err
	}
	return launched, group.Delegate(launched.Process.PID)
}

// guard comes before a host's first process.
func (s *Sandbox) guard(host cgroup.Group) error {
	whole, err := s.cgroup()
	if err != nil {
		return err
	} else if err := guard.Limit(whole); err != nil {
		return fmt.Errorf("limit the sandbox's memory and processes: %w", err)
	} else if err := guard.ProtectSysctls(host); err != nil {
		return fmt.Errorf("protect the machine's sysctls: %w", err)
	}
	return nil
}

// ask runs the helper and decodes its answer. What the helper complains of becomes the error.
func ask(ctx context.Context, cmd *exec.Cmd, answer any) error {
	output, err := cmd.Output()
	var exit *exec.ExitError
	switch {
	case err == nil:
		return json.Unmarshal(output, answer)
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.As(err, &exit) && len(exit.Stderr) > 0:
		return errors.New(strings.TrimPrefix(strings.TrimSpace(string(exit.Stderr)), helperFile+": "))
	case errors.Is(err, ErrOff):
		return err
	}
	return fmt.Errorf("run the helper: %w", err)
}

// stop kills daemons with all that they started, and forgets them.
func (s *Sandbox) stop(ctx context.Context, st *state, daemons ...string) error {
	// The death of a pid namespace's init takes all the rest at once, where a sweep would go one by one.
	for _, daemon := range daemons {
		if err := cgroup.Kill(st.Daemons[daemon]); err != nil {
			return fmt.Errorf("kill %s: %w", daemon, err)
		}
	}
	for _, daemon := range daemons {
		if err := awaitExit(ctx, st.Daemons[daemon]); err != nil {
			return fmt.Errorf("wait for %s to end: %w", daemon, err)
		}
		group, err := s.cgroup(daemon)
		if err != nil {
			return err
		}
		if err := group.Destroy(ctx); err != nil {
			return err
		}
		delete(st.Daemons, daemon)
	}
	return nil
}

// awaitExit gives up quietly after a while. An init cannot finish while a process of its host is frozen, or
// is a zombie whose parent outside is suspended; the emptying of its cgroup settles both.
func awaitExit(ctx context.Context, id process.ID) error {
	handle, err := id.Open()
	if errors.Is(err, process.ErrGone) {
		return nil
	} else if err != nil {
		return err
	}
	defer handle.Close()
	patient, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := handle.Wait(patient); patient.Err() == nil {
		return err
	}
	return ctx.Err()
}
