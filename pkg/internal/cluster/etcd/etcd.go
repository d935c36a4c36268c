// Package etcd talks to etcd: about its members, their health, and Keelson's own keys.
package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/netip"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry/reconnect"
)

// Member is a connection to one member. It reconnects by itself. Unlike etcd's own client it never
// retries a call, so that a failure shows at once.
type Member struct {
	conn   *grpc.ClientConn
	config *tls.Config
	// local makes reads of the store serializable: the member answers from its own data, even without a quorum.
	local bool
}

// Local returns a Member on the same connection whose reads need no quorum, and may be out of date.
func (m *Member) Local() *Member { return &Member{conn: m.conn, config: m.config, local: true} }

// Connect prepares a connection to a member, which need not be running yet.
func Connect(address string, config *tls.Config) (*Member, error) {
	conn, err := grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithNoProxy(),
		reconnect.Promptly())
	return &Member{conn: conn, config: config}, err
}

// ConnectSocket is Connect for a private etcd on a Unix socket.
func ConnectSocket(path string) (*Member, error) {
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()), reconnect.Promptly())
	return &Member{conn: conn}, err
}

// At prepares a connection to the member on another server, with the same credentials.
func (m *Member) At(server netip.Addr) (*Member, error) {
	return Connect(netip.AddrPortFrom(server, layout.EtcdClientPort).String(), m.config)
}

// Close ends the connection.
func (m *Member) Close() error { return m.conn.Close() }

// Check succeeds when the member can serve a linearizable read, which needs a quorum.
func (m *Member) Check(ctx context.Context) error {
	_, err := m.Generation(ctx)
	return err
}

// SetPeerURL changes this member's peer URL in the cluster. etcd reads the corresponding flag only at its first start.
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
