package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// These tests hold the cluster to its stated limits, which are those of a machine that is not short of CPU.
const (
	resumeLimit = 10 * time.Second
	returnLimit = 30 * time.Second
)

// readiness returns the nodes that are not Ready, or false if the API did not say.
func readiness(api kubernetes.Interface) (notReady []string, known bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, false
	}
	for _, node := range nodes.Items {
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			notReady = append(notReady, node.Name)
		}
	}
	return notReady, true
}

// readySince says since when each node's Ready condition has been what it is, which shows even a brief change.
func (h host) readySince(except string) string {
	h.T.Helper()
	return h.Kubectl("get", "nodes", "--field-selector", "metadata.name!="+except, "-o",
		`jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")]['status','lastTransitionTime']}{"\n"}{end}`)
}

func TestLongServerFaults(t *testing.T) {
	long(t)
	hosts := newCluster(t, 3, 2, 0)
	h := hosts[0]
	watcher := hosts[3].adminAPI(h, localBalancer)
	direct := directClients(hosts[4], hosts[:3])
	// The first two go through the agents' balancers. The others each stay with one server, sound or not.
	traffic := startTraffic(h, append([]kubernetes.Interface{hosts[3].adminAPI(h, localBalancer), hosts[4].adminAPI(h, localBalancer)}, direct...)...)
	checkResumed := func(h host, since time.Time) {
		gap := max(traffic.longestGap(0, since), traffic.longestGap(1, since))
		h.T.Logf("the longest that an agent's client went without a write: %s", gap)
		h.Equal("writes resume in time", gap <= resumeLimit, true)
	}
	awaitNotReady := func(h host, want ...string) {
		h.Eventually(fmt.Sprint("the nodes that are not Ready to be ", want), func() error {
			time.Sleep(time.Second)
			got, known := readiness(watcher)
			return expect(known && slices.Equal(got, want), "they are %v", got)
		})
	}

	for _, fault := range []struct {
		name       string
		begin, end func(host)
	}{
		{"loses power", func(v host) { v.Must(v.Do("cut")) }, func(v host) { v.Must(v.box.Up()); v.restart("server") }},
		{"is partitioned", func(v host) { v.Must(v.Do("partition")) }, func(v host) { v.Must(v.Do("heal")) }},
		{"is frozen", func(v host) { v.Sh("kill -STOP -1") }, func(v host) { v.Sh("kill -CONT -1") }},
	} {
		for i := range 3 {
			h.step(hosts[i].Name+" "+fault.name, func(h host) {
				victim, other := hosts[i].in(h.T), hosts[(i+1)%3].in(h.T)
				// Each is the leader when it fails, which is the harder case.
				if leader := leaderOf(h.within(hosts[:3])); leader.Name != victim.Name {
					id := regexp.MustCompile(`(?m)^(\w+), started, ` + victim.Name).FindStringSubmatch(leader.Run("keelson", "etcdctl", "member", "list"))[1]
					leader.Run("keelson", "etcdctl", "move-leader", id)
				}
				traffic.awaitWrites(h, 0, 1, 2, 3, 4)
				before, began := other.readySince(victim.Name), time.Now()
				fault.begin(victim)
				// By now a healthy node that had lost the API would have been marked too.
				awaitNotReady(h, victim.Name)
				time.Sleep(10 * time.Second)
				if fault.name == "is partitioned" {
					// A stream that outlived the partition would stay silent long after it.
					h.Equal("etcd's streams from "+victim.Name, other.Sh("ss -Htn state established dst "+victim.Node.Address+":2380 | awk '$2 == 0'"), "")
				}
				fault.end(victim)
				victim.AwaitHealthy()
				awaitNotReady(h)
				checkResumed(h, began)
				h.Equal("the other nodes' readiness", other.readySince(victim.Name), before)
			})
		}
	}
	h.step("an API server accepts connections but hangs", func(h host) {
		victim := hosts[1].in(h.T)
		// The balancer spreads connections, and the certificate tells where one went.
		var held *tls.Conn
		h.Eventually("a connection to "+victim.Name, func() error {
			conn, err := hosts[3].Dial(h.T.Context(), "tcp", localBalancer)
			h.Must(err)
			held = tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
			h.T.Cleanup(func() { conn.Close() })
			h.Must(held.Handshake())
			return held.ConnectionState().PeerCertificates[0].VerifyHostname(victim.Name)
		})
		before, container := h.readySince("nobody"), victim.Status().Component("kube-apiserver").Container
		victim.Run("keelson", "ctr", "tasks", "kill", "--signal", "SIGSTOP", container)
		began := time.Now()
		h.Must(held.SetReadDeadline(began.Add(resumeLimit)))
		_, err := held.Read(make([]byte, 1))
		h.T.Logf("the balancer closed the connection after %s", time.Since(began).Round(100*time.Millisecond))
		h.Equal("the connection is closed in time", errors.Is(err, os.ErrDeadlineExceeded), false)
		time.Sleep(80 * time.Second) // a change of the controller manager's leader, and then its patience with a node
		h.Equal("the nodes' readiness, its own too", h.readySince("nobody"), before)
		victim.Exec(nil, "keelson", "ctr", "tasks", "kill", "--signal", "SIGCONT", container) // unless its probe has ended it
		victim.AwaitHealthy()
		checkResumed(h, began)
	})
	h.step("every server loses power", func(h host) {
		servers := h.within(hosts[:3])
		for _, server := range servers {
			h.Must(server.Do("cut"))
		}
		h.Must(h.box.Up())
		servers[2].restart("server")
		servers[2].Prints("etcd has no quorum, which takes 2 of its 3 servers", "sh", "-c", "keelson status; true")
		servers[0].restart("server")
		servers[1].restart("server")
		awaitHealthy(h.within(hosts)...)
		traffic.awaitWrites(h, 0, 1, 2, 3, 4)
	})
	traffic.check(h, direct...)
}

