package etcd

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

const probeTimeout = 2 * time.Second

// Majority returns how many of the voters must acknowledge a write.
func Majority(voters int) int { return voters/2 + 1 }

// Survey probes the health of every member. It needs no quorum. If this member cannot list the members, which
// happens when it has started without a quorum, Survey probes the remembered servers instead.
func (m *Member) Survey(ctx context.Context, remembered []clusterinfo.Peer) health.Quorum {
	listing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	list, err := pb.NewClusterClient(m.conn).MemberList(listing, &pb.MemberListRequest{})
	peers := peersOf(list.GetMembers())
	if err != nil {
		for _, server := range remembered {
			peers = append(peers, Peer{Name: server.Name, URL: layout.URL(server.Address, layout.EtcdPeerPort)})
		}
	}
	quorum := health.Quorum{Members: make([]health.Member, len(peers))}
	var probes sync.WaitGroup
	for i, peer := range peers {
		probes.Go(func() { quorum.Members[i] = m.probe(ctx, peer) })
	}
	probes.Wait()
	slices.SortFunc(quorum.Members, func(a, b health.Member) int { return cmp.Compare(a.Name, b.Name) })
	for _, member := range quorum.Members {
		if member.Role != health.Learner {
			quorum.Voters++
			if member.Healthy {
				quorum.Healthy++
			}
		}
	}
	quorum.Held = quorum.Healthy >= Majority(quorum.Voters)
	quorum.Tolerates = max(0, quorum.Healthy-Majority(quorum.Voters))
	return quorum
}

func (m *Member) probe(ctx context.Context, peer Peer) health.Member {
	found := health.Member{Name: peer.Name, Address: peer.Address().String(), Role: health.Voter}
	if peer.Learner {
		found.Role = health.Learner
	}
	var (
		reachErr error
		reaching sync.WaitGroup
	)
	reaching.Go(func() { reachErr = m.Reach(ctx, peer) })
	asking, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var answer *pb.StatusResponse
	other, err := m.At(peer.Address())
	if err == nil {
		defer other.Close()
		answer, err = pb.NewMaintenanceClient(other.conn).Status(asking, &pb.StatusRequest{})
	}
	reaching.Wait()
	switch {
	case err != nil && reachErr != nil:
		found.Detail = "does not answer"
	case answer.GetLeader() == 0:
		found.Detail = "is up, and waits for a quorum"
	default:
		found.Healthy = true
		if answer.GetLeader() == answer.GetHeader().GetMemberId() {
			found.Role = health.Leader
		}
	}
	return found
}
