package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/network/lbpool"
	"keelson.dev/keelson/pkg/internal/network/vipguard"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// A server's part in the floating addresses. Nothing here is an error, because the node works without them.

// checkVIP warns of what stands in kube-vip's way, and reports whether this server must do without it.
func (s *Survey) checkVIP() (blocked bool) {
	const thenReload = ", and run `keelson reload`"
	config, in := s.spec.VIP, s.choices()
	switch {
	case !s.isServer() || s.outside:
		return false
	case !render.WantsVIP(s.spec):
		if config.Interface != "" {
			s.warn("vip-interface", "set vip.address or vip.pool, or remove vip.interface", "vip.interface is set, and there is no floating address to put on it")
		}
		return false
	case !in.ClusterHasVIP():
		s.warn("vip-disabled", "take kube-vip out of disable; or unset vip, and name an address that something else announces in tlsSANs",
			"vip is set, and the stack kube-vip is disabled or not in this build, so Keelson announces no floating address")
		return false
	case s.view.Unconfirmed:
		return true // the former cluster may still announce them; the warning restored-copy says so
	}
	if config.Interface != "" {
		if link, err := net.InterfaceByName(config.Interface); err != nil {
			s.warn("vip-interface", "name a link that `ip link` lists, or remove vip.interface"+thenReload,
				fmt.Sprintf("vip.interface is %s, and this host has no such link, so its kube-vip cannot start", config.Interface))
		} else if link.Flags&net.FlagUp == 0 {
			s.warn("vip-interface", "bring it up"+thenReload, fmt.Sprintf("vip.interface is %s, which is down, so this server's kube-vip cannot start", config.Interface))
		}
	}
	for _, file := range render.KubeVIPFiles(s.Layout) {
		if apply.IsUsers(file) {
			blocked = true
			s.warn("vip-file-taken", "move it away"+thenReload+"; or, to keep your own kube-vip, unset vip and name its address in tlsSANs",
				file.Path+" is not Keelson's, so it is left alone and this server does not run the bundled kube-vip")
		}
	}
	own, _ := vipguard.HostsOwn(config.Address, config.Pool) // the guard reports a failure to read them
	for _, addr := range own {
		message := fmt.Sprintf("vip.pool has %s, which this host has for another reason, and a Service may be given it", addr)
		if virtual, _ := netip.ParseAddr(config.Address); addr == virtual {
			// kube-vip would begin by deleting it.
			blocked, message = true, fmt.Sprintf("vip.address is %s, which this host has for another reason, so this server does not run kube-vip", addr)
		}
		s.warn("vip-address-taken", "take it off the host, or give vip addresses that no host has"+thenReload, message)
	}
	return blocked
}

// vipProblems says why a planned kube-vip is not running.
func (p *pass) vipProblems(ctx context.Context) health.Problems {
	if _, planned := p.Target.StaticPods[component.KubeVIP]; !planned || !p.isDone("static pods") {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := p.lookAtStaticPod(ctx, component.KubeVIP, func(context.Context) error { return nil })
	if err == nil || p.runtime.Check(ctx) != nil { // which shows as containerd's failure
		return nil
	}
	const consequence = "this server cannot hold a floating address: "
	if image := p.input.KubeVIPImage(); !p.archives.Store.Has(ctx, image) {
		return health.Problems{{
			Code: "vip-image", Severity: health.Warning, Message: consequence + "it does not have the image " + image + ", and has not been able to pull it yet",
			Fix: "run `keelson image import` with an archive of it on every server, or set vip.image to one that they can pull",
		}}
	}
	return health.Problems{{
		Code: "vip-not-running", Severity: health.Warning, Message: consequence + "kube-vip: " + err.Error(),
		Fix: "see `keelson logs kube-vip`; it needs this server's API server and its link " + p.Plan.VIP.Link + ", and is restarted by itself",
	}}
}

func (s *supervisor) guardVIP(ctx context.Context, p *pass) error {
	return s.guard.Look(ctx, witness{p})
}

// allocate serves LoadBalancer Services. Without a pool it asks nobody anything.
func allocate() func(context.Context, *pass) error {
	var allocator lbpool.Allocator
	run := asLeader(func(ctx context.Context, p *pass) error {
		return allocator.Sync(ctx, p.clients.api, p.spec.VIP.Address, p.spec.VIP.Pool)
	})
	return func(ctx context.Context, p *pass) error {
		if len(p.spec.VIP.Pool) == 0 || !p.input.ClusterHasVIP() || p.view.Unconfirmed {
			return nil
		}
		return run(ctx, p)
	}
}

// witness answers the guard from the runtime and the server's own API server.
type witness struct{ *pass }

const witnessTimeout = 2 * time.Second

func (w witness) Pod(ctx context.Context) vipguard.Pod {
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	container, err := w.runtime.SystemContainer(ctx, map[string]string{"component": component.KubeVIP}, nil)
	planned, isPlanned := w.Target.StaticPods[component.KubeVIP]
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
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	lease, err := w.clients.api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
	if err != nil || lease.Spec.HolderIdentity == nil {
		return "", err
	}
	return *lease.Spec.HolderIdentity, nil
}

func (w witness) Restart(ctx context.Context) error {
	const graceSeconds = 5
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return w.runtime.StopStatic(ctx, component.KubeVIP, graceSeconds)
}

func (w witness) ServiceAddresses(ctx context.Context) (map[netip.Addr]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	return lbpool.InUse(ctx, w.clients.api)
}
