// Package etcd talks to the node's own etcd member.
package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"keelson.dev/keelson/pkg/internal/supervise"
)

// Member is a connection to one member. It reconnects by itself. Unlike etcd's own client it never
// retries a call, so that a failure shows at once.
type Member struct {
	conn *grpc.ClientConn
}

// Connect prepares a connection to a member, which need not be running yet.
func Connect(address string, config *tls.Config) (*Member, error) {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithNoProxy(),
		supervise.Reconnect())
	return &Member{conn: conn}, err
}

// Close ends the connection.
func (m *Member) Close() error { return m.conn.Close() }

// Check succeeds when the member can serve a read that a quorum stands behind.
func (m *Member) Check(ctx context.Context) error {
	if _, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte("health")}); err != nil {
		return fmt.Errorf("etcd does not answer: %s", status.Convert(err).Message())
	}
	return nil
}

// SetPeerURL makes the cluster know this member by url. etcd reads its flag for that only at the first start.
func (m *Member) SetPeerURL(ctx context.Context, url string) error {
	cluster := pb.NewClusterClient(m.conn)
	list, err := cluster.MemberList(ctx, &pb.MemberListRequest{})
	if err != nil {
		return fmt.Errorf("list etcd's members: %w", err)
	}
	for _, member := range list.GetMembers() {
		if member.GetID() == list.GetHeader().GetMemberId() && !slices.Equal(member.GetPeerURLs(), []string{url}) {
			if _, err := cluster.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: member.GetID(), PeerURLs: []string{url}}); err != nil {
				return fmt.Errorf("move etcd's peer address to %s: %w", url, err)
			}
		}
	}
	return nil
}