func TestLongQuorumReturns(t *testing.T) {
	long(t)
	hosts := newCluster(t, 3, 0, 0)
	stays, reboots := hosts[0], hosts[1]
	stays.Kubectl("create", "configmap", "before")
	// One server runs on without a quorum. Another boots without one, so that its API server keeps exiting.
	stays.Must(errors.Join(hosts[2].Do("cut"), reboots.Do("partition")))
	reboots.powerCycle()
	stays.Must(reboots.Do("partition"))
	reboots.restart("server")
	time.Sleep(10 * time.Minute)

	for _, h := range []host{stays, reboots} {
		status := h.Status()
		h.Equal("quorum, voters and tolerated failures on "+h.Name, fmt.Sprint(status.Etcd.Quorum, status.Etcd.Voters, status.Etcd.Tolerates), "false 3 0")
		h.Equal("members", len(status.Etcd.Members), 3)
	}
	// Quorum returns at the worst moment: just after an exit, with minutes of back-off to come.
	reboots.Patience = 6 * time.Minute
	reboots.Eventually("the API server to be in its back-off", func() error {
		time.Sleep(2 * time.Second)
		var list struct {
			Containers []struct {
				State     string
				CreatedAt int64 `json:",string"`
				Metadata  struct{ Attempt int }
			}
		}
		reboots.Must(json.Unmarshal([]byte(reboots.Run("keelson", "crictl", "ps", "--all", "--latest", "--name", "kube-apiserver", "-o", "json")), &list))
		c := list.Containers[0]
		return expect(c.State == "CONTAINER_EXITED" && c.Metadata.Attempt >= 6 && time.Since(time.Unix(0, c.CreatedAt)) < 4*time.Minute, "it is %+v", c)
	})
	stays.Must(reboots.Do("heal"))
	healed := time.Now()
	for _, h := range []host{stays, reboots} {
		h.Prints("ok", "keelson", "kubectl", "get", "--raw", "/readyz", "--request-timeout", "2s")
		t.Logf("the API on %s is ready after %s", h.Name, time.Since(healed).Round(100*time.Millisecond))
		h.Equal("the API is ready in time", time.Since(healed) <= returnLimit, true)
	}
	reboots.Patience = stays.Patience // less than the back-off of the other static pods
	awaitHealthy(stays, reboots)
	t.Logf("both are healthy after %s", time.Since(healed).Round(100*time.Millisecond))
	reboots.Contains(reboots.Run("keelson", "logs", "-n", "-1"), "starting kube-apiserver without waiting for the kubelet's back-off")
	t.Logf("healed at %s:\n%s", healed.UTC().Format(time.TimeOnly), reboots.Sh("keelson logs -n 60 | grep -v '  |' | cut -c-160"))
	reboots.Kubectl("get", "configmap", "before")
}
