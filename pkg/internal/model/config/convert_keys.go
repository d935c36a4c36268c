package config

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// This file converts the keys of k3s and RKE2.

// needless says why a key can be left out without a change in what the cluster does.
func needless(name string) string {
	for why, names := range map[string]string{
		"every server has etcd":                          "cluster-init",
		"Secrets are always encrypted":                   "secrets-encryption secrets-encryption-provider",
		"a certificate never gets a name from a request": "tls-san-security",
		"`keelson logs` has each component's log":        "debug v vmodule log alsologtostderr enable-pprof",
		"that program is built in":                       "runtime-image etcd-image kube-proxy-image prefer-bundled-bin",
		"Keelson sets this itself":                       "control-plane-probe-configuration etcd-snapshot-reconcile-interval etcd-s3-timeout write-kubeconfig-name",
		"Keelson does not run that controller": "disable-cloud-controller helm-job-image helm-controller-arg servicelb-namespace " +
			"kube-cloud-controller-manager-arg cloud-controller-manager-image cloud-controller-manager-extra-env cloud-controller-manager-extra-mount",
	} {
		if slices.Contains(strings.Fields(names), name) {
			return why
		}
	}
	return ""
}

// instead names the nearest alternative to a key that has no counterpart.
func instead(name string) string {
	return cmp.Or(map[string]string{
		"data-dir":               "Keelson needs a directory of its own. Set dataDir if " + DefaultDataDir + " will not do",
		"datastore-endpoint":     "every server has etcd. Run three if the cluster must outlive one",
		"docker":                 "pods run on containerd. Copy local images with `keelson image import`",
		"flannel-iface":          "set nodeIP to that link's address",
		"with-node-id":           "set nodeName to a name that no other node has",
		"disable-agent":          "set workloads to false to keep pods off this server",
		"supervisor-metrics":     "set metricsAddress, which asks for no credentials",
		"egress-selector-mode":   "the servers must reach each node's address directly",
		"etcd-extra-mount":       "etcd runs on the host, so its arguments must name the host's paths",
		"kube-proxy-extra-mount": "kube-proxy runs on the host, so its arguments must name the host's paths",
	}[name], "see whether the cluster can do without it")
}

// convert converts one key, or records why it cannot.
func (c *converter) convert(name string, given peerKey) {
	switched := map[string][2]string{
		"disable-network-policy":            {"disable", clusterinfo.NetworkPolicy},
		"disable-kube-proxy":                {"disable", clusterinfo.KubeProxy},
		"disable-scheduler":                 {"disable", clusterinfo.Scheduler},
		"etcd-disable-snapshots":            {"snapshots.schedule", ScheduleOff},
		"disable-default-registry-endpoint": {"registries.fallback", "false"},
		"protect-kernel-defaults":           {"kubelet.config", "protectKernelDefaults=true"},
		"etcd-s3":                           {}, "etcd-s3-insecure": {}, "enable-servicelb": {}, "disable-helm-controller": {},
	}
	sameHere := map[string]string{"https-listen-port": strconv.Itoa(layout.APIPort), "egress-selector-mode": "disabled", "data-dir": "/var/lib/rancher/" + c.from}
	i := slices.IndexFunc(c.keys, func(k key) bool {
		return k.shape != trees && name != "data-dir" && (name == k.k3s || name == k.flag && k.k3s == "")
	})
	to, isSwitch := switched[name]
	value, notBool := checkBool(c.last(name))
	switch {
	case given.nested:
		c.Decide(given.at, "left out: %s holds a mapping or a list of lists; put quotes around a value that holds ': '", quoteName(name))
	case sameHere[name] == c.last(name), name == "etcd-snapshot-schedule-cron" && c.on("etcd-disable-snapshots"):
	case needless(name) != "":
		c.Note(given.at, "left out: %s is not needed, since %s", name, needless(name))
	case isSwitch && notBool != nil:
		c.Decide(given.at, "left out: %s %v", name, notBool)
	case isSwitch:
		if value == "true" && to[0] != "" {
			c.carry(to[0], item{to[1], given.at})
		}
	case strings.HasPrefix(name, "etcd-s3-") && !c.on("etcd-s3"):
		c.Note(given.at, "left out: %s has no effect without etcd-s3", quoteName(name))
	case slices.Contains(strings.Fields("cni disable ingress-controller default-local-storage-path etcd-s3-access-key etcd-s3-secret-key etcd-s3-session-token"), name):
		// These act together with the defaults.
	case name == "control-plane-resource-requests", name == "control-plane-resource-limits":
		c.convertResources(strings.TrimPrefix(name, "control-plane-resource-"), given.items)
	case name == "pod-security-admission-config-file":
		c.convertArgument(sections()[0], item{admissionFlag + "=" + c.last(name), given.at})
	case i >= 0:
		for _, it := range reshape(c.keys[i].shape, given.items) {
			c.translate(c.keys[i], it)
		}
	case value != "false":
		c.Decide(given.at, "left out: %s has no counterpart; %s", quoteName(name), instead(name))
	}
}

