package config

import (
	"encoding/json"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// This file converts the defaults of k3s and RKE2, and the keys that change those defaults.

// recognise tells k3s from RKE2 by the file's path or, failing that, by keys that only one of them has.
func (c *converter) recognise() string {
	whole, _ := filepath.Abs(c.src.Path) // it has been read
	for _, name := range []string{filepath.Base(whole), filepath.Base(filepath.Dir(whole))} {
		if found := regexp.MustCompile(`k3s|rke2`).FindString(name); found != "" {
			return found
		}
	}
	ofRKE2 := regexp.MustCompile(`^(cni|profile|ingress-controller|enable-servicelb|audit-policy-file|pod-security-.*|control-plane-.*|.*-extra-(env|mount)|kube.*-image|runtime-image)$`)
	from := K3s
	if slices.ContainsFunc(slices.Collect(maps.Keys(c.given)), ofRKE2.MatchString) || strings.Contains(c.last("server"), ":9345") ||
		slices.ContainsFunc(c.given["disable"].items, func(it item) bool { return strings.Contains(it.text, "rke2-") }) {
		from = RKE2
	}
	c.Note(c.at(""), "read as a config of %s, with its defaults; give --from if that is wrong", from)
	return from
}

func (c *converter) keepDefaults() {
	c.supply("kubeconfig.path", "/etc/keelson/kubeconfig.yaml", "kubeconfig.mode", "kubeconfig.group")
	c.supply("credentialProvider.config", "/var/lib/rancher/credentialprovider/config.yaml", "credentialProvider.binDir")
	c.supply("credentialProvider.binDir", "/var/lib/rancher/credentialprovider/bin", "credentialProvider.config")
	if bucket := c.values["snapshots.s3.bucket"]; bucket != nil && c.role == clusterinfo.Server {
		const file = "/etc/keelson/s3-credentials"
		c.carry("snapshots.s3.credentialsFile", item{file, bucket[0].at})
		c.Decide(bucket[0].at, "S3's keys are not part of the config here; write aws_access_key_id and aws_secret_access_key into %s, with mode 0600", file)
	}
	if beside, _ := filepath.Abs(filepath.Join(filepath.Dir(c.src.Path), registriesFile)); exists(beside) && !c.has("private-registry") {
		c.carry("registries.file", item{beside, c.at("")})
	}
	if first, _, _ := strings.Cut(c.value("nodeIP"), ","); strings.Contains(first, ":") && !c.joins {
		c.supply("podCIDR", "fd00:42::/56", "nodeIP")
		c.supply("serviceCIDR", "fd00:43::/112", "nodeIP")
	}

	disabled := map[string]bool{}
	for _, it := range reshape(list, c.given["disable"].items) {
		name := strings.TrimPrefix(it.text, "rke2-")
		disabled[name] = true
		if slices.Contains([]string{"coredns", "metrics-server", "local-storage", clusterinfo.KubeProxy}, name) {
			c.carry("disable", item{name, it.at})
		}
	}
	c.keepNetwork(disabled)
	c.keepProfile()
	if c.role == clusterinfo.Server {
		c.keepIngress(disabled)
		c.keepStorage(disabled)
	}
	if c.role == clusterinfo.Server && c.on("disable-helm-controller") && slices.Contains(c.src.Stacks, "helm-charts") {
		c.carry("disable", item{"helm-charts", c.at("disable-helm-controller")})
	}
}

// supply sets a key that other keys need, and for which k3s and RKE2 have a default.
func (c *converter) supply(name, value string, neededBy ...string) {
	for _, other := range neededBy {
		if items := c.values[other]; items != nil && c.values[name] == nil {
			c.carry(name, item{value, items[0].at})
			c.Note(items[0].at, "%s is set to %s, to go with %s", name, value, other)
		}
	}
}

// decideOnce asks the user for a decision that the first server makes for the whole cluster.
func (c *converter) decideOnce(at place, format string, args ...any) {
	if !c.joins {
		c.Decide(at, format, args...)
	}
}

func (c *converter) keepNetwork(disabled map[string]bool) {
	if at := c.at("flannel-backend"); c.last("flannel-backend") == "none" {
		if c.carry("cni", item{clusterinfo.NoCNI, at}); !c.on("disable-network-policy") {
			c.decideOnce(at, "k3s enforces NetworkPolicy even without flannel, and Keelson does not; see that your pod network does")
		}
		return
	}
	networks := reshape(list, c.given["cni"].items)
	if networks == nil && disabled["canal"] {
		networks = []item{{"canal", c.at("disable")}}
	}
	for _, it := range networks {
		switch {
		case it.text == "multus":
			c.decideOnce(it.at, "left out: Keelson does not bundle Multus; declare its chart under the key charts")
		case it.text == clusterinfo.NoCNI, disabled[it.text]:
			c.carry("cni", item{clusterinfo.NoCNI, it.at})
		case it.text == "canal":
			c.carry("cni", item{clusterinfo.Flannel, it.at}) // with policies, as there
		case it.text == clusterinfo.Flannel:
			c.carry("cni", it)
			c.carry("disable", item{clusterinfo.NetworkPolicy, it.at})
		case slices.Contains(c.src.networks(), it.text):
			c.carry("cni", it)
		default:
			c.carry("cni", item{clusterinfo.NoCNI, it.at})
			c.decideOnce(it.at, "cni is none, since Keelson does not bundle %s. Declare its chart under the key charts, or choose flannel or cilium before the first boot", quote(it.text))
		}
	}
}

func (c *converter) keepProfile() {
	if c.value("profile") != "cis" {
		return
	}
	at, args := c.at("profile"), c.values["apiServer.extraArgs"]
	c.decideOnce(at, "RKE2's profile closes the namespace default to other namespaces, and ours closes only the system's; add a NetworkPolicy there if you rely on that")
	c.Note(at, "the profile cis also has an audit log of all requests, refuses externalIPs, and gives pods a seccomp profile by default")
	// The profile's own admission file has the limits without which that plugin stops the API server.
	own := slices.IndexFunc(args, func(it item) bool { return strings.HasPrefix(it.text, admissionFlag+"=") })
	if own >= 0 && !slices.ContainsFunc(args, func(it item) bool { return strings.Contains(it.text, "EventRateLimit") }) {
		c.carry("apiServer.extraArgs", item{"--disable-admission-plugins=EventRateLimit", args[own].at})
	}
}

func (c *converter) keepIngress(disabled map[string]bool) {
	at, balanced := c.at("ingress-controller"), c.from == K3s && !disabled["servicelb"] || c.on("enable-servicelb")
	switch {
	case c.joins:
	case !balanced:
		c.carry("disable", item{clusterinfo.LoadBalancer, c.at("disable")})
	case c.value("profile") == "cis":
		c.carry("loadBalancer.addresses", item{clusterinfo.PrivateAddresses, c.at("enable-servicelb")})
		fallthrough
	default:
		c.Note(c.at("enable-servicelb"), "LoadBalancer Services answer on the nodes' private addresses; set loadBalancer.addresses to all for their public ones too")
	}
	wanted := reshape(list, c.given["ingress-controller"].items)
	switch {
	case wanted != nil:
	case c.from == K3s:
		wanted = []item{{"traefik", at}}
	case !disabled["ingress-nginx"] && !disabled["traefik"]:
		wanted = []item{{"traefik", at}}
		c.decideOnce(at, "the stack ingress is Traefik, as in newer clusters of RKE2. If yours runs ingress-nginx, check the class and annotations of its Ingresses")
	}
	for _, it := range wanted {
		switch {
		case it.text == "none", disabled[it.text]:
		case it.text != "traefik":
			c.decideOnce(it.at, "left out: Keelson does not bundle %s. Declare its chart under the key charts, or set enable: [ingress] for Traefik", quote(it.text))
		case !slices.Contains(c.src.OptIn, "ingress"):
			c.decideOnce(it.at, "left out: this build does not bundle Traefik; declare its chart under the key charts")
		default:
			c.carry("enable", item{"ingress", it.at})
			// k3s's Traefik is a LoadBalancer Service, which only ServiceLB puts on the nodes' ports.
			if c.from == K3s && !balanced {
				c.carry("stacks", item{"ingress={values: {hostPorts: false, loadBalancer: true}}", c.at("disable")})
			}
		}
	}
}

func (c *converter) keepStorage(disabled map[string]bool) {
	const name = "default-local-storage-path"
	if c.has(name) {
		path, _ := json.Marshal(c.last(name)) // it is text
		c.carry("stacks", item{`local-storage={"values": {"path": ` + string(path) + "}}", c.at(name)})
	} else if c.from == RKE2 && !c.joins && !disabled["local-storage"] && slices.Contains(c.src.Stacks, "local-storage") {
		c.carry("disable", item{"local-storage", c.at("")})
		c.Note(c.at(""), "RKE2 has no default StorageClass, so local-storage is disabled; take it off that list to have one")
	}
}
