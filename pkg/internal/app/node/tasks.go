package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/housekeeping"
	"keelson.dev/keelson/pkg/internal/cluster/restartlock"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/disk"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/runner"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

const (
	pollInterval = 5 * time.Second
	// quickInterval is for what a lockout or a recovery waits on.
	quickInterval = 2 * time.Second
	// safetyInterval runs a task that events drive even if none has come.
	safetyInterval = time.Minute
)

// task is background work of a running node. Unlike a step, it goes on across reconcile runs.
type task struct {
	// code, severity and failure make the problem that its error becomes. Without a failure, the error is the problem itself.
	code     health.Code
	severity health.Severity
	failure  string
	// after names the step that it needs, if any.
	after string
	// every is the pause between two rounds. A task that events drive has it only after a round that failed or is pending.
	every    time.Duration
	onEvents bool
	sync     func(context.Context, *run) error
}

// tasks holds what the background tasks remember from one round to the next.
type tasks struct {
	shared  *services
	current func() (*run, health.Phase)
	started time.Time
	// journal is nil unless the supervisor's own output goes there.
	journal *logs.Forwarder

	host     facts.Watcher
	disks    disk.Watcher
	imported images.Keeper
	// dropInsSeen is the state of containerd's usual drop-ins at the last look, and dropInsHandled the last one that was acted on.
	dropInsSeen, dropInsHandled string
	follower                    membership.Follower
	renewal                     membership.Renewal
	upgrades                    upgrade.Agent
	settings                    trial.Fetcher
	reported                    reported
	reviver                     *runner.Reviver
	janitor                     housekeeping.Janitor
	defragmenter                housekeeping.Defragmenter
	schedule                    backup.Schedule
}

func newTasks(shared *services, current func() (*run, health.Phase)) *tasks {
	restart := func(code health.Code, purpose string) restartlock.Request {
		return restartlock.Request{Board: &shared.board, Code: code, Purpose: purpose}
	}
	return &tasks{
		shared: shared, current: current, started: time.Now(), reviver: runner.NewReviver(shared.log),
		follower:     membership.Follower{Restart: restart(health.CodeSettingsWaiting, "follow a change of the cluster's settings")},
		renewal:      membership.Renewal{Restart: restart(health.CodeRenewalWaiting, "renew its certificates")},
		defragmenter: housekeeping.Defragmenter{Restart: restart(health.CodeDefragmentWaiting, "defragment etcd"), Log: shared.log},
	}
}

func (t *tasks) list(isServer bool) []task {
	const warning, polled, onEvents = health.Warning, false, true
	all := []task{
		{health.CodeLogRotation, warning, "cannot rotate logs", stepIdentity, pollInterval, polled, rotateLogs},
		{health.CodeNetwork, health.Error, "cannot keep the node's network in place", stepNetwork, pollInterval, polled, keepNetwork},
		{health.CodeImageArchive, warning, "cannot import", stepArchives, pollInterval, polled, syncArchives},
		{health.CodeImportedImages, warning, "cannot keep the imported images usable", stepArchives, pollInterval, polled, t.keepImported},
		{health.CodeOptionalFile, warning, "", stepFiles, pollInterval, onEvents, writeOptionalFiles},
		{health.CodeDiskFull, warning, "", "", pollInterval, polled, t.watchDisks},
		{health.CodeHostWatch, warning, "cannot look at the host", stepIdentity, pollInterval, polled, t.watchHost},
		{health.CodeUsualPaths, warning, "cannot put the runtime where add-ons look for it", component.Containerd, pollInterval, polled, t.shareRuntime},
		{health.CodeRenewal, warning, "cannot renew certificates", stepFiles, quickInterval, onEvents, t.renew},
		{health.CodeCertificateExpiry, warning, "", stepFiles, pollInterval, onEvents, checkAuthorities},
		{health.CodeUpgrade, warning, "cannot take part in the cluster's upgrade", stepFiles, quickInterval, onEvents, t.takePartInUpgrade},
		{health.CodeDatabaseDamaged, health.Error, "", stepLabels, pollInterval, polled, findDamage},
		{health.CodeNodeSettings, warning, "cannot fetch the node's NodeSettings", stepFiles, quickInterval, onEvents, t.takeNodeSettings},
		{health.CodeNodeReport, warning, "cannot put the node's problems on its Node", stepFiles, pollInterval, polled, t.reportProblems},
	}
	if t.journal != nil {
		all = append(all, task{health.CodeJournal, warning, "cannot pass the components' logs on to the journal", stepIdentity, time.Second, polled, t.forwardLogs})
	}
	const followFailure = "cannot follow the cluster's servers and settings"
	if !isServer {
		return append(all, task{health.CodeClusterWatch, warning, followFailure, stepFiles, pollInterval, polled, t.followCluster},
			task{health.CodeNotConnected, warning, "", stepFiles, quickInterval, polled, holdChannel})
	}
	return append(append(all, publishingTasks()...), []task{
		{health.CodeClusterWatch, warning, followFailure, stepFiles, quickInterval, onEvents, t.followCluster},
		{health.CodeRevival, warning, "cannot restart a static pod", component.Kubelet, quickInterval, polled, t.revive},
		{health.CodeVIPGuard, warning, "cannot take a lost floating address off the host", stepFiles, quickInterval, polled, guardVIP},
		{health.CodeMembership, warning, "cannot tidy the cluster's membership", stepMembership, pollInterval, polled, asEtcdLeader(t.tidy)},
		{health.CodeEpoch, health.Error, "cannot join the restored cluster", stepIdentity, pollInterval, polled, followRestore},
		{health.CodeEtcdReserve, warning, "cannot keep room for etcd", "", time.Second, polled, keepEtcdsRoom()},
		{health.CodeUpgradeHalted, warning, "", stepMembership, pollInterval, onEvents, withQuorum(warnOfHalt)},
		{health.CodeSnapshot, warning, "the latest scheduled snapshot failed", "", pollInterval, polled, t.saveOnSchedule},
		{health.CodeDefragment, warning, "cannot defragment etcd", stepMembership, requestTimeout, polled, withQuorum(t.defragment)},
		{health.CodeSharedSecrets, warning, "sharing secrets among the servers", stepMembership, quickInterval, onEvents, withQuorum(shareSecrets)},
		{health.CodeEncryptionKeys, warning, "cannot change the keys that encrypt Secrets", stepMembership, pollInterval, onEvents, withQuorum(keepKeys)},
	}...)
}

