package membership

import (
	"context"
	"fmt"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Admin is the server on this host, as a program that manages the cluster from it has it.
type Admin struct {
	*members.Client
	Layout  layout.Layout
	Record  *nodestate.Record
	Secrets *pki.Secrets
}

// OpenAdmin fails unless this host is a server. It sends nothing yet. The caller closes it.
func OpenAdmin(l layout.Layout) (admin Admin, err error) {
	admin.Layout = l
	if admin.Record, err = nodestate.LoadRecord(l); err != nil {
		return admin, err
	} else if admin.Record == nil || admin.Record.Role != clusterinfo.Server || !admin.Record.Created {
		return admin, control.ErrNoServer
	} else if admin.Record.Removed {
		return admin, health.Problems{nodestate.Removal(admin.Record.NodeName)}
	} else if admin.Secrets, err = nodestate.LoadSecrets(l, admin.Record); err != nil {
		return admin, err
	}
	admin.Client, err = members.Open(admin.Secrets, admin.Record.LocalAPI())
	return admin, err
}

// Update changes the cluster's store.
func (a Admin) Update(ctx context.Context, change func(*store.Contents) error) error {
	// Read explains a lost quorum.
	if _, err := a.Read(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	_, err := a.Store.Update(ctx, change)
	return err
}

// RemoveNode drains a node, takes it out of etcd and locks it out. With force it goes on if the drain fails or the node has claims' data.
func (a Admin) RemoveNode(ctx context.Context, caller control.Caller, name string, drainTimeout time.Duration, force bool) error {
	var removed store.Node
	if err := a.Remove(ctx, members.Removal{
		Name: name, DrainTimeout: drainTimeout, Force: force, Strand: force, Log: caller.Log,
		Confirm: func(node store.Node, stranded []string) error {
			if removed = node; len(stranded) > 0 {
				caller.Log.Warn("the data of these claims stays on " + node.Name + ", and their pods can run nowhere else: " + strings.Join(stranded, ", "))
			}
			return caller.Confirm(fmt.Sprintf("removes the %s %s for good, and deletes its pods and their emptyDir volumes", node.Role, node.Name))
		},
	}); err != nil {
		return err
	}
	caller.Log.Info(removed.Name + " is removed. To use its host again, run `keelson reset` there.")
	if removed.Role == clusterinfo.Server {
		caller.Log.Info("Its admin.conf and super-admin.conf, and every copy of them, no longer work. Until the reset, its disk holds the cluster's CA keys and snapshots.")
	}
	return nil
}
