package vipguard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Pod is the state of the server's kube-vip.
type Pod int

// The states.
const (
	Unknown  Pod = iota // the runtime does not answer
	Stopped             // it has ended, or never started
	Outdated            // it runs with the settings of an earlier plan
	Current
)

// Witness answers a Guard's questions about kube-vip and the cluster. It is asked only while the host has an address or an old claim
// to check.
type Witness interface {
	Pod(context.Context) Pod
	// Holder names the server that holds a Lease, if any does.
	Holder(ctx context.Context, lease string) (string, error)
	// ServiceAddresses lists the addresses that kube-vip may be announcing for Services. The value is true if the pool has since
	// refused the address.
	ServiceAddresses(context.Context) (refused map[netip.Addr]bool, err error)
	// Restart ends kube-vip, and the kubelet starts it again.
	Restart(context.Context) error
}

// Guard keeps a server from answering for addresses that it has lost. kube-vip removes its addresses only when it exits cleanly, and a
// new kube-vip does not look for leftover Service addresses.
type Guard struct {
	// Path is the path of the claims file. Node is the name under which this server holds a Lease.
	Path, Node string
	Log        *slog.Logger

	mu      sync.Mutex
	plan    render.VIP
	planned claims
	// strangers are addresses in kube-vip's form that belong to no Service. evicted are the addresses for which kube-vip has been
	// restarted. An evicted address that comes back belongs to another program.
	strangers, evicted []address
	// unconfirmed holds, by Lease, the time since which this server could not be confirmed as the holder.
	unconfirmed map[string]time.Time
}

// Expect records the addresses that kube-vip may put on the host from now on. Call it before writing the pod's manifest.
func (g *Guard) Expect(plan render.VIP) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.plan, g.planned = plan, claimsOf(plan)
	if len(g.planned) == 0 {
		return nil
	}
	recorded, _ := readClaims(g.Path) // a damaged file must not stop a boot, and is replaced
	return g.planned.with(recorded).write(g.Path)
}

// Look removes the addresses that the server has no right to.
func (g *Guard) Look(ctx context.Context, witness Witness) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	recorded, err := readClaims(g.Path)
	if err != nil || len(recorded)+len(g.planned) == 0 {
		return err
	}
	// Read the addresses before asking the witness, so that an address that is won in between is not judged by an old answer.
	all, err := hostAddresses()
	if err != nil {
		return err
	}
	errs := []error{g.evict(ctx, witness, all)}
	kept := g.planned.with(recorded)
	held := slices.DeleteFunc(all, func(a address) bool { return kept.lease(a) == "" })

	pod := Unknown
	if len(held) > 0 || len(kept) > len(g.planned) {
		pod = witness.Pod(ctx)
	}
	for a, why := range g.judge(ctx, witness, pod, kept, held, time.Now()) {
		g.Log.Info(fmt.Sprintf("taking %s off %s: %s", a.addr, a.link, why))
		errs = append(errs, a.remove())
	}
	// Drop the claims of earlier plans once no kube-vip can act on them any more.
	if errors.Join(errs...) == nil && (pod == Current || pod == Stopped && len(g.planned) == 0) {
		kept = g.planned
	}
	if !slices.Equal(kept, recorded) {
		errs = append(errs, kept.write(g.Path))
	}
	return errors.Join(errs...)
}

// evict removes the addresses outside the pool that kube-vip still announces for Services, as happens after the pool has shrunk. It
// restarts kube-vip, because kube-vip does not stop announcing a Service that it is told to ignore until it restarts.
func (g *Guard) evict(ctx context.Context, witness Witness, all []address) error {
	g.strangers = slices.DeleteFunc(g.strangers, func(a address) bool { return !slices.Contains(all, a) })
	ask := sync.OnceValues(func() (map[netip.Addr]bool, error) { return witness.ServiceAddresses(ctx) })
	restart := sync.OnceValue(func() error { return witness.Restart(ctx) })
	for _, a := range all {
		if len(g.plan.Pool) == 0 || !a.marked || a.link != g.plan.Link || g.planned.lease(a) != "" || slices.Contains(slices.Concat(g.strangers, g.evicted), a) {
			continue
		}
		ofServices, err := ask()
		switch refused, known := ofServices[a.addr]; {
		case err != nil:
			return nil //nolint:nilerr // the API server's failure shows as its own
		case !known:
			g.strangers = append(g.strangers, a)
		case refused:
			g.Log.Info(fmt.Sprintf("restarting kube-vip, to take %s off %s: it is not in vip.pool", a.addr, a.link))
			if err := restart(); err != nil {
				return err
			} else if err := a.remove(); err != nil {
				return err
			}
			g.evicted = append(g.evicted, a)
		}
	}
	return nil
}

// judge returns the addresses that must go, each with the reason.
func (g *Guard) judge(ctx context.Context, witness Witness, pod Pod, kept claims, held []address, now time.Time) map[address]string {
	before := g.unconfirmed
	g.unconfirmed = map[string]time.Time{}
	whyLost := func(lease string) string {
		holder, err := witness.Holder(ctx, lease)
		if err == nil && holder != g.Node && holder != "" {
			return holder + " holds it now"
		} else if err == nil && holder == g.Node {
			return ""
		}
		since, was := before[lease]
		if !was {
			since = now
		}
		g.unconfirmed[lease] = since
		if now.Sub(since) >= render.VIPLeaseSeconds*time.Second {
			return "this server's lease on it has run out"
		}
		return ""
	}

	doomed, lost := map[address]string{}, map[string]string{}
	for _, a := range held {
		lease := kept.lease(a)
		switch {
		case pod == Stopped:
			doomed[a] = "kube-vip is not running"
		case pod == Current && g.planned.lease(a) == "":
			doomed[a] = "it no longer floats there"
		default:
			if _, asked := lost[lease]; !asked {
				lost[lease] = whyLost(lease)
			}
			if lost[lease] != "" {
				doomed[a] = lost[lease]
			}
		}
	}
	return doomed
}
