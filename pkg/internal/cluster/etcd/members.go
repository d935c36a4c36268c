package etcd

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/status"
)

// Peer is a member of the cluster.
type Peer struct {
	ID uint64
	// Name is empty until the member has first started.
	Name    string
	URL     string
	Learner bool
}

// Address returns the address of the member's host.
func (p Peer) Address() netip.Addr {
	address, _ := netip.ParseAddrPort(strings.TrimPrefix(p.URL, "https://"))
	return address.Addr()
}

func peersOf(members []*pb.Member) []Peer {
	var peers []Peer
	for _, member := range members {
		peers = append(peers, Peer{member.GetID(), member.GetName(), strings.Join(member.GetPeerURLs(), ","), member.GetIsLearner()})
	}
	return peers
}

// plain prefixes an error with what was tried, and drops gRPC's wrapping, which says nothing to an operator.
func plain(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", what, status.Convert(err).Message())
}

// Peers lists the members, as a quorum knows them.
func (m *Member) Peers(ctx context.Context) ([]Peer, error) {
	list, err := pb.NewClusterClient(m.conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
	return peersOf(list.GetMembers()), plain("list etcd's members", err)
}

// Self returns this member's id, and whether it is the leader.
func (m *Member) Self(ctx context.Context) (id uint64, leads bool, err error) {
	answer, err := pb.NewMaintenanceClient(m.conn).Status(ctx, &pb.StatusRequest{})
	id = answer.GetHeader().GetMemberId()
	return id, err == nil && id == answer.GetLeader(), plain("etcd does not answer", err)
}

// AddLearner adds a member that gets the data and has no vote, so that its failure costs no quorum.
func (m *Member) AddLearner(ctx context.Context, url string) (id uint64, all []Peer, err error) {
	answer, err := pb.NewClusterClient(m.conn).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{url}, IsLearner: true})
	return answer.GetMember().GetID(), peersOf(answer.GetMembers()), plain("add a learner to etcd", err)
}

// Promote gives a learner its vote. etcd refuses until the learner has caught up.
func (m *Member) Promote(ctx context.Context, id uint64) error {
	_, err := pb.NewClusterClient(m.conn).MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id})
	return plain("promote the learner", err)
}

// Remove removes a member from the cluster permanently.
func (m *Member) Remove(ctx context.Context, id uint64) error {
	_, err := pb.NewClusterClient(m.conn).MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
	return plain("remove the member from etcd", err)
}

// TakeLeadFrom makes this member the leader, if the given server's member is the leader now.
func (m *Member) TakeLeadFrom(ctx context.Context, server netip.Addr) error {
	own, err := pb.NewMaintenanceClient(m.conn).Status(ctx, &pb.StatusRequest{})
	if err != nil {
		return plain("etcd does not answer", err)
	}
	peers, err := m.Peers(ctx)
	if !slices.ContainsFunc(peers, func(p Peer) bool { return p.ID == own.GetLeader() && p.Address() == server }) {
		return err
	}
	leader, err := m.At(server)
	if err != nil {
		return err
	}
	defer leader.Close()
	_, err = pb.NewMaintenanceClient(leader.conn).MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: own.GetHeader().GetMemberId()})
	return plain("transfer etcd's leadership", err)
}

// Reach succeeds if a member answers at its peer address. A learner catches up over connections that it
// opens itself, so its progress does not show that others can reach it.
func (m *Member) Reach(ctx context.Context, peer Peer) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, peer.URL+"/version", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{TLSClientConfig: m.config.Clone(), DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the cluster cannot reach etcd at %s (%w); if this lasts, open that port to the servers", peer.URL, err)
	}
	return response.Body.Close()
}