// convertResources takes RKE2's items such as kube-apiserver-cpu=500m, which are requests or limits.
func (c *converter) convertResources(kind string, items []item) {
	form := regexp.MustCompile(`^([a-z-]+)-(cpu|memory)(=.*)$`)
	all := sections()
	for _, it := range reshape(list, items) {
		parts := append(form.FindStringSubmatch(it.text), "", "")
		if i := slices.IndexFunc(all, func(s section) bool { return s.inPod && s.program == parts[1] }); i >= 0 {
			c.carry(all[i].name+".resources", item{kind + "." + parts[2] + parts[3], it.at})
		} else {
			c.Decide(it.at, "left out: %s is not about a component that runs as a pod here; reserve room for it with systemReserved under kubelet.config", quote(it.text))
		}
	}
}

// reshape splits or joins items to suit a key's shape. k3s and RKE2 accept both commas and lists.
func reshape(to shape, items []item) (shaped []item) {
	var texts []string
	for _, it := range items {
		texts = append(texts, it.text)
		for text := range strings.SplitSeq(it.text, ",") {
			if text = strings.TrimSpace(text); text != "" {
				shaped = append(shaped, item{text, it.at})
			}
		}
	}
	switch to {
	case single:
		return []item{{strings.Join(texts, ","), items[0].at}}
	case arguments, entries:
		return items
	}
	return shaped
}

// translate rewrites a value in Keelson's notation, and copies it into the result.
func (c *converter) translate(k key, it item) {
	switch {
	case k.shape == arguments:
		all := sections()
		c.convertArgument(all[slices.IndexFunc(all, func(s section) bool { return s.name+".extraArgs" == k.name })], it)
		return
	case k.secret && regexp.MustCompile(`^K10[0-9a-f]+::`).MatchString(it.text):
		c.Decide(it.at, "left out: %s is bound to the old cluster; make one with `keelson token create`", k.name)
		return
	case strings.HasSuffix(k.name, "File") && ofOldCluster(it.text):
		c.Decide(it.at, "left out: %s names a file that belongs to the old cluster; give one of your own", k.name)
		return
	case k.name == "server":
		c.Note(it.at, "server must name a server of the new cluster, since Keelson cannot join one of k3s or RKE2")
		// k3s accepts joins on the API's port.
		it.text = strings.TrimSuffix(strings.TrimSuffix(it.text, "/"), ":"+strconv.Itoa(layout.APIPort))
	case k.name == "profile" && it.text == "etcd":
		c.Decide(it.at, "left out: no profile only runs etcd as its own user; the profile cis does that and more")
		return
	case k.name == "profile":
		it.text = regexp.MustCompile(`^cis-[\d.]+$`).ReplaceAllString(it.text, "cis")
	case k.name == "flannel.backend" && it.text == "none":
		return // it is the key cni here
	case k.name == "clusterDNS" && strings.Contains(it.text, ","):
		it.text, _, _ = strings.Cut(it.text, ",")
		c.Note(it.at, "clusterDNS is one address; the second is left out")
	case k.name == "registries.share" && c.on("embedded-registry"):
		c.Note(it.at, "nodes will share the images of every registry, not only of those that registries.yaml lists")
	case k.name == "snapshots.s3.endpoint" && c.on("etcd-s3-insecure"):
		it.text = "http://" + it.text
	case k.name == "nodeLabels" && c.role != clusterinfo.Server && reservedLabel(strings.Split(it.text, "=")[0]):
		c.Decide(it.at, "left out: Kubernetes does not let an agent give itself the label %s; set it with `kubectl label node` on a server", quoteName(it.text))
		return
	case strings.HasSuffix(k.name, ".extraMounts") && !strings.HasSuffix(it.text, ":ro"):
		it.text = strings.TrimSuffix(it.text, ":rw") + ":rw" // RKE2's default
	}
	c.carry(k.name, it)
}

// ofOldCluster recognises the keys, tokens and data that k3s and RKE2 make for themselves.
func ofOldCluster(path string) bool {
	return regexp.MustCompile(`^/var/lib/rancher/(k3s|rke2)/(agent/|server/(tls/|cred/|db/|[a-z-]*token$))`).MatchString(filepath.Clean(path))
}

// noteOldPaths warns of files that are deleted when k3s or RKE2 is uninstalled.
func (c *converter) noteOldPaths() {
	old := regexp.MustCompile(`(^|[=,"])(/etc/rancher/(k3s|rke2)|/var/lib/rancher/(k3s|rke2))/`)
	for _, k := range c.keys {
		for _, it := range c.values[k.name] {
			if found := old.FindStringSubmatch(it.text); found != nil && !strings.HasSuffix(k.name, ".extraMounts") {
				c.Decide(it.at, "%s names a path under %s, which the old program's uninstall script deletes; move that, and change the path here", k.name, found[2])
			}
		}
	}
}
