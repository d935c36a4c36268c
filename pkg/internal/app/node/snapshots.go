package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime/debug"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// How a server keeps its snapshots, and etcd's file small.

// Backups returns the node as the maker and user of snapshots. With no build installed, self stands for it.
func Backups(l layout.Layout, record nodestate.Record, self version.Info, logf func(format string, args ...any)) backup.Server {
	server := backup.Server{Tools: backup.Tools{Executable: payload.Self}, Layout: l, Record: record, Runs: self, Logf: logf}
	if base := launcher.Base(l); base.Etcd != "" && base.Build != self.Build {
		server.Executable, server.Runs = launcher.Path(l, base.Build), base
	}
	return server
}

func (p *prepared) saveUpkeep() error {
	upkeep := nodestate.Upkeep{Snapshots: p.spec.Snapshots, Upgrades: p.spec.Upgrades, MaxGracePeriod: p.spec.MaxGracePeriod}
	if !p.isServer() {
		return upkeep.Save(p.Layout)
	}
	for _, file := range p.input.Profile().ConfigFiles {
		upkeep.ConfigFiles = append(upkeep.ConfigFiles, file.Name)
	}
	key, err := p.input.Secrets.RecoveryKey()
	if err != nil {
		return err
	}
	return errors.Join(upkeep.Save(p.Layout), nodestate.SaveRecoveryKey(p.Layout, key))
}

// KeepTheKey is what a new server tells its user.
func KeepTheKey(l layout.Layout) string {
	return "Keep a copy of " + l.RecoveryKey + " away from the servers: no snapshot can be restored without it."
}

// saveOnSchedule needs nothing but etcd. It also makes up, once, for what was missed while the server was off.
func (s *supervisor) saveOnSchedule() func(context.Context, *pass) error {
	// A start gets the host to itself for that long.
	const firstRetry, lastRetry, longestStart = 15 * time.Second, 5 * time.Minute, 30 * time.Second
	var (
		started, againAfter = time.Now(), firstRetry
		last, retry         time.Time
		outcome             error
	)
	return func(ctx context.Context, p *pass) error {
		shelf, now := backup.NewShelf(p.Layout, p.spec.Snapshots), time.Now()
		if shelf.Schedule == config.ScheduleOff {
			return nil
		}
		schedule, err := config.ParseSchedule(shelf.Schedule)
		if err != nil {
			return err
		}
		if last.IsZero() {
			last = cmp.Or(shelf.Latest(p.record.NodeName, backup.Scheduled), installedAt(p.Layout))
		}
		if last.After(now) {
			last = now
		}
		if _, phase := s.current(); phase == health.Starting && now.Sub(started) < longestStart || now.Before(schedule.Next(last.Local())) && (outcome == nil || now.Before(retry)) {
			return outcome
		} else if !p.stored().Created || p.children.State(component.Etcd).PID == 0 {
			return outcome
		}
		ctx, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		defer debug.FreeOSMemory()
		saved, err := shelf.Add(ctx, Backups(p.Layout, p.stored(), s.Build.Info, p.logf), backup.Scheduled)
		for _, entry := range saved {
			p.logf("saved the snapshot %s", entry.Location)
		}
		// Trying again for the bucket's sake alone would push the directory's older snapshots out.
		if last, retry, outcome = now, now.Add(againAfter), err; len(saved) > 0 {
			retry, againAfter = schedule.Next(now), firstRetry
		} else {
			againAfter = min(2*againAfter, lastRetry)
		}
		return outcome
	}
}

func installedAt(l layout.Layout) time.Time {
	if info, err := os.Stat(l.NodeKey); err == nil {
		return info.ModTime()
	}
	return time.Now()
}

// quotaProblems leaves etcd's failures to show as etcd's.
func (p *pass) quotaProblems(ctx context.Context) health.Problems {
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	space, _ := p.clients.roster.Etcd.Space(ctx)
	return space.Problem()
}

// defragment waits for its turn and for every member to be healthy, since this one answers nobody meanwhile.
func (s *supervisor) defragment() func(context.Context, *pass, *store.Contents) error {
	turn := turns{code: "defragment-waiting", what: "defragment etcd"}
	return func(ctx context.Context, p *pass, contents *store.Contents) error {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
		defer cancel()
		member, view := p.clients.roster.Etcd, contents.View()
		space, _ := member.Space(ctx)
		if !space.WorthDefragmenting() || space.Refusing {
			turn.done(p)
			return nil
		} else if err := facts.NeedRoom(p.Layout.EtcdDataDir, space.Used, "that"); err != nil {
			return err
		}
		s.defragmenting.Store(true)
		defer s.defragmenting.Store(false)
		if quorum := member.Survey(ctx, view.Servers); quorum.Healthy < quorum.Voters || !turn.take(ctx, p, false) {
			return nil
		}
		p.logf("defragmenting etcd, which uses %d of its %d MiB", space.Used>>20, space.Size>>20)
		return member.Defragment(ctx)
	}
}
