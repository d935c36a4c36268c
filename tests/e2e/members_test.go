package e2e

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

func (h host) checkWritable() {
	h.T.Helper()
	h.Kubectl("annotate", "namespace", "default", "--overwrite", "--request-timeout", "10s", "written="+time.Now().Format(time.RFC3339Nano))
}

func TestLongGrowAndShrink(t *testing.T) {
	long(t)
	hosts := newHosts(t, 6)
	dumpOthers(hosts)
	h := hosts[0]
	h.StartServer("--cluster-domain", "corp.test", "--service-cidr", "172.30.0.0/24")
	h.AwaitHealthy()
	hosts[5].Join("agent", h.Node, h.Token("agent"))
	hosts[5].AwaitHealthy()

	h.step("four servers join at once, and inherit the settings", func(h host) {
		joiners, pids := h.within(hosts[1:5]), []int{}
		for _, server := range joiners {
			pids = append(pids, server.Join("server", h.Node, h.Token("server")))
		}
		for i, server := range joiners {
			server.Patience *= 2
			h.Equal("the supervisor of "+server.Name, server.AwaitHealthy().PID, pids[i])
		}
		h.awaitVoters(5)
		h.Contains(joiners[3].file("/etc/kubernetes/manifests/kube-apiserver.yaml"), "172.30.0.0/24", "svc.corp.test")
	})
	h.step("a wiped first server starts no second cluster, and joins after its removal", func(h host) {
		other := hosts[1].in(h.T)
		token := other.Token("server")
		h.Run("keelson", "reset", "--yes")
		h.Contains(h.Fails(1, "keelson", "server"), "It will not start a second one")
		// Another server may have saved snapshots with this key.
		h.Equal("what is left", h.Sh("ls -A "+dataDir+"; rm -r "+dataDir), "recovery-key\n")
		h.wroteNothing()
		h.Contains(h.refusedJoin(1, "server", other, token), "the cluster has a server named host1")
		h.Contains(h.refusedJoin(1, "server", other, token, "--node-name", "renamed"), "the cluster has a server at 10.99.0.11, named host1")
		other.Run("keelson", "node", "remove", "host1", "--yes")
		other.awaitVoters(4)
		h.Join("server", other.Node, token)
		h.AwaitHealthy()
		h.awaitVoters(5)
	})
	h.step("five to one stays writable, and a removed server says so", func(h host) {
		all := h.within(hosts)
		last := all[4]
		// In turn a server removes another, and itself.
		for i, by := range []host{last, all[1], last, all[3]} {
			by.Run("keelson", "node", "remove", all[i].Name, "--yes")
			last.checkWritable()
			last.awaitVoters(4 - i)
			all[i].nothingRuns()
			h.Contains(all[i].Fails(1, "keelson", "status"), "was removed from its cluster")
		}
		h.Contains(last.Fails(1, "keelson", "node", "remove", last.Name, "--yes"), "only server")
		awaitHealthy(last, all[5])
	})
	h.step("the agent follows, though its first server is long gone", func(h host) {
		agent, last := hosts[5].in(h.T), hosts[4].in(h.T)
		agent.powerCycle()
		agent.Sh("rm /etc/kubernetes/kubelet.conf")
		_, err := agent.Start(rig.ServerLog, "keelson", "agent", "--server", h.URL())
		h.Must(err)
		agent.AwaitHealthy()
		spreadDemo(last, agent, last)
		last.checkPodsReach(agent, last)
	})
}

func TestLongStalledJoiners(t *testing.T) {
	long(t)
	hosts := newCluster(t, 1, 0, 2)
	h := hosts[0]
	members := func(h host) string { return h.Run("keelson", "etcdctl", "member", "list") }
	awaitEviction := func(h host, address string) {
		h.Eventually("the eviction", func() error {
			h.checkWritable()
			return expect(!strings.Contains(members(h), address), "the learner is there")
		})
		h.Contains(h.Run("keelson", "logs"), "evicting the learner at "+address)
	}
	const closePeerPort = "add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in tcp dport 2380 drop"

	h.step("a joiner whose peer port is closed gets no vote, and says why", func(h host) {
		joiner := hosts[1].in(h.T)
		joiner.Run("nft", closePeerPort)
		joiner.Join("server", h.Node, h.Token("server"))
		joiner.Prints("cannot reach etcd at https://10.99.0.12:2380", "sh", "-c", "keelson status; true")
		h.Equal("voters", h.Status().Etcd.Voters, 1)
		awaitEviction(h, joiner.Node.Address)
		joiner.Run("nft", "delete table inet wall")
		joiner.AwaitHealthy()
		h.awaitVoters(2)
	})
	h.step("a joiner that loses power halfway is evicted, and a retry works", func(h host) {
		joiner := hosts[2].in(h.T)
		joiner.Run("nft", closePeerPort) // holds it at halfway
		joiner.Join("server", h.Node, h.Token("server"))
		h.Prints("started, host3", "sh", "-c", "keelson etcdctl member list | grep ', started.*true$'")
		h.Must(joiner.Do("cut"))
		awaitEviction(h, joiner.Node.Address)
		h.Must(h.box.Up())
		joiner.restart("server")
		joiner.AwaitHealthy()
		h.awaitVoters(3)
	})
	h.step("a server's new address is followed", func(h host) {
		server := hosts[2].in(h.T)
		server.Sh("ip addr flush dev eth0; ip addr add 10.99.0.203/24 dev eth0")
		h.Prints("https://10.99.0.203:2380", "keelson", "etcdctl", "member", "list")
		server.AwaitHealthy()
		h.awaitVoters(3)
		h.Prints("10.99.0.203:6443", "cat", "/var/lib/keelson/config/balancer.json")
	})
}

func TestLongPowerCutDuringJoin(t *testing.T) {
	long(t)
	hosts := newCluster(t, 1, 0, 2)
	h := hosts[0]
	seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	random := rand.New(rand.NewPCG(seed, 1))
	for i, role := range []string{"agent", "server"} {
		joiner, token := hosts[1+i], h.Token(role)
		// Each life is longer than the last, so the cuts move through the join.
		for life := 100 * time.Millisecond; life < 6*time.Second; life += life/4 + time.Duration(random.IntN(100))*time.Millisecond {
			joiner.Join(role, h.Node, token)
			time.Sleep(life)
			h.Must(syscall.Kill(joiner.PID, syscall.SIGKILL))
			joiner.powerCycle()
		}
		joiner.Join(role, h.Node, token)
		awaitHealthy(joiner, h)
	}
	h.step("the cut comes between the promotion and the joiner's record of it", func(h host) {
		joiner := hosts[2].in(h.T)
		joiner.powerCycle()
		joiner.Sh(`sed -i '/"checksum"/d; s/"created": true/"created": false/' /var/lib/keelson/node.json`)
		joiner.restart("server")
		awaitHealthy(joiner, h)
	})
	h.awaitVoters(2)
	h.Equal("nodes", h.Kubectl("get", "nodes", "-o", "name"), "node/host1\nnode/host2\nnode/host3\n")
}
