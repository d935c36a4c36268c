package e2e

import (
	"fmt"
	"strings"
	"time"
)

// The operators' accidents of the soak. The first server has the applications' sources.

const (
	soakSpec  = "  kubelet: {config: {evictionPressureTransitionPeriod: 5s}}\n"
	soakFiles = 4
)

// onSources lists the accidents that hit the first server, and onAnyNode the others.
func onSources() []string {
	return []string{"missing config", "half-written config", "missing manifests", "half-written manifests", "restored copy"}
}

func onAnyNode() []string { return []string{"bad setting", "reload on a full disk", "lost address"} }

func (s soak) specOf(i int) string {
	if i > 0 {
		return soakSpec
	}
	return soakSpec + "  # What the cluster runs.\n  disable: [metrics-server]\n  charts: {shop: {chart: /srv/shop.tgz}}\n"
}

func (s soak) writeManifests() {
	for i := range soakFiles {
		s.hosts[0].write(fmt.Sprintf("%sapp-%d.yaml", manifestsDir, i), configMap(fmt.Sprint("head-", i), "x")+configMap(fmt.Sprint("tail-", i), "x"))
	}
}

// applications installs them, and returns a check that no object has been deleted or made again.
func (s soak) applications() (unchanged func(host)) {
	h := s.hosts[0]
	s.writeManifests()
	objects := []string{"configmap/shop", "deployment/database", "pvc/database"}
	for i := range soakFiles {
		objects = append(objects, fmt.Sprint("configmap/head-", i), fmt.Sprint("configmap/tail-", i))
	}
	return h.watch(objects...)
}

// notice has a node see what has happened to its files, by a reload or by a start, and leaves it time to act on that.
func (s soak) notice(f fault) {
	h := s.hosts[f.nodes[0]]
	if f.atStart {
		h.end("KILL", h.Status().PID)
		s.start(f.nodes[0])
	} else {
		h.reload()
	}
	time.Sleep(pastTheGrace)
}

func (s soak) blunder(number int, f fault) {
	h, spec := s.hosts[f.nodes[0]], s.specOf(f.nodes[0])
	switch f.kind {
	case "missing config":
		h.Run("rm", configFile)
		s.notice(f)
	case "half-written config":
		whole := h.file(configFile)
		h.write(configFile, whole[:[]int{0, strings.Index(whole, "cluster runs"), strings.Index(whole, "shop.tgz")}[number%3]])
		f.atStart = f.atStart && number%3 < 2 // a supervisor does not start with a config that cannot be read
		s.notice(f)
	case "missing manifests":
		h.Run("mv", manifestsDir, dataDir+"/away")
		s.notice(f)
		h.Sh("rm -rf " + manifestsDir + "; mv " + dataDir + "/away " + manifestsDir)
	case "half-written manifests":
		h.Sh("cd " + manifestsDir + "; truncate -s 70 app-0.yaml; : >app-1.yaml; rm app-2.yaml")
		s.notice(f)
		s.writeManifests()
	case "bad setting":
		h.configure(strings.Replace(spec, "kubelet: {", "kubelet: {extraArgs: [--max-pods=many], ", 1))
		h.Contains(h.Fails(1, "keelson", "reload"), "was taken back")
		h.AwaitHealthy()
	case "reload on a full disk":
		label := fmt.Sprint("fault-", number)
		h.configure(strings.Replace(spec, "5s}", fmt.Sprint("5s, maxPods: ", 111+number, "}"), 1) + "  nodeLabels: {" + label + ": seen}\n")
		free := h.fill(0)
		h.Exec(nil, "keelson", "reload", "--timeout", "10s")
		time.Sleep(f.lasts)
		free()
		s.hosts[0].shows(label, "node", h.Name, "--show-labels")
	case "lost address":
		prefix := strings.Fields(h.Sh("ip -4 -br addr show eth0"))[2]
		h.Sh("ip link add other type veth peer name other-peer; ip addr add 192.0.2.5/24 dev other; ip link set other up; ip link set other-peer up; ip addr del " + prefix + " dev eth0")
		time.Sleep(10*time.Second + f.lasts)
		h.Sh("ip addr add " + prefix + " dev eth0")
		h.Equal("the address", h.AwaitHealthy().Address, h.Node.Address)
		h.Sh("ip link del other")
		return
	case "restored copy":
		h.Sh("rm -f /var/saved; keelson snapshot save --file /var/saved")
		restoreCopy(h, s.spare, "/var/saved")
		h.Must(s.spare.Do("heal"))
		time.Sleep(15*time.Second + f.lasts)
		s.spare.Run("keelson", "reset", "--yes", "--purge")
		for _, server := range s.hosts[:soakServers] {
			server.Lacks(server.Run("ls", dataDir+"/etcd"), "set-aside")
		}
		return
	}
	h.configure(spec)
	h.Prints("", "keelson", "reload")
}
