package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// fault is one blow of the soak. All of it follows from the seed.
type fault struct {
	kind string
	// nodes are the indexes of those that it hits.
	nodes []int
	// victim is the process of a kill, and lasts how long the fault is left in place.
	victim string
	lasts  time.Duration
	// atStart has the node find an accident at a start, and not at a reload.
	atStart bool
}

const soakServers, soakNodes = 3, 5

func faultsOf(seed uint64, count int) (faults []fault) {
	random := rand.New(rand.NewPCG(seed, 7))
	kinds := slices.Concat(slices.Repeat([]string{"kill"}, 22), slices.Repeat([]string{"partition"}, 10), slices.Repeat([]string{"full disk"}, 7),
		slices.Repeat([]string{"power cut"}, 6), []string{"upgrade", "upgrade", "power cut in an upgrade", "power cut of two", "partition of two"},
		slices.Repeat(slices.Concat(onSources(), onAnyNode()), 3))
	for range count {
		f := fault{kind: kinds[random.IntN(len(kinds))], nodes: random.Perm(soakNodes)[:1], lasts: time.Duration(random.IntN(8000)) * time.Millisecond}
		victims := []string{"supervisor", "containerd", "kubelet", "kube-proxy", "balancer", "pod-network"}
		if f.nodes[0] < soakServers {
			victims = append(victims, "etcd", "etcd", "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
		}
		switch {
		case f.kind == "kill":
			f.victim, f.lasts = victims[random.IntN(len(victims))], 0
		case strings.HasSuffix(f.kind, "of two"):
			f.nodes = random.Perm(soakServers)[:2] // which costs the quorum
		case strings.HasSuffix(f.kind, "upgrade"):
			f.lasts *= 3
		case slices.Contains(onSources(), f.kind):
			f.nodes, f.atStart = []int{0}, random.IntN(2) == 0
		}
		faults = append(faults, f)
	}
	return faults
}

// soak is the cluster under the faults. It does for a node only what an init system would: start it when it has ended.
type soak struct {
	hosts []host
	disks []disk
	// spare is a blank host.
	spare host
}

func (s soak) start(i int) {
	s.hosts[i].restart(map[bool]string{true: "server", false: "agent"}[i < soakServers])
}

func (s soak) cut(f fault) {
	for _, i := range f.nodes {
		s.hosts[i].Must(s.hosts[i].Do("cut"))
	}
	time.Sleep(min(f.lasts, 3*time.Second))
	s.hosts[0].Must(s.hosts[0].box.Up())
	for _, i := range f.nodes {
		s.disks[i].mount()
		s.start(i)
	}
}

func (s soak) strike(number int, f fault) {
	h := s.hosts[f.nodes[0]]
	switch f.kind {
	case "kill":
		if f.victim == "supervisor" {
			h.end("KILL", h.AwaitHealthy().PID)
			s.start(f.nodes[0])
			return
		}
		var pid int
		h.Eventually(f.victim, func() error {
			_, err := fmt.Sscan(h.Sh(fmt.Sprintf(`grep -lx %.15s /proc/[0-9]*/comm 2>/dev/null | cut -d/ -f3`, f.victim)), &pid)
			return err
		})
		h.end("KILL", pid)
	case "partition", "partition of two":
		for _, verb := range []string{"partition", "heal"} {
			for _, i := range f.nodes {
				h.Must(s.hosts[i].Do(verb))
			}
			if verb == "partition" {
				time.Sleep(f.lasts)
			}
		}
	case "full disk":
		free := h.fill(0)
		time.Sleep(f.lasts)
		free()
	case "power cut", "power cut of two":
		s.cut(f)
	case "upgrade", "power cut in an upgrade":
		file := fmt.Sprint("/var/build-", number)
		next := repack(h, file)
		defer h.Run("rm", file)
		if f.kind == "upgrade" {
			h.Run("keelson", "upgrade", file)
			h.Equal("the build", h.committed(), next)
			return
		}
		_, err := h.Start("/var/log/upgrade.log", "keelson", "upgrade", file)
		h.Must(err)
		time.Sleep(f.lasts)
		s.cut(f)
	default:
		s.blunder(number, f)
	}
}

func TestSoak(t *testing.T) {
	count, err := strconv.Atoi(os.Getenv("FAULTS"))
	if err != nil {
		t.Skip("SKIPPED: `make soak` runs this")
	}
	seed, err := strconv.ParseUint(os.Getenv("SEED"), 10, 64)
	if err != nil {
		seed = rand.Uint64N(1e9)
	}
	t.Logf("to replay this: make soak SEED=%d FAULTS=%d", seed, count)
	hosts := newHosts(t, soakNodes+1)
	s := soak{hosts: hosts[:soakNodes], spare: hosts[soakNodes]}
	dumpOthers(s.hosts)
	for i := range s.hosts {
		// The kubelet's back-off alone may take five minutes.
		s.hosts[i].Patience = 10 * time.Minute
		s.hosts[i].configure(s.specOf(i))
		s.disks = append(s.disks, newDisk(s.hosts[i]))
	}
	h := s.hosts[0]
	h.putChart("shop")
	form(s.hosts, soakServers)
	replicated(h, s.hosts)
	intact, unchanged := h.database(), s.applications()
	// Each client sits on an agent and calls one server, and one more goes through that agent's balancer.
	direct := directClients(s.hosts[3], s.hosts[:soakServers])
	traffic := startTraffic(h, append(direct, s.hosts[4].adminAPI(h, localBalancer))...)

	kinds, began := map[string]int{}, time.Now()
	for number, f := range faultsOf(seed, count) {
		struck := time.Now()
		t.Logf("%3d at %4.0fs: %s %s on %v, for %s", number+1, time.Since(began).Seconds(), f.kind, f.victim, f.nodes, f.lasts)
		s.strike(number, f)
		for _, i := range f.nodes {
			s.hosts[i].AwaitHealthy()
		}
		traffic.awaitWrites(h, 0, 1, 2, 3)
		unchanged(h)
		if kinds[f.kind]++; t.Failed() {
			t.Fatalf("fault %d has failed, after %s", number+1, time.Since(struck))
		}
	}
	awaitHealthy(s.hosts...)
	h.awaitVoters(soakServers)
	h.Kubectl("wait", "--for", "jsonpath={.status.readyReplicas}=5", "deployment/web", "--timeout", h.Patience.String())
	intact(h)
	h.awaitNo("orphaned")
	traffic.check(h, direct...)
	h.Eventually("the members to agree on their data", func() error {
		hashes := regexp.MustCompile(`"hash":\d+`).FindAllString(h.Run("keelson", "etcdctl", "endpoint", "hashkv", "--cluster", "-w", "json"), -1)
		return expect(len(hashes) == soakServers && len(slices.Compact(hashes)) == 1, "%v", hashes)
	})
	t.Logf("%d faults in %s: %v", count, time.Since(began).Round(time.Second), kinds)
}
