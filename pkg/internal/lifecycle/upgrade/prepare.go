package upgrade

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// saveFirst saves a server's snapshot before an upgrade. It is enough that the directory has it.
func saveFirst(ctx context.Context, l layout.Layout, log *slog.Logger) error {
	record, err := nodestate.LoadRecord(l)
	if err != nil || record == nil || record.Role != clusterinfo.Server || !record.Created {
		return err
	}
	maintenance, err := nodestate.LoadMaintenance(l)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	saved, err := backup.NewStore(l, maintenance.Snapshots).Add(ctx, backup.ServerAt(l, *record, version.Info{}, log), backup.Upgrade)
	if len(saved) == 0 {
		return fmt.Errorf("no snapshot could be saved first: %w", err)
	} else if log.Info("saved the snapshot " + saved[0].Location); err != nil {
		log.Warn(err.Error())
	}
	return nil
}

// PrepareTrial checks a candidate's versions and saves a snapshot, before the committed build lets the candidate start.
func PrepareTrial(ctx context.Context, l layout.Layout, candidate string, terms launcher.Terms, log *slog.Logger) error {
	info, err := Probe(ctx, l, candidate)
	if err != nil || candidate == launcher.Current(l).Previous {
		return err
	} else if err := Here(l).Check(info); err != nil || terms.NoSnapshot {
		return err
	}
	return saveFirst(ctx, l, log)
}

// BeginCommit has a server's next start take the second step of a minor upgrade, on trial.
func BeginCommit(ctx context.Context, l layout.Layout, here Node, terms launcher.Terms, log *slog.Logger) error {
	if err := here.CheckCommit(); err != nil {
		return err
	} else if !terms.NoSnapshot {
		if err := saveFirst(ctx, l, log); err != nil {
			return fmt.Errorf("%w. Nothing was changed; `keelson upgrade commit --no-snapshot` on this server goes on without one", err)
		}
	}
	if err := launcher.Mend(l, here.Base.Build); err != nil {
		log.Warn("the commit cannot be taken back, since the earlier build is damaged", "error", err)
		return launcher.Release(l)
	}
	return launcher.BeginCommit(l, terms.Order)
}

// Stage compares the build that has been started with the node's committed one. If they differ and the committed build can try
// this one, it makes this one the candidate and returns true: the caller must then hand over to the committed build's launcher.
func Stage(l layout.Layout, self version.Info, file *payload.File, log *slog.Logger) (handOver bool, err error) {
	switch committed := launcher.Committed(l); {
	case committed == "" || committed == self.Build:
		return false, nil
	case launcher.CanFallBack(l, self.Build):
		if err := launcher.Stage(l, file); err != nil {
			log.Warn("this binary cannot be tried, so the node runs its current build", "error", err)
		}
		return true, nil
	case launcher.Current(l).Previous == self.Build:
		return false, nil
	}
	return false, Here(l).Check(self)
}

// Adopt makes an installed build the one that runs the node, or only records it while it is on trial. origin is the note
// that the node was planned with.
func Adopt(l layout.Layout, origin launcher.Metadata, role clusterinfo.Role, onTrial bool, log *slog.Logger) error {
	if held := origin.Held; held != "" && origin.Committing != launcher.WithEtcd {
		if err := launcher.Mend(l, held); err != nil {
			return fmt.Errorf("the build %s, which runs etcd and the kubelet until `keelson upgrade commit`, cannot be used: %w", held, err)
		}
	}
	// The note is read again, since a commit may have begun meanwhile.
	if err := launcher.MetadataFor(l, origin.Info, role).Save(l); err != nil || onTrial {
		return err
	} else if err := launcher.Commit(l, origin.Build); err != nil {
		return err
	} else if err := launcher.LinkForUnit(l); err != nil {
		return err
	} else if err := launcher.FinishCommit(l); err != nil {
		log.Warn("older builds could not be deleted", "error", err)
	}
	return nil
}
