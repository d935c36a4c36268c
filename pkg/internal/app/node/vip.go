package node

import (
	"context"
	"errors"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/network/lbpool"
	"keelson.dev/keelson/pkg/internal/network/vipguard"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// A server's part in the floating addresses. Nothing here is an error, because the node works without them.

// vipProblems says why a planned kube-vip is not running.
func vipProblems(ctx context.Context, r *run) health.Problems {
	if _, planned := r.desired.Target.StaticPods[component.KubeVIP]; !planned || !r.isDone(stepStaticPods) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := r.runner.LookAtStaticPod(ctx, component.KubeVIP, func(context.Context) error { return nil })
	if err == nil || r.shared.runtime.Check(ctx) != nil { // which shows as containerd's failure
		return nil
	}
	const consequence = "this server cannot hold a floating address: "
	if image := r.desired.Plan.PodImage(component.KubeVIP); !r.shared.archives.Store.Has(ctx, image) {
		return health.Problems{{
			Code: health.CodeVIPImage, Severity: health.Warning, Message: consequence + "it does not have the image " + image + ", and has not been able to pull it yet",
			Fix: "run `keelson image import` with an archive of it on every server, or set vip.image to one that they can pull",
		}}
	}
	return health.Problems{{
		Code: health.CodeVIPNotRunning, Severity: health.Warning, Message: consequence + "kube-vip: " + err.Error(),
		Fix: "see `keelson logs kube-vip`; it needs this server's API server and its link " + r.desired.Plan.VIP.Link + ", and is restarted by itself",
	}}
}

func guardVIP(ctx context.Context, r *run) error {
	return r.shared.guard.Look(ctx, witness{r})
}

// allocate serves LoadBalancer Services until ctx ends. Without a pool it returns at once.
func allocate(ctx context.Context, r *run) {
	vip := r.in.Spec.VIP
	if len(vip.Pool) == 0 || !r.desired.Input.ClusterHasVIP() || r.in.View.Unconfirmed {
		return
	}
	controller.Run(ctx, func(_ string, err error) {
		r.shared.board.Note(health.Problem{Code: health.CodeVIPPool, Severity: health.Warning}, "cannot give addresses to LoadBalancer Services", err)
	}, lbpool.Allocator(r.clients.api, vip.Address, vip.Pool))
}

// witness answers the guard from the runtime and the server's own API server.
type witness struct{ r *run }

func (w witness) Pod(ctx context.Context) vipguard.Pod {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	container, err := w.r.shared.runtime.SystemContainer(ctx, map[string]string{"component": component.KubeVIP}, nil)
	planned, isPlanned := w.r.desired.Target.StaticPods[component.KubeVIP]
	switch {
	case err != nil && !errors.Is(err, cri.ErrNoPod):
		return vipguard.Unknown
	case !container.Running:
		return vipguard.Stopped
	case isPlanned && container.PodAnnotations[render.RevisionAnnotation] == planned.Revision:
		return vipguard.Current
	}
	return vipguard.Outdated
}

func (w witness) Holder(ctx context.Context, name string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	lease, err := w.r.clients.api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil || lease.Spec.HolderIdentity == nil {
		return "", err
	}
	return *lease.Spec.HolderIdentity, nil
}

func (w witness) Restart(ctx context.Context) error {
	const graceSeconds = 5
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return w.r.shared.runtime.StopStatic(ctx, component.KubeVIP, graceSeconds)
}

func (w witness) ServiceAddresses(ctx context.Context) (map[netip.Addr]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, glanceTimeout)
	defer cancel()
	return lbpool.InUse(ctx, w.r.clients.api)
}
