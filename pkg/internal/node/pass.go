package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/supervise"
)

// pass is one run of the start-up graph. It stays the node's view of itself until the next.
type pass struct {
	*prepared
	*services
	clients *clients
	graph   *supervise.Graph
	started time.Time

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
	recorded state.Record
}

func startPass(ctx context.Context, node *prepared, with *services, onStep func(health.Step)) (*pass, error) {
	p := &pass{prepared: node, services: with, recorded: node.record, started: time.Now(), done: make(chan struct{})}
	var err error
	if p.graph, err = supervise.NewGraph(p.steps(), onStep); err != nil {
		return nil, err
	}
	if p.clients, err = newClients(node); err != nil {
		return nil, err
	}
	p.life, p.cancel = context.WithCancel(ctx)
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

// stored is the node's record as it is on disk.
func (p *pass) stored() state.Record {
	p.recordMu.Lock()
	defer p.recordMu.Unlock()
	return p.recorded
}

// updateRecord changes the node's record on disk.
func (p *pass) updateRecord(change func(*state.Record)) error {
	p.recordMu.Lock()
	defer p.recordMu.Unlock()
	change(&p.recorded)
	return p.recorded.Save(p.Layout)
}
