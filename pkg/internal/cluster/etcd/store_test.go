package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func TestLoadAndSwap(t *testing.T) {
	s, ctx := first(t), t.Context()
	var known kv.Entries
	load := func(want string) {
		t.Helper()
		changed, err := s.Load(ctx, known)
		must(t, err)
		known = known.With(changed)
		delete(changed, kv.GenerationKey)
		var got []string
		for _, key := range slices.Sorted(maps.Keys(changed)) {
			got = append(got, fmt.Sprintf("%s=%s", key, changed[key].Value))
		}
		if generation, err := s.Generation(ctx); strings.Join(got, " ") != want || err != nil || generation != known.Generation() {
			t.Fatalf("got %s at %d and %d, %v; want %s", got, known.Generation(), generation, err, want)
		}
	}
	swap := func(key string, values map[string][]byte, want bool) {
		t.Helper()
		commit, err := s.Swap(ctx, map[string]int64{key: known[key].Revision}, values)
		if err != nil || (commit.Generation != 0) != want || want && key == kv.GenerationKey && commit.Previous != known.Generation() {
			t.Fatalf("got %+v, %v", commit, err)
		}
	}
	load("")
	swap(kv.GenerationKey, map[string][]byte{"nodes/a": []byte("1"), "nodes/ab": []byte("2"), "nodes/c": []byte("3")}, true)
	swap(kv.GenerationKey, map[string][]byte{"nodes/a": []byte("late")}, false)
	load("nodes/a=1 nodes/ab=2 nodes/c=3")

	// Keys outside the prefix are not the store's, and cause no conflict.
	client := pb.NewKVClient(s.conn)
	for _, key := range []string{"/keelson", "/keelson0", "/registry/pods/a"} {
		_, err := client.Put(ctx, &pb.PutRequest{Key: []byte(key)})
		must(t, err)
	}
	swap(kv.GenerationKey, map[string][]byte{"nodes/a": nil}, true)
	swap("nodes/a", nil, false)
	swap("nodes/c", map[string][]byte{"nodes/c": []byte("4")}, true)
	load("nodes/a= nodes/c=4")
	load("")
	if stored, err := client.Range(ctx, &pb.RangeRequest{Key: []byte("/keelson/nodes/ab")}); err != nil || stored.Count != 1 {
		t.Errorf("the key has moved: %v", err)
	}

	// An agent's certificates are signed by the cluster CA, which etcd does not trust.
	config := s.secrets.ClientTLS(pki.ClusterCA, "system:node:a")
	config.RootCAs = s.config.RootCAs
	agent, err := (&Member{config: config}).At(s.Address)
	must(t, err)
	defer agent.Close()
	if entries, err := agent.Load(ctx, nil); len(entries) > 0 || !strings.HasPrefix(fmt.Sprint(err), "etcd does not answer: ") {
		t.Errorf("an agent reads %v, %v", entries, err)
	}
}

// counted counts what a Registry asks of etcd.
type counted struct {
	kv.Database
	requests, loads, loaded, written, conflicts atomic.Int64
}

func (c *counted) Generation(ctx context.Context) (int64, error) {
	c.requests.Add(1)
	return c.Database.Generation(ctx)
}

func (c *counted) Load(ctx context.Context, known kv.Entries) (kv.Entries, error) {
	changed, err := c.Database.Load(ctx, known)
	c.requests.Add(1)
	c.loads.Add(1)
	c.loaded.Add(int64(len(changed)))
	return changed, err
}

func (c *counted) Swap(ctx context.Context, expect map[string]int64, values map[string][]byte) (kv.Commit, error) {
	commit, err := c.Database.Swap(ctx, expect, values)
	c.written.Add(int64(len(values)))
	if commit.Generation == 0 {
		c.conflicts.Add(1)
	}
	return commit, err
}

func setTurn(t testing.TB, r *store.Store, turn string) {
	t.Helper()
	_, err := r.Update(t.Context(), func(c *store.Contents) error { c.RestartLock = turn; return nil })
	must(t, err)
}

// awaitTurn waits until the watch alone has brought a value into the cache.
func awaitTurn(t *testing.T, r *store.Store, changed <-chan struct{}, turn string) {
	t.Helper()
	for timeout := time.After(time.Minute); ; {
		select {
		case <-changed:
			if r.Last().RestartLock == turn {
				return
			}
		case <-timeout:
			t.Fatalf("the watch has brought %q, not %q", r.Last().RestartLock, turn)
		}
	}
}

