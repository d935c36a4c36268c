package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/ssa"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

const firstHelmRetry, lastHelmRetry = 5 * time.Second, 5 * time.Minute

// job is one run of Helm for a chart. It runs beside the rounds, since hooks may take minutes.
type job struct {
	// goal is the description of the wanted release. It is empty if the release is to be removed.
	goal   string
	cancel context.CancelFunc
	delay  time.Duration
	// stale asks for another run.
	stale bool
	// before is the last job with the same goal. If that job failed, its error is shown until this job ends.
	before error

	done     chan struct{}
	ended    time.Time
	rendered helm.Rendered
	err      error
}

func (j *job) isDone() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// runHelm starts a job if one is due. When a job has succeeded, it gives the release's objects to w.
func (t *term) runHelm(ctx context.Context, w *work) {
	next := &job{delay: firstHelmRetry}
	if w.Release != nil {
		next.goal = w.Release.Description()
	}
	switch last := t.jobs[w.Name]; {
	case last == nil:
	case !last.isDone():
		if w.busy, w.Err = true, last.before; last.goal != next.goal {
			last.cancel()
		}
		return
	case last.goal != next.goal, last.stale:
	case last.err != nil && time.Since(last.ended) >= last.delay:
		next.delay, next.before = min(2*last.delay, lastHelmRetry), last.err
	case last.err != nil:
		w.Err = last.err
		return
	default:
		w.Objects, w.Unused, w.uninstalled = last.rendered.Objects, last.rendered.Unused, w.Release == nil
		if record := t.recordOf(w.Name); w.Release != nil {
			record.Namespaces = []string{w.Release.Namespace}
			w.Err = t.save(ctx, record)
		}
		return
	}

	record := t.recordOf(w.Name)
	if w.Release != nil && !slices.Contains(record.Namespaces, w.Release.Namespace) {
		record.Namespaces = append(record.Namespaces, w.Release.Namespace)
	}
	if w.Err = t.save(ctx, record); w.Err != nil {
		return
	}
	w.busy, w.Err, t.jobs[w.Name] = true, next.before, next
	next.done = make(chan struct{})
	ctx, next.cancel = context.WithCancel(ctx)
	t.helming.Go(func() {
		defer t.watcher.changed.Notify()
		defer close(next.done)
		defer next.cancel()
		next.rendered, next.err = t.Cluster.release(ctx, w.Release, record)
		next.ended = time.Now()
	})
}

// release installs the wanted release, if there is one, and uninstalls the releases of that name in the record's other namespaces.
func (c *Cluster) release(ctx context.Context, want *helm.Release, record Record) (helm.Rendered, error) {
	name, _ := source.ReleaseOf(record.Name)
	want, err := source.Whole(ctx, c.api, record.Name, want)
	if err != nil {
		return helm.Rendered{}, err
	}
	for _, namespace := range record.Namespaces {
		if want != nil && namespace == want.Namespace {
			continue
		} else if has, err := c.helm.Has(ctx, namespace, name); err != nil {
			return helm.Rendered{}, err
		} else if !has {
			continue
		}
		if want != nil {
			if err := c.checkMove(ctx, *want, record); err != nil {
				return helm.Rendered{}, fmt.Errorf("it stays in the namespace %s: %w", namespace, err)
			}
		}
		if err := c.helm.Uninstall(ctx, namespace, name); err != nil {
			return helm.Rendered{}, err
		}
	}
	if want == nil {
		return helm.Rendered{}, nil
	} else if err := c.spareClaimOwners(ctx, *want, record); err != nil {
		return helm.Rendered{}, err
	}
	return c.helm.Ensure(ctx, *want)
}

// checkMove says why a release must not be uninstalled in order to be installed in another namespace.
func (c *Cluster) checkMove(ctx context.Context, want helm.Release, record Record) error {
	if owning, err := c.OwningClaims(ctx, record.Objects); err != nil {
		return err
	} else if len(owning) > 0 {
		return fmt.Errorf("%s cannot move, because %s; name its old namespace again, or take the chart out and run `keelson stack remove %s`", owning[0].Ref, owning[0].Why, record.Name)
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: want.Namespace}}
	_, err := c.api.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	rendered, err := c.helm.Rehearse(ctx, want)
	if err != nil {
		return err
	}
	// Helm's dry run sends no object to the API server. The API server cannot check an object whose namespace does not exist yet.
	for _, t := range c.targets(Unit{Stack: render.Stack{Name: record.Name}, Release: &want}, rendered.Objects) {
		if t.err != nil {
			continue
		}
		// What the old release holds now, such as a node port, will be free when the new release is installed.
		if _, _, _, err := c.manager.Diff(ctx, t.sendable(), ssa.DiffOptions{}); err != nil && !apierrors.IsNotFound(err) && !strings.Contains(err.Error(), "already allocated") {
			return fmt.Errorf("%s: %w", t.ref, err)
		}
	}
	return nil
}

// spareClaimOwners keeps an upgrade from deleting an object that owns a claim. The engine then lists that as orphaned.
func (c *Cluster) spareClaimOwners(ctx context.Context, want helm.Release, record Record) error {
	owning, err := c.OwningClaims(ctx, record.Objects)
	if err != nil || len(owning) == 0 {
		return err
	}
	rendered, err := c.helm.Preview(ctx, want)
	if err != nil {
		return err
	}
	targets := c.targets(Unit{Stack: render.Stack{Name: record.Name}, Release: &want}, rendered.Objects)
	for _, owner := range owning {
		if !slices.ContainsFunc(targets, func(t target) bool { return t.ref == owner.Ref }) {
			if err := c.spare(ctx, owner.Ref); err != nil {
				return err
			}
		}
	}
	return nil
}

// LoadArchives gives the units the archives that the cluster stores in parts. A unit whose archive cannot be read gets the error.
func (c *Cluster) LoadArchives(ctx context.Context, units []Unit) {
	for i, unit := range units {
		if unit.Release != nil {
			units[i].Release, units[i].Err = source.Whole(ctx, c.api, unit.Name, unit.Release)
		}
	}
}
