// Package netpol enforces NetworkPolicy for the pods of one node. It owns the nftables table
// "inet keelson-policy" and touches no other, and it only reads from the API.
//
// A watcher keeps a small copy of the cluster, compile turns that into a ruleset, and a writer puts the
// ruleset in the kernel. Pods on one bridge are filtered only while br_netfilter passes both address
// families to the forward hook, which is the caller's to arrange.
package netpol

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/client-go/kubernetes"
)

// Table is the name of the nftables table, in the inet family.
const Table = "keelson-policy"

const (
	// checkEvery is how often the table is looked at, and a failed write tried again.
	checkEvery = 2 * time.Second
	// restAfterPass lets a burst of changes gather into one transaction.
	restAfterPass = 100 * time.Millisecond
)

// Options is what Run needs.
type Options struct {
	// Client lists and watches pods, namespaces and network policies.
	Client kubernetes.Interface
	// Node is this node's name.
	Node string
	// Subnets are this node's pod subnets.
	Subnets []netip.Prefix
	// Report is called after each attempt to write or check the rules, with nil if they are enforced.
	Report func(error)
	Logf   func(format string, args ...any)
}

// Guard stops new forwarded traffic to and from podCIDRs until Run has read the policies, so that pods
// that start after a reboot are not open meanwhile. It leaves an existing table alone, and needs no API.
func Guard(ctx context.Context, podCIDRs []netip.Prefix) error {
	if exists, err := tableExists(); exists || err != nil {
		return err
	}
	return new(writer).create(ctx, ruleset{mode: guarding, subnets: podCIDRs})
}

// Run enforces the cluster's policies until ctx ends. It then returns nil, and leaves the rules in place.
func Run(ctx context.Context, o Options) error {
	if o.Client == nil || o.Node == "" || len(o.Subnets) == 0 {
		return errors.New("enforce network policy: a client, the node's name and its pod subnets are all needed")
	}
	if o.Report == nil {
		o.Report = func(error) {}
	}
	if o.Logf == nil {
		o.Logf = func(string, ...any) {}
	}
	watch, err := newWatcher(o.Client)
	if err != nil {
		return fmt.Errorf("watch network policies: %w", err)
	}
	defer watch.wait()
	watch.start(ctx)

	e := enforcer{Options: o, watch: watch, table: writer{logf: o.Logf}}
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-watch.changed:
			// While the first lists arrive there is nothing to write, and nothing wrong to report.
			if e.stale = true; watch.ready(ctx) != nil {
				continue
			}
		case <-tick.C:
		}
		if err := e.pass(ctx); ctx.Err() == nil {
			o.Report(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(restAfterPass):
		}
	}
}

// enforcer is what Run keeps from one pass to the next.
type enforcer struct {
	Options
	watch *watcher
	table writer
	// want is nil until the cluster has been read, and stale once the cluster has changed since.
	want  *ruleset
	stale bool
}

func (e *enforcer) pass(ctx context.Context) error {
	var unread error
	if e.stale || e.want == nil {
		var now cluster
		if now, unread = e.watch.snapshot(ctx); unread == nil {
			e.want, e.stale = new(compile(now, e.Node, e.Subnets)), false
		}
	}
	if e.want == nil {
		// The table of an earlier run, or the guard, may be removed while the API is away.
		return errors.Join(unread, Guard(ctx, e.Subnets))
	}
	return errors.Join(unread, e.table.ensure(ctx, *e.want))
}