func compact(ctx context.Context, m *Member) {
	generation, _ := m.Generation(ctx)
	_, _ = pb.NewKVClient(m.conn).Compact(ctx, &pb.CompactionRequest{Revision: generation}) // fails if it is compacted already
}

func TestAThousandNodesReportWithoutAConflict(t *testing.T) {
	const nodes, atOnce = 1000, 20
	s, ctx := first(t), t.Context()
	db := &counted{Database: s.Member}
	servers := []*store.Store{store.New(db), store.New(db)}
	addAgents(t, store.New(s.Member), nodes)
	for _, r := range servers {
		watch(t, r)
	}
	var reporting sync.WaitGroup
	for worker := range atOnce {
		reporting.Go(func() {
			for i := worker; i < nodes; i += atOnce {
				if _, err := servers[i%2].Report(ctx, agent(i).KeyID, report(i+1)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	reporting.Wait()
	if db.conflicts.Load() != 0 || db.written.Load() != nodes {
		t.Errorf("%d conflicts, and %d entries written", db.conflicts.Load(), db.written.Load())
	}
	contents, err := servers[0].Read(ctx)
	must(t, err)
	for i := range nodes {
		if got := contents.Nodes[agent(i).Name].Report; got != report(i+1) {
			t.Fatalf("node %d has %+v", i, got)
		}
	}
}

func TestOnlyChangedEntriesAreRead(t *testing.T) {
	s, ctx := first(t), t.Context()
	writer, watchedDB, unwatchedDB := store.New(s.Member), &counted{Database: s.Member}, &counted{Database: s.Member}
	watched, unwatched := store.New(watchedDB), store.New(unwatchedDB)
	addAgents(t, writer, 100)
	changed := watch(t, watched)
	_, err := unwatched.Read(ctx)
	must(t, err)
	unwatchedDB.loaded.Store(0)

	setTurn(t, writer, "a")
	awaitTurn(t, watched, changed, "a")
	setTurn(t, unwatched, "b")
	setTurn(t, unwatched, "c")
	awaitTurn(t, watched, changed, "c")
	if got := unwatchedDB.loaded.Load(); got != 2 {
		t.Errorf("without a watch, %d entries were loaded instead of the turn and the generation", got)
	}
	if got := watchedDB.requests.Load(); got != 1 {
		t.Errorf("the watch sent %d requests instead of its first load", got)
	}
}

func TestOneChangeCanWriteThousandsOfEntries(t *testing.T) {
	s, ctx := first(t), t.Context()
	reader := store.New(s.Member)
	setTurn(t, reader, "a")
	_, err := store.New(s.Member).Update(ctx, func(c *store.Contents) error {
		for i := range 3000 {
			c.Tokens[fmt.Sprint(i)] = store.Token{Revoked: true}
		}
		return nil
	})
	must(t, err)
	if contents, err := reader.Read(ctx); err != nil || len(contents.Tokens) != 3000 {
		t.Errorf("got %v", err)
	}
}

func TestTheCacheFollowsARestore(t *testing.T) {
	s, ctx := first(t), t.Context()
	writer := store.New(s.Member)
	addAgents(t, writer, 3)
	setTurn(t, writer, "saved")
	saved, err := os.Create(filepath.Join(t.TempDir(), "snapshot"))
	must(t, err)
	must(t, s.Snapshot(ctx, saved))
	must(t, saved.Close())
	want := writer.Last()

	_, err = writer.Update(ctx, func(c *store.Contents) error {
		c.RevokeNode(agent(0), time.Now())
		c.RestartLock, c.Nodes[agent(7).Name] = "lost", agent(7)
		return nil
	})
	must(t, err)
	// One reader looks before the first write to the restored data, when the generation is lower, and one after it.
	watched, early, late := store.New(s.Member), store.New(s.Member), store.New(s.Member)
	changed := watch(t, watched)
	for _, r := range []*store.Store{early, late} {
		_, err := r.Read(ctx)
		must(t, err)
	}

	began := time.Now()
	s.halt()
	if took := time.Since(began); took > 4*time.Second {
		t.Errorf("the watch has delayed etcd's stop by %s", took)
	}
	must(t, os.RemoveAll(s.etcd.Dir))
	must(t, snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: saved.Name(), Name: s.Name, OutputDataDir: s.etcd.Dir, PeerURLs: []string{s.peerURL()},
		InitialCluster: s.etcd.InitialCluster, InitialClusterToken: "restored", RevisionBump: 1e9, MarkCompacted: true,
	}))
	s.run(t)
	awaitTurn(t, watched, changed, "saved")
	check := func(r *store.Store, turn string) {
		t.Helper()
		got, err := r.Read(ctx)
		if err != nil || got.RestartLock != turn || !reflect.DeepEqual(got.Nodes, want.Nodes) || len(got.Tombstones) > 0 {
			t.Errorf("got %+v, %v", got, err)
		}
	}
	check(early, "saved")
	setTurn(t, store.New(s.Member), "reopened")
	awaitTurn(t, watched, changed, "reopened")
	for _, r := range []*store.Store{watched, early, late, writer} {
		check(r, "reopened")
	}
}

func TestWithoutAQuorumOnlyLocalReadsSucceed(t *testing.T) {
	one, ctx := first(t), t.Context()
	two := newServer("two", one.secrets)
	id, _, err := one.AddLearner(ctx, two.peerURL())
	must(t, err)
	two.start(t, one)
	eventually(t, func(ctx context.Context) error { return one.Promote(ctx, id) })
	r, local := store.New(one.Member), store.New(one.Local())
	changed := watch(t, r)
	_, err = local.Read(ctx)
	must(t, err)
	setTurn(t, r, "before")
	awaitTurn(t, r, changed, "before")

	two.halt()
	brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	if _, err := r.Read(brief); err == nil {
		t.Error("the cache answers without a quorum")
	}
	if contents, err := local.Read(ctx); err != nil || contents.RestartLock != "before" || r.Last().RestartLock != "before" {
		t.Errorf("a local read gives %+v, %v", contents, err)
	}

	two.run(t)
	eventually(t, func(ctx context.Context) error {
		_, err := store.New(two.Member).Update(ctx, func(c *store.Contents) error { c.RestartLock = "after"; return nil })
		return err
	})
	awaitTurn(t, r, changed, "after")
}

// released uses etcd as the first released build does: it trusts its cache while the generation stays the same, and
// compares and writes the generation in every change.
type released struct {
	client     pb.KVClient
	generation int64
	contents   *store.Contents
}

func (r *released) load(ctx context.Context) (c *store.Contents, generation int64, err error) {
	answer, err := r.client.Range(ctx, &pb.RangeRequest{Key: []byte("/keelson/"), RangeEnd: []byte("/keelson0")})
	if err != nil {
		return nil, 0, err
	}
	values := map[string][]byte{}
	for _, pair := range answer.Kvs {
		if key := strings.TrimPrefix(string(pair.Key), "/keelson/"); key == "generation" {
			generation = pair.ModRevision
		} else {
			values[key] = pair.Value
		}
	}
	c, err = store.Decode(values)
	return c, generation, err
}

func (r *released) Read(ctx context.Context) (*store.Contents, error) {
	answer, err := r.client.Range(ctx, &pb.RangeRequest{Key: []byte("/keelson/generation")})
	if err == nil && answer.Kvs[0].ModRevision != r.generation {
		r.contents, r.generation, err = r.load(ctx)
	}
	return r.contents, err
}

// Update writes the kinds that the test changes.
func (r *released) Update(ctx context.Context, change func(*store.Contents) error) (*store.Contents, error) {
	for {
		c, generation, err := r.load(ctx)
		if err != nil {
			return nil, err
		}
		before := storedValues(c)
		if err := change(c); err != nil {
			return nil, err
		}
		after := storedValues(c)
		after["generation"] = ""
		var writes []*pb.RequestOp
		for key, value := range after {
			if was, existed := before[key]; !existed || was != value {
				writes = append(writes, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte("/keelson/" + key), Value: []byte(value)}}})
			}
		}
		for key := range before {
			if _, kept := after[key]; !kept {
				writes = append(writes, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte("/keelson/" + key)}}})
			}
		}
		answer, err := r.client.Txn(ctx, &pb.TxnRequest{Success: writes, Compare: []*pb.Compare{{
			Key: []byte("/keelson/generation"), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: generation},
		}}})
		if answer.GetSucceeded() || err != nil {
			return c, err
		}
	}
}

