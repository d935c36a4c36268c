// Package systemd owns Keelson's systemd units and the file that holds their role. It talks to systemd over D-Bus.
package systemd

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"

	"keelson.dev/keelson/pkg/internal/host/facts"
)

// Unit runs the supervisor.
const Unit = "keelson.service"

const shutdownUnit = "keelson-shutdown.service"

// Systemd is a connection to the host's systemd.
type Systemd struct {
	conn *dbus.Conn
}

// With connects to systemd and calls do. It does nothing on a host without systemd.
func With(ctx context.Context, do func(Systemd) error) error {
	if !facts.RunsSystemd() {
		return nil
	}
	// Use systemd's private socket, which also works before the system bus has started and after it has stopped.
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	return do(Systemd{conn})
}

func (s Systemd) status(ctx context.Context, unit string) (dbus.UnitStatus, error) {
	found, err := s.conn.ListUnitsByNamesContext(ctx, []string{unit})
	if err != nil {
		return dbus.UnitStatus{}, fmt.Errorf("ask systemd about %s: %w", unit, err)
	} else if len(found) != 1 {
		return dbus.UnitStatus{}, fmt.Errorf("systemd says nothing about %s", unit)
	}
	return found[0], nil
}

// Stop stops a unit, and returns when it has stopped.
func (s Systemd) Stop(ctx context.Context, unit string) error {
	if status, err := s.status(ctx, unit); err != nil || status.JobId == 0 && slices.Contains([]string{"inactive", "failed"}, status.ActiveState) {
		return err
	}
	done := make(chan string, 1)
	if _, err := s.conn.StopUnitContext(ctx, unit, "replace", done); err != nil {
		return fmt.Errorf("stop %s: %w", unit, err)
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("stop %s: %s; see `systemctl status %[1]s`", unit, result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for %s to stop: %w", unit, ctx.Err())
	}
}

// Ending reports whether Unit or the host is being stopped. It is false in a restart, and after a failure.
func (s Systemd) Ending(ctx context.Context) (bool, error) {
	if state, err := s.conn.SystemStateContext(ctx); err == nil && state.Value.Value() == "stopping" {
		return true, nil
	}
	status, err := s.status(ctx, Unit)
	return status.JobType == "stop", err
}

// StopTimeout returns the shortest stop time-out of the units, or 0 if there is no limit.
func (s Systemd) StopTimeout(ctx context.Context) (least time.Duration) {
	for _, unit := range units() {
		if property, err := s.conn.GetServicePropertyContext(ctx, unit, "TimeoutStopUSec"); err == nil {
			if micros, _ := property.Value.Value().(uint64); micros > 0 && micros < math.MaxInt64/1000 {
				limit := time.Duration(micros) * time.Microsecond
				least = min(cmp.Or(least, limit), limit)
			}
		}
	}
	return least
}
