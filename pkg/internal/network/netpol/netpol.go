// Package netpol filters the traffic of one node's pods: it keeps outsiders out of the pod network, limits each pod to its own
// addresses, and enforces NetworkPolicy. It owns the nftables tables "inet keelson-policy" and "bridge keelson", and touches no other
// table. It only reads from the API.
//
// A watcher keeps a small copy of the cluster, compile turns that copy into a ruleset, and a writer puts the ruleset into the kernel.
// Traffic between pods on one bridge is filtered only while br_netfilter passes both address families to the forward hook. The caller
// must arrange that.
package netpol

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	"k8s.io/client-go/kubernetes"
)

// Table is the name of the nftables table in the inet family.
const Table = "keelson-policy"

const (
	// checkEvery is how often the tables are checked, and a failed write is retried.
	checkEvery = 2 * time.Second
	// pauseAfterSync lets a burst of changes gather into one transaction.
	pauseAfterSync = 100 * time.Millisecond
)

// Options is what Run needs.
type Options struct {
	// Client lists and watches pods, namespaces and network policies.
	Client kubernetes.Interface
	// Node is this node's name.
	Node string
	// Nodes delivers the cluster's nodes, once they are known and whenever they change.
	Nodes     <-chan Nodes
	Perimeter Perimeter
	// Policy is set if NetworkPolicy is to be enforced.
	Policy bool
	// CNICacheDir is where the runtime keeps the results of the CNI plugins.
	CNICacheDir string
	// Report is called after each attempt to write or check the rules, with nil if they are enforced and current.
	Report func(error)
	Log    *slog.Logger
}

// Nodes is what the rules need to know of the cluster's nodes.
type Nodes struct {
	// Subnets are this node's pod subnets.
	Subnets []netip.Prefix
	// Addresses are the addresses of all nodes.
	Addresses []netip.Addr
}

// Guard closes the perimeter, even to other nodes, until Run has read the cluster. With policy set, it also blocks pods' new forwarded
// connections, so that pods that start after a reboot are not unprotected meanwhile. It leaves an existing table alone, and needs no
// API.
func Guard(ctx context.Context, perimeter Perimeter, policy bool) error {
	rules := ruleset{perimeter: perimeter}
	if policy {
		rules.mode, rules.subnets = guarding, perimeter.Pods
	}
	return new(writer).create(ctx, rules)
}

// Run keeps the rules current until ctx ends. It then returns nil, and leaves the rules in place.
func Run(ctx context.Context, o Options) error {
	watch, err := newWatcher(o.Client)
	if err != nil {
		return fmt.Errorf("watch network policies: %w", err)
	}
	defer watch.wait()
	runtime, err := followRuntime(o.CNICacheDir)
	if err != nil {
		return err
	}
	defer runtime.watcher.Close()

	e := enforcer{Options: o, watch: watch, runtime: runtime, table: writer{log: o.Log}, ties: writer{log: o.Log}}
	tick := time.NewTicker(checkEvery)
	defer tick.Stop()
	for ; ctx.Err() == nil; e.awaitWork(ctx, tick.C) {
		// Tie the links first, so that no pod's traffic is allowed before the pod is limited to its own addresses.
		tied := e.tieLinks(ctx)
		if err := errors.Join(tied, e.enforce(ctx)); ctx.Err() == nil {
			o.Report(cmp.Or(err, watch.current(time.Now())))
		}
		e.rest(ctx)
	}
	return nil
}

// enforcer holds the state that Run keeps from one reconcile run to the next.
type enforcer struct {
	Options
	watch       *watcher
	runtime     *runtimeLinks
	table, ties writer

	// nodes is nil until they have been delivered.
	nodes *Nodes
	links []podLink
	// want is nil until the cluster has been read.
	want *ruleset
	// linksChanged is set while links is older than the runtime's records. changed is set while want is older than the cluster or the
	// links.
	linksChanged, changed bool
	// linksRead is set if the last reading of the links succeeded.
	linksRead bool
}

// awaitWork returns when there is something to write, or when it is time to check the tables.
func (e *enforcer) awaitWork(ctx context.Context, tick <-chan time.Time) {
	for !e.linksChanged {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			return
		case event := <-e.runtime.watcher.Events:
			e.linksChanged = concernsPods(event)
			continue
		case err := <-e.runtime.watcher.Errors:
			e.Log.Info("reading all of the runtime's records again", "error", err)
			e.linksChanged = true
		case nodes := <-e.Nodes:
			// Start the watch only now. A refused informer waits for seconds, and the watch gets its rights together with the right to
			// list Nodes.
			if e.nodes = &nodes; e.Policy {
				e.watch.start(ctx)
			}
		case <-e.watch.changed:
		}
		// While the first lists arrive there is nothing to write, and nothing wrong to report.
		if e.changed = true; !e.Policy || e.watch.ready(ctx) == nil {
			return
		}
	}
}

// rest pauses and collects the runtime's events, which would otherwise each cause a reconcile run.
func (e *enforcer) rest(ctx context.Context) {
	e.linksChanged = false
	for over := time.After(pauseAfterSync); ; {
		select {
		case <-ctx.Done():
			return
		case <-over:
			return
		case event := <-e.runtime.watcher.Events:
			e.linksChanged = e.linksChanged || concernsPods(event)
		}
	}
}

func (e *enforcer) tieLinks(ctx context.Context) error {
	if e.linksChanged || !e.linksRead || !e.runtime.watching() {
		links, err := e.runtime.read()
		if e.linksRead = err == nil; err != nil {
			return fmt.Errorf("read the pods' addresses from the runtime: %w", err)
		}
		e.links, e.changed = links, true
	}
	return e.ties.ensure(ctx, ties(e.links))
}

func (e *enforcer) enforce(ctx context.Context) error {
	unread := errors.New("the cluster's nodes have not been read yet")
	if e.nodes != nil {
		unread = e.recompile(ctx)
	}
	if e.want == nil {
		// Keep the guard in place: the table from an earlier run or from Guard may be removed while the API is down.
		return errors.Join(unread, Guard(ctx, e.Perimeter, e.Policy))
	}
	e.want.perimeter, e.want.nodes = e.Perimeter, e.nodes.Addresses
	return errors.Join(unread, e.table.ensure(ctx, *e.want))
}

func (e *enforcer) recompile(ctx context.Context) (err error) {
	if !e.changed {
		return nil
	}
	var now cluster
	if e.Policy {
		if now, err = e.watch.snapshot(ctx); err != nil {
			return err
		}
	}
	now.links = e.links
	e.want, e.changed = new(compile(now, e.Node, e.nodes.Subnets)), false
	return nil
}
