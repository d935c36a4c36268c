package node

import (
	"context"
	"net/netip"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/restartlock"
	"keelson.dev/keelson/pkg/internal/cluster/secretsync"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/registration"
	"keelson.dev/keelson/pkg/internal/lifecycle/restore"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
)

// The small types of other packages that a reconcile run works with, each given only what it needs.

func (r *run) node() registration.Node {
	return registration.Node{
		API: r.clients.api, Name: r.in.Record.NodeName, Addresses: r.in.Record.Addresses(), ExternalIP: r.in.Spec.ExternalIP,
		Labels: r.desired.Plan.NodeLabels, Taints: r.desired.Plan.NodeTaints, IsServer: r.in.IsServer(), Board: &r.shared.board,
	}
}

func (r *run) member() membership.Server {
	in := r.in
	return membership.Server{
		Store: r.clients.cluster.Store, Etcd: r.clients.cluster.Etcd, Epoch: in.Record.Epoch, View: in.View,
		Declaration: in.Config.Declaration(), Secrets: r.secrets().Server,
		Own: store.Node{
			Name: in.Record.NodeName, Role: clusterinfo.Server, KeyID: in.Key.ID, Addresses: in.Record.Addresses(), Joined: time.Now().UTC(),
			SANs: r.desired.Input.OtherNames(),
		},
	}
}

func (r *run) secrets() secretsync.Keeper {
	input := &r.desired.Input
	return secretsync.Keeper{
		Server:  secretsync.Server{Store: r.clients.cluster.Store, Secrets: input.Secrets, Layout: r.in.Layout, KeyID: r.in.Key.ID},
		Profile: input.Profile(), Stored: func() { r.shared.requests.replan(settingsChanged()) },
		Etcd: r.clients.cluster.Etcd, API: r.clients.api, EncryptionConfig: r.desired.Target.Content(r.in.Layout.EncryptionConfig),
		APIMetrics: func(ctx context.Context) []byte {
			_, metrics, _ := r.runner.Probe.Get(ctx, input.OwnAPI()+"/metrics") // the API server's health check reports a failure
			return metrics
		},
	}
}

// restartLock is nil on a node that needs none: an agent, or a server that does not have its place in the cluster yet.
func (r *run) restartLock() *restartlock.Server {
	if !r.in.IsServer() || !r.reached(stepMembership) {
		return nil
	}
	cluster := r.clients.cluster
	return &restartlock.Server{
		Name: r.in.Record.NodeName, Store: cluster.Store, View: r.state.View, Survey: cluster.Etcd.Survey, Serves: cluster.Serves,
		EtcdCrashes: func() bool { return r.shared.children.State(component.Etcd).Unstable },
	}
}

func (r *run) restores() restore.Follower {
	in, cluster, secrets := r.in, r.clients.cluster, r.desired.Input.Secrets
	follower := restore.Follower{
		Layout: in.Layout, Own: clusterinfo.Peer{Name: in.Record.NodeName, Address: in.Record.Address}, Epoch: in.Record.Epoch,
		Ready: r.reached(stepMembership), Board: &r.shared.board, Log: r.shared.log,
		Ask: func(ctx context.Context, server netip.Addr) (clusterinfo.Standing, error) {
			return r.clients.nodeAPI.Standing(ctx, server, secrets)
		},
		ReadOwnData: func(ctx context.Context) (*store.Contents, error) { return store.New(cluster.Etcd.Local()).Read(ctx) },
		LastWrite:   func() (time.Time, error) { return etcdlog.LastWrite(in.Layout.EtcdDataDir) },
		Rejoin: func(ctx context.Context, server netip.Addr, epoch int64) error {
			through, err := cluster.Etcd.At(server)
			if err != nil {
				return err
			}
			defer through.Close()
			return r.backups().OrderRejoin(ctx, secrets, through, epoch)
		},
	}
	if r.isDone(stepMembership) {
		follower.Store = cluster.Store
	}
	return follower
}

func (r *run) backups() backup.Server {
	return backup.ServerAt(r.in.Layout, r.state.Record(), r.in.Build.Info, r.shared.log)
}

func (r *run) snapshots() backup.Store { return backup.NewStore(r.in.Layout, r.in.Spec.Snapshots) }

// latestSnapshot is when this server last saved a snapshot, or zero.
func (r *run) latestSnapshot() time.Time {
	return r.snapshots().Latest(r.in.Record.NodeName, backup.Scheduled, backup.Manual, backup.Upgrade)
}

// cluster is what the node API answers from. It is nil until the server has its own place.
func (r *run) cluster() *nodeapi.Cluster {
	if !r.reached(stepMembership) {
		return nil
	}
	return &nodeapi.Cluster{
		Store: r.clients.cluster.Store, Etcd: r.clients.cluster.Etcd, Secrets: r.desired.Input.Secrets,
		Fixed: r.in.Record.Fixed, Kubernetes: r.desired.Input.Base().Kubernetes, Epoch: r.in.Record.Epoch, Log: r.shared.log,
	}
}
