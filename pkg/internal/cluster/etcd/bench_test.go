package etcd

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func agent(i int) store.Node {
	return store.Node{
		Name: fmt.Sprint("agent-", i), Role: clusterinfo.Agent, KeyID: fmt.Sprintf("%032d", i), Joined: time.Unix(1.8e9, 0).UTC(),
		Addresses: []netip.Addr{netip.AddrFrom4([4]byte{172, 16, byte(i / 250), byte(1 + i%250)})}, Report: report(0),
	}
}

func report(n int) store.Report {
	return store.Report{Runs: clusterinfo.Build{ID: fmt.Sprint(n), Version: "v1.0.0", Kubernetes: "v1.37.2", Platform: "linux/amd64"}}
}

func addAgents(t testing.TB, r *store.Store, count int) {
	for from := 0; from < count; from += 100 {
		_, err := r.Update(t.Context(), func(c *store.Contents) error {
			for i := from; i < min(count, from+100); i++ {
				c.Nodes[agent(i).Name] = agent(i)
			}
			return nil
		})
		must(t, err)
	}
}

// watch runs Watch until the test ends, and returns once it has connected. The channel holds at most one call.
func watch(t testing.TB, r *store.Store) <-chan struct{} {
	ctx, cancel := context.WithCancel(t.Context())
	changed := make(chan struct{}, 1)
	var watching sync.WaitGroup
	watching.Go(func() {
		r.Watch(ctx, func() {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
	})
	t.Cleanup(func() { cancel(); watching.Wait() })
	<-changed
	return changed
}

// BenchmarkStore measures three servers' use of one etcd member that does not sync its disk.
func BenchmarkStore(b *testing.B) {
	for _, nodes := range []int{10, 1000} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			s := alone(b)
			servers := []*store.Store{store.New(s.Member), store.New(s.Member), store.New(s.Member)}
			addAgents(b, servers[0], nodes)
			for _, r := range servers {
				watch(b, r)
			}
			var count atomic.Int64
			next := func() int { return int(count.Add(1)) }
			// What the node API does for each request of an agent.
			follow := func(b *testing.B, r *store.Store) {
				contents, err := r.Read(b.Context())
				must(b, err)
				_, err = contents.Identify(agent(next() % nodes).KeyID)
				must(b, err)
				contents.View().Public()
			}
			b.Run("agent-request", func(b *testing.B) {
				for b.Loop() {
					follow(b, servers[0])
				}
			})
			b.Run("update", func(b *testing.B) {
				for b.Loop() {
					_, err := servers[0].Update(b.Context(), func(c *store.Contents) error { c.RestartLock = fmt.Sprint(next()); return nil })
					must(b, err)
				}
			})
			b.Run("report-then-request-elsewhere", func(b *testing.B) {
				for b.Loop() {
					_, err := servers[0].Report(b.Context(), agent(0).KeyID, report(next()))
					must(b, err)
					follow(b, servers[1])
				}
			})
			b.Run("every-node-reports", func(b *testing.B) {
				const atOnce = 10
				for b.Loop() {
					var reporting sync.WaitGroup
					for worker := range atOnce {
						reporting.Go(func() {
							for i := worker; i < nodes; i += atOnce {
								if _, err := servers[i%len(servers)].Report(b.Context(), agent(i).KeyID, report(next())); err != nil {
									b.Error(err)
								}
							}
						})
					}
					reporting.Wait()
				}
			})
			b.Run("first-read", func(b *testing.B) {
				for b.Loop() {
					_, err := store.New(s.Member).Read(b.Context())
					must(b, err)
				}
			})
		})
	}
}
