package nodeapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// members stands in for etcd's membership.
type members struct {
	mu                  sync.Mutex
	peers               []etcd.Peer
	added, refused      uint64
	unreachable, behind atomic.Bool
}

func (m *members) Peers(context.Context) ([]etcd.Peer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.peers), nil
}

func (m *members) AddLearner(_ context.Context, url string) (uint64, []etcd.Peer, error) {
	time.Sleep(5 * time.Millisecond) // as a commit takes, so that requests can overlap
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.ContainsFunc(m.peers, func(p etcd.Peer) bool { return p.Learner || p.URL == url }) {
		m.refused++
		return 0, nil, errors.New("there is a learner, or a member with that URL")
	}
	m.added++
	m.peers = append(m.peers, etcd.Peer{ID: 1 + m.added, URL: url, Learner: true})
	return 1 + m.added, slices.Clone(m.peers), nil
}

func (m *members) Promote(_ context.Context, id uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.peers, func(p etcd.Peer) bool { return p.ID == id && p.Learner })
	if i < 0 || m.behind.Load() {
		return errors.New("not in sync")
	}
	m.peers[i].Name, m.peers[i].Learner = "started", false
	return nil
}

func (m *members) Remove(_ context.Context, id uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peers = slices.DeleteFunc(m.peers, func(p etcd.Peer) bool { return p.ID == id })
	return nil
}

func (m *members) Reach(context.Context, etcd.Peer) error {
	if m.unreachable.Load() {
		return errors.New("unreachable")
	}
	return nil
}

// rig is a cluster of one server, whose node API is on the loopback link. Nothing dials its nodes' addresses.
type rig struct {
	*Cluster
	t    *testing.T
	url  string
	key  *pki.NodeKey
	etcd *members
	// asked counts the requests that have come as far as the cluster.
	asked    atomic.Int32
	starting atomic.Bool
	// chain replaces the server's certificates.
	chain atomic.Pointer[tls.Certificate]
}

func newKey(t *testing.T) *pki.NodeKey {
	key, err := pki.NewNodeKey()
	must(t, err)
	return key
}

func host(n int) []netip.Addr { return []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(n)})} }

func newRig(t *testing.T) *rig {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	r := &rig{t: t, url: "https://" + listener.Addr().String(), key: newKey(t), etcd: &members{peers: []etcd.Peer{{ID: 1, Name: "s1", URL: "https://192.0.2.1:2380"}}}}
	r.Cluster = &Cluster{
		Store: store.New(new(storetest.Database)), Etcd: r.etcd, Secrets: secrets, Kubernetes: "v1.2.3", Log: logtext.To(t.Output()),
		Fixed: clusterinfo.Fixed{ClusterDomain: "cluster.local", PodCIDR: clusterinfo.MustRanges("10.42.0.0/16"), ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16")},
	}
	r.update(func(c *store.Contents) {
		must(t, c.Register(store.Node{Name: "s1", Role: clusterinfo.Server, KeyID: r.key.ID, Addresses: host(1), Member: 1}, nil))
		must(t, c.Declare("s1", clusterinfo.Declaration{Set: clusterinfo.Settings{"disable": "coredns"}}))
	})
	r.chain.Store(r.certificate(clusterinfo.NodeAPIName))
	dir := t.TempDir()
	server := &Server{
		Executable:  func() string { return filepath.Join(dir, "0123456789abcdef") },
		Build:       func(id string) string { return filepath.Join(dir, id) },
		Certificate: func() (*tls.Certificate, error) { return r.chain.Load(), nil },
		Standing:    func() (clusterinfo.Standing, *pki.Secrets) { return clusterinfo.Standing{Epoch: 7}, secrets },
		Cluster: func() *Cluster {
			if r.asked.Add(1); r.starting.Load() {
				return nil
			}
			return r.Cluster
		},
	}
	must(t, os.WriteFile(server.Executable(), []byte("the program"), 0o600))
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context(), listener) })
	t.Cleanup(serving.Wait)
	return r
}

func (r *rig) certificate(name string) *tls.Certificate {
	certificate, err := r.Secrets.ServingCertificate(pki.Identity{Authority: pki.ClusterCA, Hosts: []string{name}}, r.key, time.Now())
	must(r.t, err)
	return certificate
}

func (r *rig) tlsConfig() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{*r.certificate(clusterinfo.NodeAPIName)}}
}

func (r *rig) update(change func(*store.Contents)) {
	_, err := r.Store.Update(r.t.Context(), func(c *store.Contents) error { change(c); return nil })
	must(r.t, err)
}

func (r *rig) nodes() map[string]store.Node {
	contents, err := r.Store.Read(r.t.Context())
	must(r.t, err)
	return contents.Nodes
}

func (r *rig) pin() string { return token.Pin(r.Secrets.CA()) }

// accept makes the cluster take a token for an hour, with changes to its entry.
func (r *rig) accept(t token.Token, changes ...func(*store.Token)) token.Token {
	credential, err := t.Credential(r.pin())
	must(r.t, err)
	entry := store.NewToken(credential, t.Role, "", time.Now(), time.Hour)
	for _, change := range changes {
		change(&entry)
	}
	r.update(func(c *store.Contents) { c.Tokens[entry.ID] = entry })
	return t
}

func (r *rig) token(role clusterinfo.Role, changes ...func(*store.Token)) token.Token {
	return r.accept(token.New(role, r.pin()), changes...)
}

func (r *rig) approach(role clusterinfo.Role) *Visit {
	visit, err := Approach(r.t.Context(), r.url, r.token(role), role, nil)
	must(r.t, err)
	return visit
}

func (r *rig) client(key *pki.NodeKey) *Client {
	client, err := NewClient(r.Secrets.CA(), key, func() []string { return []string{r.url} })
	must(r.t, err)
	r.t.Cleanup(client.Close)
	return client
}

// join enrolls the node a2 or s2 at host 2, and so on.
func (r *rig) join(role clusterinfo.Role, n int) (*Client, *pki.NodeKey) {
	key := newKey(r.t)
	_, err := r.approach(role).Enroll(r.t.Context(), key, fmt.Sprintf("%.1s%d", role, n), host(n))
	must(r.t, err)
	return r.client(key), key
}
