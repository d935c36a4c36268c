package node

import (
	"context"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// revive starts a static pod that has exited for want of etcd or the API server, once that is back. The
// kubelet would wait up to five minutes. A pod that fails with all it needs in place is left to that back-off.
func (s *supervisor) revive() func(context.Context, *pass) error {
	// The kubelet restarts a container at once the first time, and should not be raced for that.
	const kubeletsTurn = 3 * time.Second
	// lastMissed is when each was last seen to be away. Before the supervisor started, it may have been.
	lastMissed := map[string]time.Time{component.Etcd: time.Now(), component.APIServer: time.Now()}
	return func(ctx context.Context, p *pass) error {
		for _, need := range []struct {
			name       string
			check      func(context.Context) error
			dependents []string
		}{
			{component.Etcd, p.clients.roster.Etcd.Check, []string{component.APIServer}},
			{component.APIServer, p.reachOwnAPI, p.podsOnAPIServer()},
		} {
			checking, cancel := context.WithTimeout(ctx, 2*time.Second)
			err := need.check(checking)
			cancel()
			if err != nil {
				for _, name := range []string{need.name, component.APIServer} {
					lastMissed[name] = time.Now()
				}
				return nil
			}
			for _, name := range need.dependents {
				// No back-off lasts longer, and it spares an idle node these looks.
				if time.Since(lastMissed[need.name]) > 10*time.Minute && name != component.KubeVIP {
					continue
				}
				container, _ := p.runtime.SystemContainer(ctx, map[string]string{"component": name}, nil)
				// kube-vip exits whenever it loses an election, which a stall too short to be seen here can cause.
				outvoted := name == component.KubeVIP && container.Ended.Sub(container.Started) > render.VIPLeaseSeconds*time.Second
				if container.Ended.IsZero() || container.Started.After(lastMissed[need.name]) && !outvoted || time.Since(container.Ended) < kubeletsTurn {
					continue
				}
				s.report.logf("%s is back; starting %s without waiting for the kubelet's back-off", need.name, name)
				if err := bounded(func(ctx context.Context) error { return p.runtime.SkipBackOff(ctx, name) })(ctx); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// podsOnAPIServer names the static pods that need the API server.
func (p *pass) podsOnAPIServer() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.Target.StaticPods)), func(name string) bool { return name == component.APIServer })
}
