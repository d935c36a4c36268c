package node

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

const (
	choreInterval = 5 * time.Second
	// For what a lockout or a recovery waits on.
	serverChoreInterval = 2 * time.Second
)

// chore is something that a running node does again and again.
type chore struct {
	// code and failure are those of the problem that its error becomes. Without a failure, an error may be the problem itself.
	code, failure string
	severity      health.Severity
	// after names the step that it needs, if any.
	after string
	every time.Duration
	run   func(context.Context, *pass) error
}

func (s *supervisor) chores() []chore {
	followEvery := choreInterval
	if s.Role == clusterinfo.Server {
		followEvery = serverChoreInterval
	}
	chores := []chore{
		{"log-rotation", "cannot rotate logs", health.Warning, "identity", choreInterval, func(_ context.Context, p *pass) error {
			return supervise.RotateLogs(p.Layout.LogDir, supervise.MaxLogSize)
		}},
		{"network", "cannot keep the node's network in place", health.Error, "network", choreInterval, func(ctx context.Context, p *pass) error {
			return s.network.Ensure(ctx, p.Plan.Network)
		}},
		{"image-archive", "cannot import", health.Warning, "image archives", choreInterval, func(ctx context.Context, _ *pass) error {
			if err := s.archives.Sync(ctx); err != nil {
				return err
			}
			if failures := s.archives.Failures(); len(failures) > 0 {
				return errors.New(strings.Join(failures, "\n"))
			}
			return nil
		}},
		{"imported-images", "cannot keep the imported images usable", health.Warning, "image archives", choreInterval, keepImported()},
		{optionalFiles().Code, "", health.Warning, "files", choreInterval, func(_ context.Context, p *pass) error { return p.writeOptional() }},
		{"disk-full", "", health.Warning, "", choreInterval, watchDisks()},
		{"host-watch", "cannot look at the host", health.Warning, "identity", choreInterval, watchHost(s.hostChanged)},
		{"renewal", "cannot renew certificates", health.Warning, "files", serverChoreInterval, s.renew()},
		{"certificate-expiry", "", health.Warning, "files", time.Minute, watchExpiry},
		{"upgrade", "cannot take part in the cluster's upgrade", health.Warning, "files", serverChoreInterval, s.attend()},
		{"database-damaged", "", health.Error, "labels", choreInterval, findDamage},
		{"cluster-watch", "cannot follow the cluster's servers and settings", health.Warning, "files", followEvery, s.follow()},
	}
	if s.journal != nil {
		chores = append(chores, chore{"journal", "cannot pass the components' logs on to the journal", health.Warning, "identity", time.Second,
			func(ctx context.Context, _ *pass) error { return s.journal.Forward(ctx) }})
	}
	if s.Role != clusterinfo.Server {
		return chores
	}
	for _, kind := range source.Kinds() {
		chores = append(chores, publishing(kind))
	}
	return append(chores,
		chore{"revival", "cannot restart a static pod", health.Warning, component.Kubelet, serverChoreInterval, s.revive()},
		chore{"vip-guard", "cannot take a lost floating address off the host", health.Warning, "files", serverChoreInterval, s.guardVIP},
		chore{"vip-pool", "cannot give addresses to LoadBalancer Services", health.Warning, "stacks", serverChoreInterval, allocate()},
		chore{"membership", "cannot tidy the cluster's membership", health.Warning, membershipStep, choreInterval, asLeader(s.tidy())},
		chore{"epoch", "cannot join the restored cluster", health.Error, "identity", choreInterval, s.followEpoch},
		chore{"etcd-reserve", "cannot keep room for etcd", health.Warning, "", time.Second, keepEtcdsRoom()},
		chore{"upgrade-halted", "", health.Warning, membershipStep, choreInterval, withQuorum(warnOfHalt)},
		chore{"snapshot", "the latest scheduled snapshot failed", health.Warning, "", choreInterval, s.saveOnSchedule()},
		chore{"defragment", "cannot defragment etcd", health.Warning, membershipStep, requestTimeout, withQuorum(s.defragment())},
		chore{"shared-secrets", "sharing secrets among the servers", health.Warning, membershipStep, serverChoreInterval, withQuorum(shareSecrets)},
		chore{"encryption-keys", "cannot change the keys that encrypt Secrets", health.Warning, membershipStep, choreInterval, withQuorum(keepKeys)})
}

func (s *supervisor) repeat(ctx context.Context, c chore) {
	tick := time.NewTicker(c.every)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
		if p, _ := s.current(); c.after == "" || p.reached(c.after) {
			if err := c.run(ctx, p); ctx.Err() == nil {
				s.note(health.Problem{Code: c.code, Severity: c.severity}, c.failure, err)
			}
		}
	}
}

// watchHost signals when the host has lost the node's address or has other DNS servers, as DHCP may cause.
func watchHost(changed chan<- struct{}) func(context.Context, *pass) error {
	type view struct {
		addresses []facts.Address
		resolver  facts.Resolver
	}
	// signalled is the view that was last reported. If it cannot be followed, the main loop tries again.
	var signalled *view
	return func(_ context.Context, p *pass) error {
		network, networkErr := facts.ReadNetwork()
		resolver, resolverErr := facts.ReadResolver("/", p.Config.Spec.ResolvConf)
		if err := errors.Join(networkErr, resolverErr); err != nil {
			return err
		}
		now := &view{network.Addresses, resolver}
		asPlanned := reflect.DeepEqual(resolver, p.facts.Resolver)
		for _, addr := range p.record.Addresses() {
			planned, _ := p.facts.Network.Lookup(addr)
			actual, _ := network.Lookup(addr)
			asPlanned = asPlanned && actual == planned
		}
		switch {
		case asPlanned && (signalled == nil || reflect.DeepEqual(now, signalled)):
			signalled = nil
		case !reflect.DeepEqual(now, signalled):
			signalled = now
			signal(changed)
		}
		return nil
	}
}
