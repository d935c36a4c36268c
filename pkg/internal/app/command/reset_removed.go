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

// retirement is what a server that was removed from its cluster deletes besides its node. The cluster lives on with keys that these would give away.
type retirement struct {
	snapshots []string
	key       string
}

// retirementOf is empty unless the host is a server that was removed. One that has not heard of that yet asks its peers.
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
	// Not those in S3. In a directory that servers share, not those of the others.
	for _, dir := range slices.Compact([]string{l.SnapshotsDir, cmp.Or(maintenance.Snapshots.Dir, l.SnapshotsDir)}) {
		entries, _ := backup.NewStore(l, v1.Snapshots{Dir: dir}).List(ctx) // without the key, one that is missed opens nothing
		for _, entry := range entries {
			if entry.Cluster == key.Cluster() && entry.Node == record.NodeName {
				r.snapshots = append(r.snapshots, entry.Location)
			}
		}
	}
	return r
}

// question continues one about deleting the node.
func (r retirement) question() string {
	if r.key == "" {
		return ""
	}
	return fmt.Sprintf(". Since the server was removed from its cluster, it also deletes the recovery key and the server's snapshots on this host (%d)", len(r.snapshots))
}

// carryOut comes before the node is deleted, so that a reset which is cut short still knows of the removal.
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
