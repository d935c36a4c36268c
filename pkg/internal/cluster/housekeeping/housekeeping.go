// Package housekeeping has the routine work that keeps etcd and the cluster's store in order.
package housekeeping

import (
	"context"
	"errors"
	"maps"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
)

// abandonedAfter is how long a removal may take before the servers take it to have been cut short.
const abandonedAfter = 30 * time.Second

// Janitor tidies the cluster's membership. It must run on one server at a time.
type Janitor struct {
	evictor nodeapi.Evictor
}

// Tidy evicts a stalled learner, finishes removals that were cut short, and forgets what has expired.
func (j *Janitor) Tidy(ctx context.Context, c *nodeapi.Cluster, finishRemoval func(context.Context, store.Node) error) error {
	contents, err := c.Store.Read(ctx)
	if err != nil {
		return err
	}
	errs := []error{j.evictor.Look(ctx, c, time.Now())}
	for _, tombstone := range contents.Tombstones {
		if !tombstone.Finished && time.Since(tombstone.Removed).Abs() > abandonedAfter {
			errs = append(errs, finishRemoval(ctx, tombstone.Node))
		}
	}
	if copied := (store.Contents{Tokens: maps.Clone(contents.Tokens), Tombstones: maps.Clone(contents.Tombstones)}); copied.Sweep(time.Now()) {
		_, err = c.Store.Update(ctx, func(c *store.Contents) error { c.Sweep(time.Now()); return nil })
	}
	return errors.Join(append(errs, err)...)
}
