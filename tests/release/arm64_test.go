package release

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// qemu-user cannot make namespaces for a container, so each program runs by itself.
func TestARM64(t *testing.T) {
	h := newHost(t, "keelson-arm64")
	arm := func(args ...string) []string { return append([]string{"qemu-aarch64"}, args...) }
	const file, dir = "/srv/keelson-arm64", "/var/lib/keelson/versions/"
	var version struct{ Build, Platform, Kubernetes, Etcd, Containerd, Runc, CNIPlugins, CoreDNS, Crictl, Pause string }
	h.Must(json.Unmarshal([]byte(h.Run(arm(file, "version", "-o", "json")...)), &version))
	h.Equal("the platform", version.Platform, "linux/arm64")

	// A first boot makes the keys, unpacks the payload and writes the config. It ends there: qemu-user has no nftables.
	pid, err := h.Machine.Start(rig.ServerLog, arm(file, "server")...)
	h.Must(err)
	h.Eventually("the supervisor to give up", func() error { _, err := h.Try("sh", "-c", "! kill -0 $0", strconv.Itoa(pid)); return err })
	h.Contains(h.Run("cat", rig.ServerLog), "programs ", "files ")
	at := func(name string) string { return dir + version.Build + "/" + name }

	bare := func(v string) string { return strings.TrimPrefix(v, "v") }
	for _, c := range []struct{ program, flag, want string }{
		{"runc", "--version", "libseccomp: 2."}, {"containerd-shim-runc-v2", "-v", version.Containerd}, {"crictl", "--version", version.Crictl},
		{"bridge", "", version.CNIPlugins}, {"host-local", "", version.CNIPlugins}, {"portmap", "", version.CNIPlugins}, {"bandwidth", "", version.CNIPlugins},
		{"coredns", "-version", "linux/arm64"}, {"pause", "-v", version.Pause}, {"balancer", "-h", "usage: balancer"}, {"sandbox", "", "sandbox"},
		{"kubelet", "--version", version.Kubernetes}, {"kube-proxy", "--version", version.Kubernetes},
		{"containerd", "--version", version.Containerd}, {"etcd", "--version", bare(version.Etcd)},
	} {
		said := h.Exec(nil, arm(strings.Fields(at(c.program)+" "+c.flag)...)...)
		h.Contains(said.Stdout+said.Stderr, c.want)
	}

	// The control plane and the runtime, with the node's own keys and config.
	start := func(script string) {
		_, err := h.Machine.Start("/var/log/arm.log", "sh", "-c", "cd "+at("")+" && exec qemu-aarch64 "+script)
		h.Must(err)
	}
	start("./containerd --config /var/lib/keelson/config/containerd.toml")
	start("./etcd --data-dir /srv/etcd")
	start(`-0 kube-apiserver ./keelson --etcd-servers http://127.0.0.1:2379 --advertise-address ` + h.Address + ` --service-account-issuer keelson $(for pair in \
		client-ca-file=ca.crt tls-cert-file=apiserver.crt tls-private-key-file=apiserver.key service-account-key-file=sa.pub service-account-signing-key-file=sa.key; \
		do echo --${pair%=*}=/etc/kubernetes/pki/${pair#*=}; done)`)
	h.Prints("RuntimeReady", arm(at("crictl"), "-r", "unix:///run/keelson/containerd/containerd.sock", "info")...)
	kubectl := func(args ...string) []string {
		return arm(append([]string{file, "kubectl", "--kubeconfig", "/etc/kubernetes/super-admin.conf", "-s", "https://127.0.0.1:6443"}, args...)...)
	}
	h.Prints(`"platform": "linux/arm64"`, kubectl("get", "--raw", "/version")...)
	h.Prints("created", kubectl("create", "configmap", "from-arm", "--from-literal", "said=stored")...)
	h.Contains(h.Run(kubectl("get", "configmap", "from-arm", "-o", "yaml")...), "said: stored")
}
