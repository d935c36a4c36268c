package etcd

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, try func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(t, retry.Until(ctx, try))
}

// server is a real member. Its ports are fixed, so it has a loopback address of its own.
type server struct {
	clusterinfo.Peer
	*Member
	secrets *pki.Secrets
	stop    func()
	etcd    *embed.Config
	// halt stops etcd and leaves the Member open, as a restart of etcd under a running supervisor does.
	halt func()
}

func newServer(name string, secrets *pki.Secrets) *server {
	addr := netip.AddrFrom4([4]byte{127, byte(1 + rand.IntN(250)), byte(rand.IntN(256)), byte(rand.IntN(256))})
	return &server{Peer: clusterinfo.Peer{Name: name, Address: addr}, secrets: secrets}
}

func (s *server) peerURL() string { return layout.URL(s.Address, layout.EtcdPeerPort) }

func (s *server) start(t testing.TB, others ...*server) {
	dir := t.TempDir()
	pair, err := s.secrets.Ensure(pki.Identity{Authority: pki.EtcdCA, CommonName: s.Name, Hosts: []string{s.Address.String(), "127.0.0.1"}, Client: true}, pki.KeyPair{}, time.Now())
	must(t, err)
	file := func(name string, content []byte) string {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	clients := netip.AddrPortFrom(s.Address, layout.EtcdClientPort).String()
	c := embed.NewConfig()
	c.Name, c.Dir, c.LogLevel, c.UnsafeNoFsync, c.TickMs, c.ElectionMs = s.Name, filepath.Join(dir, "data"), "fatal", true, 20, 200
	c.ListenClientUrls = []url.URL{{Scheme: "https", Host: clients}}
	c.ListenPeerUrls = []url.URL{{Scheme: "https", Host: strings.TrimPrefix(s.peerURL(), "https://")}}
	c.AdvertiseClientUrls, c.AdvertisePeerUrls, c.InitialCluster = c.ListenClientUrls, c.ListenPeerUrls, s.Name+"="+s.peerURL()
	c.PeerTLSInfo.CertFile, c.PeerTLSInfo.KeyFile = file("crt", pair.Cert), file("key", pair.Key)
	c.PeerTLSInfo.TrustedCAFile, c.PeerTLSInfo.ClientCertAuth = file("ca", s.secrets.Files[pki.EtcdCA+".crt"]), true
	c.ClientTLSInfo = c.PeerTLSInfo
	for _, other := range others {
		c.InitialCluster, c.ClusterState = c.InitialCluster+","+other.Name+"="+other.peerURL(), embed.ClusterStateFlagExisting
	}
	s.Member, err = Connect(clients, s.secrets.ClientTLS(pki.EtcdCA, "test"))
	must(t, err)
	s.etcd, s.stop = c, func() { s.Close(); s.halt() }
	s.run(t)
}

// run starts etcd on the data that it has.
func (s *server) run(t testing.TB) {
	running, err := embed.StartEtcd(s.etcd)
	must(t, err)
	s.halt = sync.OnceFunc(running.Close)
	t.Cleanup(s.stop)
	select {
	case <-running.Server.ReadyNotify():
	case <-time.After(time.Minute):
		t.Fatal("etcd has not become ready")
	}
}

func first(t *testing.T) *server {
	t.Parallel()
	return alone(t)
}

func alone(t testing.TB) *server {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	s := newServer("one", secrets)
	s.start(t)
	eventually(t, s.Check)
	return s
}

func (s *server) awaitSurvey(t *testing.T, want string) {
	t.Helper()
	eventually(t, func(ctx context.Context) error {
		q := s.Survey(ctx, nil)
		got := fmt.Sprintf("%d of %d, held %t, tolerates %d", q.Healthy, q.Voters, q.Held, q.Tolerates)
		for _, member := range q.Members {
			got += strings.TrimRight(fmt.Sprintf("; %s %s %s", member.Name, strings.Replace(member.Role, "leader", "voter", 1), member.Detail), " ")
		}
		if got != want {
			return errors.New(got)
		}
		return nil
	})
}

func TestALearnerBecomesAVoterAndIsLost(t *testing.T) {
	one, ctx := first(t), t.Context()
	two := newServer("two", one.secrets)
	stalled, _, err := one.AddLearner(ctx, two.peerURL())
	must(t, err)
	if _, _, err := one.AddLearner(ctx, newServer("three", nil).peerURL()); err == nil || one.Promote(ctx, stalled) == nil {
		t.Fatal("etcd takes a second learner, or promotes one that has never run")
	}
	must(t, errors.Join(one.Check(ctx), one.Remove(ctx, stalled)))

	// An id is made of the URL and the second, and one that was removed is refused.
	var id uint64
	eventually(t, func(ctx context.Context) (err error) { id, _, err = one.AddLearner(ctx, two.peerURL()); return err })
	two.start(t, one)
	one.awaitSurvey(t, "1 of 1, held true, tolerates 0; one voter; two learner")
	must(t, one.Reach(ctx, Peer{URL: two.peerURL()}))
	eventually(t, func(ctx context.Context) error { return one.Promote(ctx, id) })
	one.awaitSurvey(t, "2 of 2, held true, tolerates 0; one voter; two voter")
	if own, _, err := two.Self(ctx); err != nil || own != id {
		t.Errorf("the learner was %d, and the member is %d, %v", id, own, err)
	}

	two.stop()
	one.awaitSurvey(t, "0 of 2, held false, tolerates 0; one voter is up, and waits for a quorum; two voter does not answer")
	if _, leads, err := one.Self(ctx); leads || err != nil {
		t.Errorf("leads: %t, %v", leads, err)
	}
	// With no member to ask for the list.
	if q := two.Survey(ctx, []clusterinfo.Peer{one.Peer, two.Peer}); q.Voters != 2 || q.Held || q.Members[0].Detail != "is up, and waits for a quorum" {
		t.Errorf("got %+v", q)
	}
}

func TestAMemberMoves(t *testing.T) {
	s := first(t)
	moved := newServer("", nil)
	must(t, s.SetPeerURL(t.Context(), moved.peerURL()))
	id, leads, err := s.Self(t.Context())
	peers, peersErr := s.Peers(t.Context())
	must(t, errors.Join(err, peersErr))
	if !leads || len(peers) != 1 || peers[0] != (Peer{id, "one", moved.peerURL(), false}) || peers[0].Address() != moved.Address {
		t.Errorf("got %+v; leads: %t", peers, leads)
	}
}
