package restore

import (
	"context"
	"fmt"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
)

// Pruning says which of a server's snapshots to delete. The zero value goes by the config.
type Pruning struct {
	// Keep, if it is set, keeps only so many of each kind, and none for the day or the week.
	Keep *int
	// Manual also deletes snapshots that a person has saved.
	Manual bool
}

// Prune deletes this server's older snapshots, and prints where they were.
func (h Host) Prune(ctx context.Context, snapshots backup.Store, how Pruning) error {
	record, err := h.ServerRecord()
	if err != nil {
		return err
	}
	secrets, err := nodestate.LoadSecrets(h.Layout, &record)
	if err != nil {
		return err
	}
	key, err := secrets.RecoveryKey()
	if err != nil {
		return err
	}
	retention := snapshots.RetentionOf(h.server(record), key.Cluster())
	if how.Manual {
		retention.Reasons = append(retention.Reasons, backup.Manual)
	}
	if how.Keep != nil {
		if retention.Keep, retention.Daily, retention.Weekly = *how.Keep, 0, 0; retention.Keep < 1 {
			return control.WrongInput("--keep must be 1 or more")
		}
	}
	// What the config asks for needs no confirmation.
	if how != (Pruning{}) {
		if err := h.Confirm(fmt.Sprintf("deletes all but the newest %d of each kind of this server's snapshots", retention.Keep)); err != nil {
			return err
		}
	}
	deleted, err := snapshots.Prune(ctx, retention)
	for _, entry := range deleted {
		fmt.Fprintln(h.Out, entry.Location)
	}
	h.Log.Info(fmt.Sprintf("Deleted: %d.", len(deleted)))
	return err
}
