package node

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"sync"

	"keelson.dev/keelson/pkg/internal/health"
)

// status looks at every component now. Nothing in it is remembered from an earlier look.
func (s *server) status(ctx context.Context) health.Status {
	p, phase := s.current()
	components := p.components()
	status := health.Status{
		Phase: phase, Node: p.record.NodeName, Address: p.record.Address.String(), Version: s.Build.Info.Version, PID: os.Getpid(),
		Steps: p.graph.Steps(), Components: make([]health.Component, len(components)),
	}
	var looks sync.WaitGroup
	for i, c := range components {
		looks.Go(func() {
			found, err := c.look(ctx)
			found.Name, found.Healthy = c.name, err == nil
			if err != nil {
				found.Detail = err.Error()
			}
			status.Components[i] = found
		})
	}
	looks.Wait()
	blame(components, status.Components)

	s.mu.Lock()
	defer s.mu.Unlock()
	status.Problems = append(health.Problems{}, p.warnings...)
	for _, code := range slices.Sorted(maps.Keys(s.standing)) {
		status.Problems = append(status.Problems, s.standing[code])
	}
	status.Healthy = phase == health.Running && s.phase == health.Running && len(status.Problems.Only(health.Error)) == 0 &&
		!slices.ContainsFunc(status.Components, func(c health.Component) bool { return !c.Healthy })
	return status
}

// blame replaces the symptoms of each component with the root cause among those that it needs.
func blame(components []component, found []health.Component) {
	for i, c := range components {
		for _, other := range found[:i] {
			if !found[i].Healthy && !other.Healthy && slices.Contains(c.needs, other.Name) {
				found[i].Cause, found[i].Detail = cmp.Or(other.Cause, other.Name), ""
				break
			}
		}
	}
}
