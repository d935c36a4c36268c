package engine

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// Lease is the name of the Lease in kube-system that the leader holds.
const Lease = "keelson-stacks"

const (
	requestTimeout = 30 * time.Second
	// After this long the engine checks every object again, in case it missed a change.
	resync     = 10 * time.Minute
	firstRetry = 500 * time.Millisecond
	lastRetry  = 30 * time.Second
)

// Engine applies the stacks. Only the server that holds the Lease runs it.
type Engine struct {
	Cluster *Cluster
	Input   render.Input
	// Report is told how each round has gone as a whole. The units' failures are in their records.
	Report func(error)
	Log    *slog.Logger
}

// term holds the engine's state for as long as one server leads.
type term struct {
	Engine
	watcher *watcher
	helming sync.WaitGroup

	// A field that is nil is read again in the next round.
	units   []Unit
	records map[string]Record
	// outcomes hold the objects that need no second look until they change.
	outcomes map[Ref]outcome
	// retired holds the units whose retired objects are gone.
	retired map[string]bool
	jobs    map[string]*job

	sources map[string]source.Source
	// notes holds the records' notes by object, because an object keeps its note when it moves to another unit.
	notes map[Ref]Note
	// applied holds each object as it was last applied. contests counts how often the engine had to put each object back.
	applied  map[Ref]*unstructured.Unstructured
	contests map[Ref]contest
	// left holds when an object was first seen to be missing from its source.
	left map[Ref]time.Time
	// fault names the source that last had a fault, and faultSeen is when the engine last saw that fault.
	fault     string
	faultSeen time.Time
	// orphansSeen is when the orphans were last looked for.
	orphansSeen time.Time
	// resynced is when the engine last began to check every object.
	resynced time.Time
	// due is when the next round must run even if nothing changes. It is zero if no round is due.
	due time.Time
}

func (t *term) wakeAt(moment time.Time) {
	if t.due.IsZero() || moment.Before(t.due) {
		t.due = moment
	}
}

func newTerm(e Engine, w *watcher) *term {
	return &term{
		Engine: e, watcher: w, outcomes: map[Ref]outcome{}, retired: map[string]bool{}, jobs: map[string]*job{},
		applied: map[Ref]*unstructured.Unstructured{}, contests: map[Ref]contest{}, left: map[Ref]time.Time{},
	}
}

// Lead works until ctx ends.
func (e Engine) Lead(ctx context.Context) {
	helm.UseFieldManager(FieldManager)
	t := newTerm(e, newWatcher(ctx, e.Cluster.metadata))
	defer t.watcher.running.Wait()
	defer t.helming.Wait()
	controller.Run(ctx, func(string, error) {}, controller.Loop{
		Name: "stacks", Signals: []*controller.Signal{&t.watcher.changed}, Due: func() time.Time { return t.due },
		Retry: firstRetry, MaxRetry: lastRetry, Timeout: controller.NoTimeout, Sync: t.sync,
	})
}

func (t *term) sync(ctx context.Context) error {
	if time.Since(t.resynced) >= resync {
		if t.units != nil {
			if err := source.SweepParts(ctx, t.Cluster.metadata, t.sources); err != nil {
				t.Log.Warn("cannot delete the unused parts of charts", "error", err)
			}
		}
		t.resynced, t.units, t.records, t.outcomes = time.Now(), nil, nil, map[Ref]outcome{}
		for _, j := range t.jobs {
			j.stale = true
		}
	}
	settled, err := t.round(ctx)
	t.wakeAt(t.resynced.Add(resync))
	if ctx.Err() == nil {
		t.Report(err)
	}
	if err == nil && !settled {
		return controller.ErrPending
	}
	return err
}
