package node

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// pass is one run of the start-up graph. It stays the node's view of itself until the next.
type pass struct {
	*prepared
	*services
	clients *clients
	graph   *supervise.Graph
	started time.Time
	// change is what the pass has on trial.
	change change
	// earlier holds the steps that passes before it have done.
	earlier map[string]bool
	// optionalWritten is set once the files that the node can do without are in place.
	optionalWritten atomic.Bool

	// life ends when the pass is halted. lasting holds what its steps have started for that long.
	life    context.Context
	lasting sync.WaitGroup
	cancel  context.CancelFunc
	// done is closed when the graph has ended, and err is then its result.
	done chan struct{}
	err  error

	// dashboard is set while that is served.
	dashboard atomic.Pointer[health.Dashboard]

	recordMu sync.Mutex
	recorded nodestate.Record
}

// startPass follows the pass before, which may be nil.
func startPass(ctx context.Context, node *prepared, with *services, before *pass, tried change, onStep func(health.Step)) (*pass, error) {
	p := &pass{prepared: node, services: with, recorded: node.record, change: tried, earlier: map[string]bool{}, started: time.Now(), done: make(chan struct{})}
	if before != nil {
		for _, step := range before.graph.Steps() {
			p.earlier[step.Name] = before.earlier[step.Name] || step.State == health.StepDone
		}
	}
	var err error
	if p.graph, err = supervise.NewGraph(p.steps(), onStep); err != nil {
		return nil, err
	}
	if p.clients, err = newClients(node); err != nil {
		return nil, err
	}
	p.life, p.cancel = context.WithCancel(ctx)
	if p.isTried() {
		p.lasting.Go(func() { p.watchChange(p.life) })
	}
	go func() {
		defer close(p.done)
		p.err = p.graph.Run(p.life)
	}()
	return p, nil
}

// halt ends the graph.
func (p *pass) halt() {
	p.cancel()
	<-p.done
	p.lasting.Wait()
}

func (p *pass) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *pass) isDone(step string) bool {
	for _, s := range p.graph.Steps() {
		if s.Name == step {
			return s.State == health.StepDone
		}
	}
	return false
}

// reached is isDone, but it also holds for a step that an earlier pass has done if this one has failed. So one failure does
// not stop all that the node does in the background.
func (p *pass) reached(step string) bool {
	failed := slices.ContainsFunc(p.graph.Steps(), func(s health.Step) bool { return s.State == health.StepFailed })
	return p.isDone(step) || failed && p.earlier[step]
}

// stored is the node's record as it is on disk.
func (p *pass) stored() nodestate.Record {
	p.recordMu.Lock()
	defer p.recordMu.Unlock()
	return p.recorded
}

// updateRecord changes the node's record on disk.
func (p *pass) updateRecord(change func(*nodestate.Record)) error {
	p.recordMu.Lock()
	defer p.recordMu.Unlock()
	change(&p.recorded)
	return p.recorded.Save(p.Layout)
}
