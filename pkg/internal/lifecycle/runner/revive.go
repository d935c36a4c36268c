package runner

import (
	"context"
	"log/slog"
	"time"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// kubeletFirst leaves the first restart to the kubelet, which makes that one at once.
	kubeletFirst = 3 * time.Second
	// longestBackOff is twice the kubelet's. After it, an idle node is spared the looks at its containers.
	longestBackOff = 10 * time.Minute
)

// Reviver starts a static pod that has exited for want of etcd or the API server, as soon as that is back. The kubelet would wait
// up to five minutes. A pod that fails while all it needs is in place is left to that back-off.
type Reviver struct {
	log *slog.Logger
	// lastDown is when etcd and the API server were each last seen to be down.
	lastDown map[string]time.Time
}

// NewReviver assumes that both were down until now.
func NewReviver(log *slog.Logger) *Reviver {
	return &Reviver{log, map[string]time.Time{component.Etcd: time.Now(), component.APIServer: time.Now()}}
}

// Sync looks once.
func (v *Reviver) Sync(ctx context.Context, r *Runner) error {
	for _, need := range []struct {
		name       string
		check      func(context.Context) error
		dependents []string
	}{
		{component.Etcd, r.Probe.Etcd, []string{component.APIServer}},
		{component.APIServer, r.ReachOwnAPI, r.podsOnAPIServer()},
	} {
		if retry.Within(2*time.Second, need.check)(ctx) != nil {
			v.lastDown[need.name], v.lastDown[component.APIServer] = time.Now(), time.Now()
			return nil
		}
		for _, name := range need.dependents {
			if time.Since(v.lastDown[need.name]) > longestBackOff && name != component.KubeVIP {
				continue
			}
			container, _ := r.Runtime.SystemContainer(ctx, map[string]string{"component": name}, nil)
			if !worthReviving(name, container, v.lastDown[need.name], time.Now()) {
				continue
			}
			v.log.Info(need.name + " is back; starting " + name + " without waiting for the kubelet's back-off")
			if err := retry.Within(30*time.Second, func(ctx context.Context) error { return r.Runtime.SkipBackOff(ctx, name) })(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// worthReviving is true of a container that has ended, and had started before what it needs was last down.
func worthReviving(name string, container cri.Container, lastDown, now time.Time) bool {
	// kube-vip exits whenever it loses an election, which a stall too short to be seen here can cause.
	outvoted := name == component.KubeVIP && container.Ended.Sub(container.Started) > render.VIPLeaseSeconds*time.Second
	return !container.Ended.IsZero() && (!container.Started.After(lastDown) || outvoted) && now.Sub(container.Ended) >= kubeletFirst
}
