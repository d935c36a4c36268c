package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// retirement lists what a removed server deletes besides its node: its snapshots and the recovery key. Those files would reveal keys
// that the cluster still uses.
type retirement struct {
	snapshots []string
	key       string
}

// retirementOf returns an empty retirement unless this host is a removed server. A server that has not learnt of its removal asks its
// peers.
func retirementOf(ctx context.Context, l layout.Layout) (r retirement) {
	record := nodestate.Installed(l)
	secrets, err := nodestate.LoadSecrets(l, &record)
	if err != nil || secrets == nil || record.Role != clusterinfo.Server || !record.Removed && !membership.WasRemoved(ctx, l, record, secrets.CA()) {
		return r
	}
	key, err := secrets.RecoveryKey()
	if err != nil {
		return r
	}
	r.key = l.RecoveryKey
	maintenance, _ := nodestate.LoadMaintenance(l)
	// Leave the snapshots in S3, and other servers' snapshots in a shared directory.
	for _, dir := range slices.Compact([]string{l.SnapshotsDir, cmp.Or(maintenance.Snapshots.Dir, l.SnapshotsDir)}) {
		entries, _ := backup.NewStore(l, v1.Snapshots{Dir: dir}).List(ctx) // a missed snapshot is useless without the key
		for _, entry := range entries {
			if entry.Cluster == key.Cluster() && entry.Node == record.NodeName {
				r.snapshots = append(r.snapshots, entry.Location)
			}
		}
	}
	return r
}

// question returns the text to append to the confirmation question about deleting the node.
func (r retirement) question() string {
	if r.key == "" {
		return ""
	}
	return fmt.Sprintf(". Since the server was removed from its cluster, it also deletes the recovery key and the server's snapshots on this host (%d)", len(r.snapshots))
}

// carryOut deletes the files. Call it before deleting the node, so that an interrupted reset still knows of the removal when it is run
// again.
func (r retirement) carryOut() error {
	if r.key == "" {
		return nil
	}
	errs := []error{atomicfile.Remove(r.key)}
	for _, path := range r.snapshots {
		errs = append(errs, atomicfile.Remove(path))
	}
	return errors.Join(errs...)
}
