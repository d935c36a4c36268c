// Package fleet reconciles hosts with a description over SSH, by running the node's own commands on them. It stores nothing on
// the user's computer. Every run starts from what the hosts report, so the next run finishes an interrupted one. The package
// builds for any operating system.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// Options holds the flags of all commands. A field is zero if the command has no flag for it.
type Options struct {
	// Limit names the only hosts to work on.
	Limit                        []string
	AcceptNewHostKeys            bool
	DryRun, Force, NoWait, Purge bool
	// Commit lets an apply take the second step of a minor upgrade, which cannot be undone.
	Commit                       bool
	RestoreFrom, RecoveryKeyFile string
	// FormerName is the name under which the hosts know a fleet that is being renamed.
	FormerName string
	// Timeout bounds each wait for a node, and each hook.
	Timeout time.Duration
	// Passphrase prompts for the passphrase of an SSH key. It is nil if nobody can be asked.
	Passphrase func(ctx context.Context, prompt string) (string, error)
	// Self is the path of a keelson binary for this computer's architecture, or empty.
	Self string
}

// Fleet holds the state of one run of one command.
type Fleet struct {
	Options
	spec   *spec.File
	events *event.Stream
	dialer dialer
	hosts  []*host

	// phase names the current phase, and worked says whether that phase has run a task.
	phase           string
	worked, changed atomic.Bool
	// failures names each task that has failed.
	failures struct {
		sync.Mutex
		names []string
	}

	// readOnly is set for a command that changes nothing.
	readOnly bool

	lockID  string
	sources sourceFiles
	// members is the cluster's list of nodes, once it has been read.
	members []member
}

// ErrReported is returned for a failure that the events have already described.
var ErrReported = errors.New("a task has failed")

// New prepares a run. Call only one command on the result.
func New(file *spec.File, options Options, events *event.Stream) (*Fleet, error) {
	f := &Fleet{Options: options, spec: file, events: events, dialer: sshDialer{&remote.Dialer{AcceptNew: options.AcceptNewHostKeys, Passphrase: options.Passphrase}}}
	unmatched := slices.Clone(options.Limit)
	for _, described := range file.Hosts {
		names := func(name string) bool { return name == described.Label() || name == described.SSH.Address }
		h := &host{Host: described, label: described.Label(), installed: map[string]bool{}, selected: len(options.Limit) == 0 || slices.ContainsFunc(options.Limit, names)}
		if slices.ContainsFunc(f.hosts, func(other *host) bool { return other.label == h.label }) {
			h.label += fmt.Sprintf(":%d", h.SSH.Port)
		}
		f.hosts, unmatched = append(f.hosts, h), slices.DeleteFunc(unmatched, names)
	}
	if len(unmatched) > 0 {
		return nil, fmt.Errorf("no host has the name or address %q; there are: %s", unmatched[0], strings.Join(f.Labels(), ", "))
	}
	return f, nil
}

// Labels returns the names by which events refer to the hosts.
func (f *Fleet) Labels() []string { return labels(f.hosts) }

func labels(hosts []*host) (names []string) {
	for _, h := range hosts {
		names = append(names, h.label)
	}
	return names
}

// where returns the hosts that are connected, and meet all conditions.
func (f *Fleet) where(conditions ...func(*host) bool) []*host {
	return slices.DeleteFunc(slices.Clone(f.hosts), func(h *host) bool {
		return h.conn == nil || slices.ContainsFunc(conditions, func(holds func(*host) bool) bool { return !holds(h) })
	})
}

// silentHosts returns the hosts that are not connected.
func (f *Fleet) silentHosts() []*host {
	return slices.DeleteFunc(slices.Clone(f.hosts), func(h *host) bool { return h.conn != nil })
}

type phase struct {
	name string
	run  func(context.Context) error
}

// run runs phases until one fails, and then unlocks and disconnects. If all succeed, done gives the result's message.
func (f *Fleet) run(ctx context.Context, done func() string, phases ...phase) (err error) {
	began := time.Now()
	for _, p := range phases {
		if err = errors.Join(f.runPhase(ctx, p), ctx.Err()); err != nil {
			break
		}
	}
	result := event.Event{Type: event.Result, State: event.Failed, Phase: f.phase, Changed: f.changed.Load()}
	switch {
	case ctx.Err() != nil:
		result.Message = "Interrupted. The next run goes on from here."
	case err != nil:
		result.Message = "Failed: " + strings.Join(f.failures.names, "; ") + "."
	default:
		result.State, result.Phase, result.Message = event.OK, "", done()
	}
	if cordoned := slices.DeleteFunc(slices.Clone(f.hosts), not(isCordoned)); err != nil && len(cordoned) > 0 {
		result.Message += " Still cordoned: " + strings.Join(labels(cordoned), ", ") + "."
	}
	if f.lockID != "" {
		_ = f.runPhase(ctx, phase{"unlock", f.unlock}) // neither can fail
	}
	_ = f.runPhase(ctx, phase{"disconnect", f.disconnect})
	result.Seconds = time.Since(began).Seconds()
	if f.events.Emit(result); err != nil {
		return ErrReported
	}
	return nil
}

func (f *Fleet) runPhase(ctx context.Context, p phase) error {
	began := time.Now()
	f.phase = p.name
	f.worked.Store(false)
	f.events.Emit(event.Event{Type: event.Phase, State: event.Start, Phase: p.name})
	err, state := p.run(ctx), event.OK
	if err != nil {
		state = event.Failed
	} else if !f.worked.Load() {
		state = event.Skipped
	}
	f.events.Emit(event.Event{Type: event.Phase, State: state, Phase: p.name, Seconds: time.Since(began).Seconds()})
	return err
}

// each works on hosts in parallel. A failure on one host does not stop the others.
func (f *Fleet) each(hosts []*host, work func(*host) error) error {
	return together(hosts, f.spec.Concurrency, work)
}

func together(hosts []*host, limit int, work func(*host) error) error {
	var all sync.WaitGroup
	errs, slots := make([]error, len(hosts)), make(chan struct{}, max(limit, 1))
	for i, h := range hosts {
		slots <- struct{}{}
		all.Go(func() { errs[i] = work(h); <-slots })
	}
	all.Wait()
	return errors.Join(errs...)
}

// inBatches works on size hosts at a time. It stops after a batch in which a host has failed.
func inBatches(hosts []*host, size int, work func(*host) error) error {
	for batch := range slices.Chunk(hosts, size) {
		if err := together(batch, size, work); err != nil {
			return err
		}
	}
	return nil
}

// firstAlone is like inBatches, but the work must succeed on the first host before any other host gets it.
func firstAlone(hosts []*host, size int, work func(*host) error) error {
	first := min(1, len(hosts))
	return steps(func() error { return inBatches(hosts[:first], 1, work) }, func() error { return inBatches(hosts[first:], size, work) })
}

// steps runs tasks in order, and stops at the first error.
func steps(tasks ...func() error) error {
	for _, task := range tasks {
		if err := task(); err != nil {
			return err
		}
	}
	return nil
}
