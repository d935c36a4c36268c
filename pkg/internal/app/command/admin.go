package command

import (
	"context"
	"errors"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// admin is what the commands that manage a cluster have of the server that they run on.
type admin struct {
	*members.Roster
	layout  layout.Layout
	record  *nodestate.Record
	secrets *pki.Secrets
}

func (a *app) asAdmin(action func(*cli.Context, admin) error) cli.ActionFunc {
	return func(c *cli.Context) (err error) {
		var on admin
		if on.layout, err = a.nodeLayout(c); err != nil {
			return err
		}
		if on.record, err = nodestate.LoadRecord(on.layout); err != nil {
			return err
		} else if on.record == nil || on.record.Role != clusterinfo.Server || !on.record.Created {
			return errors.New("this host is not a server of a cluster; run this on one")
		} else if on.record.Removed {
			return health.Problems{nodestate.Removal(on.record.NodeName)}
		}
		if on.secrets, err = nodestate.LoadSecrets(on.layout, on.record); err != nil {
			return err
		}
		if on.Roster, err = members.Open(on.secrets, on.record.LocalAPI()); err != nil {
			return err
		}
		defer on.Close()
		return action(c, on)
	}
}

func (on admin) update(ctx context.Context, change func(*store.Contents) error) error {
	if _, err := on.Read(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	_, err := on.Registry.Update(ctx, change)
	return err
}