func (r *released) UpdateNode(ctx context.Context, keyID string, change func(*store.Node)) error {
	_, err := r.Update(ctx, func(c *store.Contents) error { return changeNode(c, keyID, change) })
	return err
}

func changeNode(c *store.Contents, keyID string, change func(*store.Node)) error {
	node, err := c.Identify(keyID)
	if err == nil {
		change(&node)
		c.Nodes[node.Name] = node
	}
	return err
}

func storedValues(c *store.Contents) map[string]string {
	values := map[string]string{}
	add := func(key string, value any) {
		content, _ := json.Marshal(map[string]any{"version": 1, "value": value})
		values[key] = string(content)
	}
	for name, node := range c.Nodes {
		add("nodes/"+name, node)
	}
	for id, tombstone := range c.Tombstones {
		add("tombstones/"+id, tombstone)
	}
	for id, t := range c.Tokens {
		add("tokens/"+id, t)
	}
	return values
}

type client interface {
	Read(context.Context) (*store.Contents, error)
	Update(context.Context, func(*store.Contents) error) (*store.Contents, error)
	UpdateNode(context.Context, string, func(*store.Node)) error
}

// flaky ends each watch after a few changes.
type flaky struct{ kv.Database }

func (f flaky) Watch(ctx context.Context) (func() (kv.Entries, error), error) {
	next, err := f.Database.Watch(ctx)
	left := 5
	return func() (kv.Entries, error) {
		if left--; left < 0 {
			return nil, errors.New("broken")
		}
		return next()
	}, err
}

