package node

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cri"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/supervise"
)

// releaseLeases spares the controller manager and the scheduler the fifteen seconds that they would wait for their own
// dead predecessors. Only a cluster's one server can tell that a holder is dead; among several, another takes over.
func (p *pass) releaseLeases(ctx context.Context, progress *supervise.Progress) error {
	if len(p.view.Servers) > 1 {
		return nil
	}
	return progress.Await(ctx, "the leases of an earlier run to be released", bounded(func(ctx context.Context) error {
		return errors.Join(p.releaseLease(ctx, render.ControllerManager), p.releaseLease(ctx, render.Scheduler))
	}))
}

func (p *pass) releaseLease(ctx context.Context, name string) error {
	host, err := os.Hostname()
	if _, planned := p.Target.StaticPods[name]; !planned || err != nil {
		return err
	}
	// The lease first: if a new container takes it meanwhile, the update fails.
	leases := p.clients.api.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil || lease.Spec.HolderIdentity == nil || lease.Spec.RenewTime == nil {
		return err
	}
	container, err := p.runtime.SystemContainer(ctx, map[string]string{"component": name}, nil)
	if err != nil && !errors.Is(err, cri.ErrNoPod) {
		return err
	} else if !abandoned(*lease.Spec.HolderIdentity, lease.Spec.RenewTime.Time, host, container) {
		return nil
	}
	lease.Spec.HolderIdentity = nil
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}

// abandoned is true of a lease that a process on this host has last renewed, and not the one that runs now.
func abandoned(holder string, renewed time.Time, host string, latest cri.Container) bool {
	return strings.HasPrefix(holder, host+"_") && (!latest.Running || renewed.Before(latest.Started))
}
