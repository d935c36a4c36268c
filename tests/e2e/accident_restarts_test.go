package e2e

import (
	"strings"
	"testing"
	"time"
)

func TestAccidentsToTheAddress(t *testing.T) {
	accident(t)
	h := newHost(t)
	h.StartServer()
	h.AwaitHealthy()
	prefix := strings.Fields(h.Sh("ip -4 -br addr show eth0"))[2]
	const otherLink = "ip link add storage type veth peer name storage-peer; ip addr add 192.0.2.5/24 dev storage; ip link set storage up; ip link set storage-peer up; "
	back := func(h host) {
		h.Sh("ip addr add " + prefix + " dev eth0")
		time.Sleep(10 * time.Second)
		h.Equal("the address", h.AwaitHealthy().Address, h.Node.Address)
	}
	h.try("a lease is lost for a while", func(h host) {
		h.Sh(otherLink + "ip addr del " + prefix + " dev eth0")
		time.Sleep(20 * time.Second)
		said := h.Sh("keelson status || :")
		back(h)
		h.Contains(said, "on the link eth0, which has no IPv4 address now")
		h.awaitNo("address-lost")
	})
	h.try("a lease comes late at boot", func(h host) {
		h.whileDown("server", otherLink+"ip addr del "+prefix+" dev eth0")
		time.Sleep(20 * time.Second)
		back(h)
	})
	h.try("the same link gets another", func(h host) {
		h.Sh("ip addr del " + prefix + " dev eth0; ip addr add 10.99.0.77/24 dev eth0")
		h.Eventually("the new address", func() error { return expect(h.Status().Address == "10.99.0.77", "it is %s", h.Status().Address) })
		h.AwaitHealthy()
	})
}

func TestAccidentsToImages(t *testing.T) {
	accident(t)
	hosts := newHosts(t, 2)
	h := hosts[0]
	h.write("/etc/hosts", "127.0.0.1 localhost\n"+hosts[1].Node.Address+" registry.test\n")
	registry := hosts[1].serveRegistry("5000", h.selfSigned("registry.test"), nil, byPassword("secret"))
	h.write("/etc/keelson/registries.yaml", "configs: {'registry.test:5000': {tls: {ca_file: /etc/keelson/registry.test.crt}}}\n")
	h.StartServer()
	h.AwaitHealthy()

	h.try("a restart moves no tag", func(h host) {
		const tag = "example.test/app:1"
		meaning := func() string { return h.Sh("keelson ctr images list name==" + tag + " | awk 'NR > 1 { print $3 }'") }
		h.write(dataDir+"/images/app.tar", string(dockerArchive(h, tag, demoVariant(h, "old"))))
		h.Prints(tag, "keelson", "image", "list")
		old := meaning()
		h.Pipe(dockerArchive(h, tag, demoVariant(h, "new")), "keelson", "image", "import", "-")
		imported := meaning()
		h.Equal("the import has moved it", imported != old, true)
		h.whileDown("server", "true")
		h.AwaitHealthy()
		h.Equal("the tag", meaning(), imported)
	})
	h.try("an imported image is for every pod, after one has pulled it with a Secret", func(h host) {
		name := registry.Host + "/team/app:1"
		registry.push(h, "team/app")
		h.Pipe(dockerArchive(h, name, demoVariant(h, registry.Host+"/team/app")), "keelson", "image", "import", "-")
		h.Kubectl("create", "secret", "docker-registry", "pull", "--docker-server", registry.Host, "--docker-username", "robot", "--docker-password", "secret")
		h.Kubectl("run", "puller", "--image", name, "--image-pull-policy", "Always", "--overrides", `{"spec": {"imagePullSecrets": [{"name": "pull"}]}}`)
		h.shows("Running", "pod", "puller")
		h.Kubectl("run", "plain", "--image", name)
		h.shows("Running", "pod", "plain")
		h.Equal("it is pinned", h.images()[name], true)
	})
}

func TestAccidentsToFiles(t *testing.T) {
	accident(t)
	h := newHost(t)
	h.StartServer()
	h.AwaitHealthy()
	intact := h.database()
	h.mark("first")

	h.try("Ctrl-C in a snapshot is no damage", func(h host) {
		h.Run("keelson", "stop")
		defer func() { h.restart("server"); h.AwaitHealthy() }()
		for _, delay := range []string{"0.3", "0.5", "0.8", "1.2", "2"} {
			h.Lacks(h.Sh("timeout --preserve-status -s INT "+delay+" keelson snapshot save 2>&1 || :"), "damaged", "cannot read")
		}
	})
	h.try("memory and process pressure show", func(h host) {
		const soon = "  kubelet:\n    config:\n      evictionPressureTransitionPeriod: 5s\n"
		// With a grace period of a day, the kubelet reports the pressure and evicts nothing.
		h.configure(soon + "      evictionSoft: {memory.available: 99.9%, pid.available: 99.9999%}\n      evictionSoftGracePeriod: {memory.available: 24h, pid.available: 24h}\n")
		h.reload()
		defer h.change(soon)
		h.says("short of memory", "short of process ids")
		h.Equal("healthy", h.Status().Healthy, false)
	})
	h.try("one bit of node.json flips", func(h host) {
		const record, duplicate = dataDir + "/node.json", "/etc/kubernetes/keelson.json"
		h.Run("keelson", "stop")
		good := h.file(record)
		defer func() { h.write(record, good); h.write(duplicate, good); h.restart("server"); h.AwaitHealthy() }()
		h.write(record, strings.Replace(good, `"nodeName": "host1"`, `"nodeName": "host3"`, 1))
		said := h.Exec(nil, "timeout", "20", "keelson", "server").Stderr
		h.Equal("the copy", h.file(duplicate), good)
		h.Contains(said, "node.json is damaged", "0600 "+duplicate+" "+record)
	})
	h.try("the write-ahead log has lost its end", func(h host) {
		h.whileDown("server", "truncate -s 300K "+dataDir+"/etcd/member/wal/*.wal")
		h.says("the write-ahead log is cut short", "keelson repair quorum")
		h.Lacks(h.Sh("keelson status || :"), "waits for a quorum")
		h.Run("keelson", "repair", "quorum", "--yes")
		h.hasMarks("first")
		intact(h)
	})
}