// loops turns the tasks into controllers. It fails for a task that needs a step which the node does not have.
func (t *tasks) loops(first *run) (loops []controller.Loop, err error) {
	for _, one := range t.list(first.in.IsServer()) {
		if one.after != "" && !slices.ContainsFunc(first.graph.Steps(), func(s health.Step) bool { return s.Name == one.after }) {
			return nil, fmt.Errorf("the task %q needs the step %q, which the node does not have", one.code, one.after)
		}
		loop := controller.Loop{Name: string(one.code), Every: one.every, Retry: one.every, Timeout: controller.NoTimeout, Sync: func(ctx context.Context) error {
			return t.round(ctx, one)
		}}
		if one.onEvents {
			loop.Every, loop.Signals = safetyInterval, []*controller.Signal{&t.shared.nodeChanged, &t.shared.storeChanged}
		}
		loops = append(loops, loop)
	}
	return loops, nil
}

// round puts the task's outcome on the board. While the task's step is not done, its last outcome stands.
func (t *tasks) round(ctx context.Context, one task) error {
	r, _ := t.current()
	if one.after != "" && !r.reached(one.after) {
		return controller.ErrPending
	}
	err := one.sync(ctx, r)
	if errors.Is(err, controller.ErrPending) {
		t.shared.board.Clear(one.code)
	} else if ctx.Err() == nil {
		t.shared.board.Note(health.Problem{Code: one.code, Severity: one.severity}, one.failure, err)
	}
	return err
}

func (t *tasks) run(ctx context.Context, loops []controller.Loop) {
	if t.journal != nil {
		defer t.journal.Close()
	}
	controller.Run(ctx, func(string, error) {}, loops...)
}

// asEtcdLeader runs a task on one server at a time: the one whose member leads etcd. It works while the API server is down.
func asEtcdLeader(sync func(context.Context, *run) error) func(context.Context, *run) error {
	return func(ctx context.Context, r *run) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		if _, leads, _ := r.clients.cluster.Etcd.Self(ctx); !leads {
			return nil
		}
		return sync(ctx, r)
	}
}

// withQuorum gives a task the cluster's store, and has it wait while that does not answer. etcd's health check reports that.
func withQuorum(sync func(context.Context, *run, *store.Contents) error) func(context.Context, *run) error {
	return func(ctx context.Context, r *run) error {
		if contents := r.contents(ctx); contents != nil {
			return sync(ctx, r, contents)
		}
		return controller.ErrPending
	}
}
