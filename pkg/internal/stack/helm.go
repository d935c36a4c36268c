package stack

import (
	"context"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/chart"
	"keelson.dev/keelson/pkg/internal/stack/source"
)

const firstHelmRetry, lastHelmRetry = 5 * time.Second, 5 * time.Minute

// job is one run of Helm for a chart. It runs beside the rounds, since hooks may take minutes.
type job struct {
	// goal is the release's description, or empty for its removal.
	goal   string
	cancel context.CancelFunc
	delay  time.Duration
	// stale asks for another run.
	stale bool
	// before is the last job with the same goal, whose result stands meanwhile if it is a failure.
	before error

	done     chan struct{}
	ended    time.Time
	rendered chart.Rendered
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

// runHelm starts a job if one is due, and gives w the objects of one that has succeeded.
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
		w.Objects, w.Unused = last.rendered.Objects, last.rendered.Unused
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
		defer t.watcher.signal()
		defer close(next.done)
		defer next.cancel()
		next.rendered, next.err = t.Cluster.release(ctx, strings.TrimPrefix(w.Name, source.Charts), w.Release, record.Namespaces)
		next.ended = time.Now()
	})
}

// release leaves the cluster with the wanted release of that name, if any, and none in the other namespaces.
func (c *Cluster) release(ctx context.Context, name string, want *chart.Release, namespaces []string) (chart.Rendered, error) {
	for _, namespace := range namespaces {
		if want != nil && namespace == want.Namespace {
			continue
		} else if err := c.helm.Uninstall(ctx, namespace, name); err != nil {
			return chart.Rendered{}, err
		}
	}
	if want == nil {
		return chart.Rendered{}, nil
	}
	return c.helm.Ensure(ctx, *want)
}