// race is a set of clients that join, count on and remove nodes, with too few names, addresses and tokens for all.
type race struct {
	mu sync.Mutex
	// progress has, for the key of every node that joined, how many increments were acknowledged.
	progress map[string]int
	buried   map[string]bool
}

const raceTokens = 40

func credential(i int) token.Credential { return token.Credential{ID: fmt.Sprint(i), Secret: "secret"} }

// step does one random thing. A refusal is a valid outcome.
func (r *race) step(ctx context.Context, c client, random *rand.Rand) error {
	r.mu.Lock()
	progress, buried := maps.Clone(r.progress), maps.Clone(r.buried)
	r.mu.Unlock()
	contents, err := c.Read(ctx)
	if err != nil {
		return err
	} else if err := checkRules(contents, progress, buried); err != nil {
		return err
	}
	keys := slices.Sorted(maps.Keys(progress))
	keys = slices.DeleteFunc(keys, func(key string) bool { return buried[key] })
	increment := func(n *store.Node) { n.Progress++ }
	var key string
	if len(keys) > 0 {
		key = keys[random.IntN(len(keys))]
	}
	acknowledge := func() { r.progress[key]++ }
	switch action := random.IntN(20); {
	case action < 5 || key == "":
		node, using := agent(random.IntN(6)), credential(random.IntN(raceTokens))
		key = fmt.Sprint(random.Uint64())
		node.KeyID, node.Role, node.JoinedWith, node.Addresses = key, clusterinfo.Server, using.ID, agent(random.IntN(6)).Addresses
		acknowledge = func() { r.progress[key] = 0 }
		_, err = c.Update(ctx, func(c *store.Contents) error {
			if _, err := c.Admit(using, node.Role, key, time.Now()); err != nil {
				return err
			}
			return c.Enroll(node, clusterinfo.Fixed{PodCIDR: clusterinfo.MustRanges("10.42.0.0/16")})
		})
	case action < 6:
		acknowledge = func() { r.buried[key] = true }
		_, err = c.Update(ctx, func(c *store.Contents) error {
			node, err := c.Identify(key)
			if err == nil {
				delete(c.Nodes, node.Name)
				c.Tombstones[key] = store.Tombstone{Node: node, Finished: true}
			}
			return err
		})
	case action < 9:
		_, err = c.Update(ctx, func(c *store.Contents) error { return changeNode(c, key, increment) })
	default:
		err = c.UpdateNode(ctx, key, increment)
	}
	if errors.As(err, new(*store.Refusal)) {
		return nil
	} else if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		acknowledge()
	}
	return err
}

