package e2e

import (
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

func TestReload(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	// Each is a flag of its component, with a value that the component refuses.
	h.configure("  apiServer:\n    extraArgs: [--event-ttl=long]\n  etcd:\n    extraArgs: [--snapshot-count=many]\n")
	h.StartServer()

	h.step("a child that crash-loops shows its last lines", func(h host) {
		h.showsCrash("etcd", `invalid value "many" for flag -snapshot-count`)
		h.configure("  apiServer:\n    extraArgs: [--event-ttl=long]\n")
		h.reload()
	})
	h.step("a static pod that crash-loops shows its last lines, and a reload mends it", func(h host) {
		h.showsCrash("kube-apiserver", `invalid argument "long" for "--event-ttl"`)
		h.Equal("the scheduler's cause", h.Status().Component("kube-scheduler").Cause, "kube-apiserver")
		h.configure("")
		h.reload()
		h.AwaitHealthy()
	})
	h.DeployDemo()

	change := func(name, spec string, check func(host), restarts ...string) {
		h.step(name, func(h host) {
			before := h.Identities()
			h.configure(spec)
			plan := h.Run("keelson", "plan", "--diff")
			for _, component := range restarts {
				h.Contains(plan, "restart "+component+"\n")
			}
			h.Equal("restarts that the plan announces", strings.Count(plan, "  restart "), len(restarts))
			h.reload()
			h.AwaitHealthy()
			h.Restarted(before, restarts...)
			check(h)
		})
	}
	labels := func(h host) string { return h.Kubectl("get", "node", h.Name, "-o", "jsonpath={.metadata.labels}") }

	change("labels and a kubeconfig restart nothing",
		"  nodeLabels: {rack: 007, version: 1.10, spare: no}\n  kubeconfig: {path: /srv/team/kubeconfig, mode: 640, group: daemon}\n",
		func(h host) {
			h.Contains(labels(h), `"rack":"007"`, `"version":"1.10"`, `"spare":"no"`)
			h.Equal("mode and group", h.Run("stat", "-c", "%a %G", "/srv/team/kubeconfig"), "640 daemon\n")
			h.Kubectl("--kubeconfig", "/srv/team/kubeconfig", "get", "nodes")
		})
	spec := "  kubelet:\n    extraArgs: [max-pods=77]\n  kubeProxy:\n    extraArgs: [nodeport-addresses=primary]\n"
	change("arguments of children restart those", spec, func(h host) {
		h.Lacks(labels(h), "rack")
		h.Prints("77", "keelson", "kubectl", "get", "node", h.Name, "-o", "jsonpath={.status.capacity.pods}")
		h.Prints(h.Node.Address, "nft", "list", "set", "ip", "kube-proxy", "nodeport-ips")
	}, "kubelet", "kube-proxy")
	spec += "  scheduler:\n    extraArgs: [leader-elect-resource-name=other-scheduler]\n  controllerManager:\n    extraArgs: [leader-elect-resource-name=other-manager]\n"
	change("arguments of static pods restart those", spec, func(h host) {
		h.Prints("other-scheduler", "keelson", "kubectl", "-n", "kube-system", "get", "leases")
		h.Prints("other-manager", "keelson", "kubectl", "-n", "kube-system", "get", "leases")
	}, "kube-scheduler", "kube-controller-manager")

	h.step("a wrong config changes nothing", func(h host) {
		before := h.Identities()
		for wrong, message := range map[string]string{
			"  clusterDomian: x\n":                    `config.yaml:4: unknown key "clusterDomian"; did you mean "clusterDomain"?`,
			"  podCIDR: 10.50.0.0/16\n":               "podCIDR is 10.50.0.0/16, but it was 10.42.0.0/16",
			"  dataDir: /srv/keelson\n":               "cannot change from /var/lib/keelson",
			"  resolvConf: /no/resolv\n":              "/no/resolv",
			"  kubelet: {extraArgs: [max-pod=200]}\n": `config.yaml:4: kubelet.extraArgs item 1: kubelet has no flag "--max-pod"; did you mean --max-pods?`,
		} {
			h.configure(wrong)
			h.reload()
			h.Prints(message, "keelson", "status")
		}
		h.configure(spec)
		h.reload()
		h.AwaitHealthy()
		h.Equal("warnings", len(h.problems("reload-failed")), 0)
		h.Restarted(before)
	})
	h.step("a disabled stack is removed", func(h host) {
		h.configure(spec + "  disable: [coredns]\n")
		h.reload()
		h.Equal("CoreDNS in the status", h.AwaitHealthy().Component("coredns").Name, "")
		h.Equal("its objects", h.Kubectl("get", "deployments,services,configmaps,serviceaccounts,clusterroles,clusterrolebindings", "-A", "-l", "keelson.dev/stack=coredns", "-o", "name"), "")
		h.Kubectl("-n", "kube-system", "create", "configmap", "coredns")
		h.reload()
		h.AwaitHealthy()
		h.Kubectl("-n", "kube-system", "get", "configmap", "coredns")
	})
	h.step("image collection spares system and imported images", func(h host) {
		h.Pipe(dockerArchive(h, "example.test/unused:1", demoVariant(h, "unused")), "keelson", "image", "import", "-")
		kept := h.images()
		// The control: an image that came as a pull would, without a pin.
		h.Pipe(dockerArchive(h, "example.test/pulled:1", demoVariant(h, "pulled")), "keelson", "ctr", "images", "import", "-")
		h.Prints("example.test/pulled:1", "keelson", "image", "list")
		h.configure("  disable: [coredns]\n  kubelet:\n    extraArgs:\n      - eviction-hard=imagefs.available<99.9%\n      - minimum-image-ttl-duration=1ms\n")
		h.reload()
		h.Eventually("the collection", func() error {
			_, there := h.images()["example.test/pulled:1"]
			return expect(!there, "the unpinned image is still there")
		})
		left := h.images()
		for image := range kept {
			h.Equal(image+" is pinned and there", left[image], true)
		}
		h.Equal("images kept", len(kept), 7)
	})
}

func (h host) showsCrash(component, line string) {
	h.T.Helper()
	h.Eventually("the last lines in the status", func() error {
		detail := h.Status().Component(component).Detail
		return expect(strings.Contains(detail, line), "it says %q", detail)
	})
	h.Contains(h.Fails(1, "keelson", "status"), component+" exited with status", line)
	h.Prints(line, "cat", rig.ServerLog)
}
