package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	moveLimit      = 15 * time.Second
	serviceAddress = "10.99.0.101"
)

// floating is an address, and a URL at it that answers 200.
type floating struct{ address, url string }

// vipWatch looks at floating addresses from a host that is no node.
type vipWatch struct {
	servers []host
	client  *http.Client
	// off names the server that has no power, and so no addresses to look at.
	off string
}

func (w *vipWatch) holders(h host, f floating) (names []string) {
	for _, server := range h.within(w.servers) {
		if server.Name != w.off && server.hasAddress(f.address) {
			names = append(names, server.Name)
		}
	}
	return names
}

// served succeeds when an address has exactly one holder, which is not the one named, and answers.
func (w *vipWatch) served(h host, f floating, not string) error {
	if holders := w.holders(h, f); len(holders) != 1 || holders[0] == not {
		return fmt.Errorf("%s is held by %v", f.address, holders)
	}
	response, err := w.client.Get(f.url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return expect(response.StatusCode == http.StatusOK, "%s answers %s", f.url, response.Status)
}

func (w *vipWatch) await(h host, not string, all ...floating) {
	h.T.Helper()
	for _, f := range all {
		h.Eventually(f.address+" to be served", func() error { return w.served(h, f, not) })
	}
}

// settle waits until every server stands for election, and the addresses have stayed for longer than kube-vip
// takes to put a missing one back.
func (w *vipWatch) settle(h host, all ...floating) {
	h.T.Helper()
	for _, server := range h.within(w.servers) {
		server.AwaitHealthy()
		server.Eventually("kube-vip to run on "+server.Name, func() error { return expect(server.kubeVIP() != "", "it does not") })
	}
	since := time.Now()
	h.Eventually("one steady holder", func() error {
		for _, f := range all {
			if err := w.served(h, f, ""); err != nil {
				h.T.Logf("not steady yet: %v", err)
				since = time.Now()
				return err
			}
		}
		return expect(time.Since(since) > 5*time.Second, "it is new")
	})
}

func (w *vipWatch) holder(h host, f floating) host {
	h.T.Helper()
	holders := w.holders(h, f)
	if len(holders) != 1 {
		h.T.Fatalf("%s is held by %v", f.address, holders)
	}
	return w.servers[slices.IndexFunc(w.servers, func(s host) bool { return s.Name == holders[0] })].in(h.T)
}

// kubeVIP returns the id of the running container.
func (h host) kubeVIP() string {
	h.T.Helper()
	return strings.TrimSpace(h.Run("keelson", "crictl", "ps", "--quiet", "--name", "kube-vip"))
}

func kubeVIPArchive(t *testing.T) []byte {
	t.Helper()
	path := os.Getenv("KUBE_VIP_IMAGE")
	if path == "" {
		t.Skip("SKIPPED, NEITHER KUBE-VIP NOR FAIL-OVER WAS TESTED: run `make test-vip KUBE_VIP_IMAGE=FILE` with an image archive of kube-vip")
	}
	archive, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

func TestVIPWithEitherKeyAlone(t *testing.T) {
	archive := kubeVIPArchive(t)
	hosts := newHosts(t, 2)
	h, outside := hosts[0], hosts[1]
	outside.InstallDemo()
	h.StartServer()
	h.AwaitHealthy()
	image := strings.Fields(h.Pipe(archive, "keelson", "image", "import", "-"))[0]
	set := func(h host, keys, more string) {
		// With the address in the certificates all along, the API server never restarts.
		h.configure(fmt.Sprintf("  tlsSANs: [%s]\n  vip: {image: %q, %s}\n%s", vipAddress, image, keys, more))
		h.reload()
		h.AwaitHealthy()
	}
	h.step("a pool, whose one address passes to a Service that has waited for it", func(h host) {
		set(h, "pool: ["+serviceAddress+"]", "")
		spreadDemo(h, h)
		h.createLoadBalancer("first", "selector: {at: "+h.Name+"}")
		outside.in(h.T).Prints("Hello from on-", rig.Demo, "get", httpURL(serviceAddress, "80"))
		h.createLoadBalancer("second", "selector: {at: "+h.Name+"}")
		h.Prints("PoolExhausted", "keelson", "kubectl", "events", "--for", "service/second")
		h.Kubectl("delete", "service", "first")
		h.Prints(serviceAddress, "keelson", "kubectl", "get", "service", "second", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}")
		h.Eventually("the address to be held", func() error { return expect(h.hasAddress(serviceAddress), "it is not") })
		outside.in(h.T).Prints("Hello from on-", rig.Demo, "get", httpURL(serviceAddress, "80"))
	})
	h.step("no address outside the pool is ever announced", func(h host) {
		const spare, gateway = "10.99.0.102", "10.99.0.150"
		set(h, "pool: ["+serviceAddress+", "+spare+", 10.99.0.103]", "")
		_, err := h.Start("/var/log/addresses", "ip", "monitor", "address")
		h.Must(err)
		pinned := func(name, address string) {
			h.apply(fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {kube-vip.io/loadbalancerIPs: %q}},
				spec: {type: LoadBalancer, selector: {at: %s}, ports: [{port: 80, targetPort: 8080}]}}`, name, address, h.Name))
		}
		pinned("inside", spare)
		outside.in(h.T).Prints("Hello from on-", rig.Demo, "get", httpURL(spare, "80"))
		pinned("pinned", gateway)
		h.createLoadBalancer("asks", "loadBalancerIP: "+gateway+", selector: {at: "+h.Name+"}")
		h.Prints("AddressOutsidePool", "keelson", "kubectl", "events", "--for", "service/pinned")
		outside.in(h.T).Prints("Hello from on-", rig.Demo, "get", httpURL("10.99.0.103", "80"))
		h.Contains(h.file("/var/log/addresses"), spare)
		h.Lacks(h.file("/var/log/addresses"), gateway)

		set(h, "pool: ["+serviceAddress+"]", "")
		h.Prints("AddressOutsidePool", "keelson", "kubectl", "events", "--for", "service/inside")
		time.Sleep(20 * time.Second) // kube-vip puts back an address that it still counts as its own
		for range 10 {
			h.Equal("it holds an address that has left the pool", h.hasAddress(spare) || h.hasAddress("10.99.0.103"), false)
			time.Sleep(time.Second)
		}
		outside.in(h.T).Prints("Hello from on-", rig.Demo, "get", httpURL(serviceAddress, "80"))
	})
	h.step("an address", func(h host) {
		set(h, "address: "+vipAddress, "")
		outside.in(h.T).Prints("", rig.Demo, "knock", vipAddress+":6443")
		h.awaitReleased(serviceAddress)
	})
	h.step("an address under the profile cis", func(h host) {
		const other = "10.99.0.102"
		set(h, "address: "+other, "  profile: cis\n")
		outside.in(h.T).Prints("", rig.Demo, "knock", other+":6443")
		h.awaitCleanAudit()
		set(h, "address: "+vipAddress, "")
		outside.in(h.T).Prints("", rig.Demo, "knock", vipAddress+":6443")
	})
	h.step("disabled", func(h host) {
		set(h, "address: "+vipAddress, "  disable: [kube-vip]\n")
		h.awaitReleased(vipAddress)
		h.Eventually("kube-vip to end", func() error { return expect(h.kubeVIP() == "", "it runs") })
	})
}

func TestVIPFailover(t *testing.T) {
	archive := kubeVIPArchive(t)
	hosts := newCluster(t, 3, 1, 1)
	h, servers, agent, outside := hosts[0], hosts[:3], hosts[3], hosts[4]
	t.Cleanup(func() {
		for _, server := range servers {
			if t.Failed() {
				t.Logf("%s:\n%s", server.Name, server.Exec(nil, "sh", "-c", "ip -br addr show eth0; keelson logs -n 40 kube-vip").Stdout)
			}
		}
	})
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(h.file("/etc/kubernetes/pki/ca.crt")))
	w := &vipWatch{servers: servers, client: &http.Client{Timeout: time.Second, Transport: &http.Transport{
		DialContext: outside.Dial, DisableKeepAlives: true, TLSClientConfig: &tls.Config{RootCAs: roots},
	}}}
	apiAt := func(address string) floating {
		return floating{address, "https://" + net.JoinHostPort(address, "6443") + "/readyz"}
	}
	api, service := apiAt(vipAddress), floating{serviceAddress, httpURL(serviceAddress, "80")}

	var image string
	for _, server := range servers {
		image = strings.Fields(server.Pipe(archive, "keelson", "image", "import", "-"))[0]
	}
	setVIP := func(h host, address string) {
		h.configure(fmt.Sprintf("  vip: {image: %q, address: %q, pool: [10.99.0.101-10.99.0.109]}\n", image, address))
		h.signal("HUP", h.Status().PID)
	}
	h.step("one server's config gives the API and a Service their addresses", func(h host) {
		spreadDemo(h, agent.in(h.T))
		h.createLoadBalancer("web", "selector: {at: "+agent.Name+"}")
		setVIP(h, vipAddress)
		w.settle(h, api, service)
		h.Prints(serviceAddress, "keelson", "kubectl", "get", "service", "web", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}")
		h.Must(outside.adminAPI(h, vipAddress+":6443").CoreV1().RESTClient().Get().Resource("nodes").Do(context.Background()).Error())
		for _, server := range h.within(servers) {
			server.Lacks(server.Run("keelson", "logs", "-n", "-1", "kube-vip"), "forbidden: User \"keelson:kube-vip\" cannot watch", "cannot list", "cannot update")
		}
	})
	h.step("SIGTERM to the supervisor moves nothing", func(h host) {
		holder := w.holder(h, api)
		before := holder.kubeVIP()
		holder.end("TERM", holder.Status().PID)
		h.Must(w.served(h, api, ""))
		holder.restart("server")
		holder.AwaitHealthy()
		h.Equal("the holder", w.holder(h, api).Name, holder.Name)
		h.Equal("its kube-vip", holder.kubeVIP(), before)
	})

	// Each fault returns what ends it.
	signalling := func(signal string, container func(host) string) func(host) func() {
		return func(v host) func() {
			id := container(v)
			v.Run("keelson", "ctr", "tasks", "kill", "--signal", signal, id)
			return func() { v.Exec(nil, "keelson", "ctr", "tasks", "kill", "--signal", "SIGCONT", id) } // unless it has ended
		}
	}
	apiServer := func(v host) string {
		return strings.TrimSpace(v.Run("keelson", "crictl", "ps", "--quiet", "--name", "kube-apiserver"))
	}
	for _, fault := range []struct {
		name  string
		of    floating
		begin func(host) (end func())
		// mayStay is set where the holder may be back before its lease has run out.
		mayStay bool
	}{
		{name: "keelson stop", of: api, begin: func(v host) func() {
			stopped := make(chan error, 1)
			go func() { stopped <- v.SandboxHost.Command(context.Background(), "keelson", "stop").Run() }()
			return func() { v.Must(<-stopped); v.restart("server") }
		}},
		{name: "a power cut", of: api, begin: func(v host) func() {
			v.Must(v.Do("cut"))
			w.off = v.Name
			return func() { v.Must(v.box.Up()); w.off = ""; v.restart("server") }
		}},
		{name: "a frozen API server", of: api, begin: signalling("SIGSTOP", apiServer)},
		{name: "a stopped API server", of: api, begin: func(v host) func() {
			const manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
			v.Run("mv", manifest, "/tmp/apiserver.yaml")
			return func() { v.Run("mv", "/tmp/apiserver.yaml", manifest) }
		}},
		{name: "a killed kube-vip", of: api, begin: signalling("SIGKILL", host.kubeVIP), mayStay: true},
		{name: "a killed kube-vip that stays away", of: service, begin: func(v host) func() {
			kubelet := v.Status().Component("kubelet").PID
			v.signal("STOP", kubelet)
			signalling("SIGKILL", host.kubeVIP)(v)
			return func() { v.signal("CONT", kubelet) }
		}},
		{name: "a frozen kube-vip", of: service, begin: signalling("SIGSTOP", host.kubeVIP)},
		{name: "a partition", of: api, begin: func(v host) func() {
			v.Must(v.Do("partition"))
			return func() { v.Must(v.Do("heal")) }
		}},
	} {
		h.step(fault.name, func(h host) {
			victim := w.holder(h, fault.of)
			not := victim.Name
			if fault.mayStay {
				not = ""
			}
			before, began := victim.kubeVIP(), time.Now()
			end := fault.begin(victim)
			if fault.mayStay {
				h.Eventually("another kube-vip", func() error { id := victim.kubeVIP(); return expect(id != "" && id != before, "there is none") })
			}
			w.await(h, not, api, service)
			took := time.Since(began).Round(100 * time.Millisecond)
			load, _ := os.ReadFile("/proc/loadavg")
			h.T.Logf("%s on %s: after %s the API is at %v and the Service at %v (load %.5s)", fault.name, victim.Name, took, w.holders(h, api), w.holders(h, service), load)
			if took > moveLimit {
				t.Errorf("%s: the addresses took %s to move, and the limit is %s", fault.name, took, moveLimit)
			}
			end()
			w.settle(h, api, service)
		})
	}

	h.step("no node has taken a floating address for its own", func(h host) {
		h.Lacks(h.Kubectl("get", "nodes,endpointslices", "-o", "jsonpath={..addresses}"), vipAddress, serviceAddress)
	})
	api6 := apiAt("fd00:99::100")
	h.step("the address changes to one of IPv6", func(h host) {
		for i, each := range h.within(hosts) {
			each.Run("ip", "addr", "add", fmt.Sprintf("fd00:99::%d/64", i+1), "dev", "eth0", "nodad")
		}
		setVIP(h, api6.address)
		w.await(h, "", api6)
		w.settle(h, api6, service)
		h.Equal("holders of the old address", len(w.holders(h, api)), 0)
	})
	h.step("a removed server lets go", func(h host) {
		victim := w.holder(h, api6)
		other := servers[slices.IndexFunc(servers, func(s host) bool { return s.Name != victim.Name })].in(h.T)
		other.Run("keelson", "node", "remove", "--yes", victim.Name)
		w.await(h, victim.Name, api6, service)
	})
}