// checkRules checks the rules that span entries, and that the contents have every write which was acknowledged before the read.
func checkRules(c *store.Contents, progress map[string]int, buried map[string]bool) error {
	all, taken := map[string]store.Node{}, map[any]bool{}
	for key, tombstone := range c.Tombstones {
		all[key] = tombstone.Node
	}
	for _, node := range c.Nodes {
		if _, removed := all[node.KeyID]; removed || buried[node.KeyID] || taken[node.Addresses[0]] {
			return fmt.Errorf("%s was removed, or shares its address: %+v", node.Name, c)
		}
		all[node.KeyID], taken[node.Addresses[0]] = node, true
	}
	for _, node := range all {
		if taken[node.JoinedWith] {
			return fmt.Errorf("two servers have joined with the token %s", node.JoinedWith)
		}
		taken[node.JoinedWith] = true
	}
	for key, count := range progress {
		if node, found := all[key]; !found || node.Progress < count {
			return fmt.Errorf("%s has joined and counted to %d, but the store has %+v", key, count, node)
		}
	}
	return nil
}

func TestRulesHoldWhileOldAndNewBuildsRace(t *testing.T) {
	s, ctx := first(t), t.Context()
	raw := pb.NewKVClient(s.conn)
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			watched, brokenWatch, unwatched := store.New(s.Member), store.New(flaky{s.Member}), store.New(s.Member)
			_, err := unwatched.Update(ctx, func(c *store.Contents) error {
				*c = store.Contents{Tokens: map[string]store.Token{}}
				for i := range raceTokens {
					c.Tokens[credential(i).ID] = store.NewToken(credential(i), clusterinfo.Server, "", time.Now(), 0)
				}
				return nil
			})
			must(t, err)
			watch(t, watched)
			watch(t, brokenWatch)
			clients := []client{watched, watched, brokenWatch, brokenWatch, unwatched, unwatched, &released{client: raw}, &released{client: raw}}
			r := race{progress: map[string]int{}, buried: map[string]bool{}}
			var racing sync.WaitGroup
			for i, c := range clients {
				racing.Go(func() {
					random := rand.New(rand.NewPCG(seed, uint64(i)))
					for step := range 50 {
						if err := r.step(ctx, c, random); err != nil {
							t.Errorf("client %d, step %d: %v", i, step, err)
							return
						} else if random.IntN(20) == 0 {
							compact(ctx, s.Member)
						}
					}
				})
			}
			racing.Wait()

			want, _, err := (&released{client: raw}).load(ctx)
			must(t, err)
			must(t, checkRules(want, r.progress, r.buried))
			for _, node := range want.Nodes {
				if node.Progress != r.progress[node.KeyID] {
					t.Errorf("%s counts %d, but %d increments were acknowledged", node.Name, node.Progress, r.progress[node.KeyID])
				}
			}
			for i, c := range clients {
				if got, err := c.Read(ctx); err != nil || !maps.Equal(storedValues(got), storedValues(want)) {
					t.Errorf("the cache of client %d differs from etcd: %v", i, err)
				}
			}
			if len(r.buried) == 0 || len(r.progress) < 5 {
				t.Errorf("only %d nodes joined and %d were removed", len(r.progress), len(r.buried))
			}
		})
	}
}

func TestEntriesThatAreEditedByHand(t *testing.T) {
	s, ctx := first(t), t.Context()
	put := func(key, value string) {
		_, err := pb.NewKVClient(s.conn).Put(ctx, &pb.PutRequest{Key: []byte(KeyPrefix + key), Value: []byte(value)})
		must(t, err)
	}
	watched, unwatched := store.New(s.Member), store.New(s.Member)
	addAgents(t, unwatched, 1)
	changed := watch(t, watched)
	put("turns/main", `{"version":1,"value":"by hand"}`)
	awaitTurn(t, watched, changed, "by hand")

	edited := agent(0)
	edited.Progress = 7
	put("nodes/"+edited.Name, storedValues(&store.Contents{Nodes: map[string]store.Node{"x": edited}})["nodes/x"])
	must(t, unwatched.UpdateNode(ctx, edited.KeyID, func(n *store.Node) { n.Progress++ }))
	if contents, err := watched.Read(ctx); err != nil || contents.Nodes[edited.Name].Progress != 8 {
		t.Errorf("got %+v, %v", contents, err)
	}
}
