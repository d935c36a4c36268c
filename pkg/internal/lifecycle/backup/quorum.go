package backup

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Quorum is a connection to a server's etcd that has a quorum behind it.
type Quorum struct {
	*etcd.Member
	Through clusterinfo.Peer
}

// AnyEpoch makes FindQuorum and OrderRejoin accept a cluster in any epoch.
const AnyEpoch = -1

// FindQuorum connects to a server whose cluster has a quorum and is in the given epoch. It returns nil if there is no such server. The
// caller must close the connection.
func FindQuorum(ctx context.Context, secrets *pki.Secrets, servers []clusterinfo.Peer, epoch int64) *Quorum {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	var (
		asking sync.WaitGroup
		found  atomic.Pointer[Quorum]
	)
	for _, server := range servers {
		asking.Go(func() {
			member, err := etcd.Connect(netip.AddrPortFrom(server.Address, layout.EtcdClientPort).String(), secrets.ClientTLS(pki.EtcdCA, "keelson:restore"))
			if err != nil {
				return
			}
			contents, err := store.New(member).Read(ctx)
			if err == nil && (epoch == AnyEpoch || contents.Epoch == epoch) && found.CompareAndSwap(nil, &Quorum{member, server}) {
				cancel()
				return
			}
			member.Close()
		})
	}
	asking.Wait()
	return found.Load()
}
