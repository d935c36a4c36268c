package spec

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// This file converts k0s's ClusterConfig.

func (c *converter) clusterConfig(root config.Value) {
	spec := c.take(root.Get("spec"), "api", "network", "controllerManager", "scheduler", "storage", "extensions", "images")
	c.network(spec("network"))
	c.helm(c.take(spec("extensions"), "helm")("helm"))
	for _, entry := range spec("images").Entries() {
		if entry.Name() == "repository" {
			c.spec.set(same(entry), "config", "registries", "system")
		} else {
			c.Note(spec("images").Place(), "left out: the images of k0s's own components are not needed here")
		}
	}
	api := c.take(spec("api"), "sans", "externalAddress", "extraArgs")
	for _, name := range slices.Concat(api("sans").Items(), api("externalAddress").Items()) {
		c.spec.add(same(name), "config", "tlsSANs")
	}
	if outside := api("externalAddress"); !outside.Unset() {
		c.Note(outside.Place(), "externalAddress is in the servers' certificates; nodes reach the servers directly, and need no load balancer")
	}
	c.arguments("apiServer", api("extraArgs"), true)
	c.arguments("controllerManager", c.take(spec("controllerManager"), "extraArgs")("extraArgs"), true)
	c.arguments("scheduler", c.take(spec("scheduler"), "extraArgs")("extraArgs"), true)
	c.arguments("etcd", c.take(c.take(spec("storage"), "etcd")("etcd"), "extraArgs")("extraArgs"), false)
}

// arguments converts a component's arguments. It mounts the files that they name, since k0s runs every component on the host.
func (c *converter) arguments(section string, given config.Value, inPod bool) {
	for _, entry := range given.Entries() {
		name := "--" + strings.TrimLeft(entry.Name(), "-")
		argument := name + "=" + entry.Text()
		switch {
		case strings.Contains(argument, "=/var/lib/k0s/"):
			c.Decide(entry.Place(), "left out: %.40q names a path that belongs to the old cluster; give one of your own in %s.extraArgs", name, section)
		case section == "apiServer" && name == "--audit-policy-file":
			c.spec.set(same(entry), "config", "auditPolicy")
		case inPod && slices.ContainsFunc(config.FilesOf(argument), func(file string) bool { return !path.IsAbs(file) && !strings.HasPrefix(file, "${") }):
			c.Decide(entry.Place(), "left out: %.40q names a file by a relative path; give its whole path in %s.extraArgs", name, section)
		default:
			c.spec.add(from(entry, argument), "config", section, "extraArgs")
			for _, file := range config.FilesOf(argument) {
				if inPod {
					c.spec.add(from(entry, file), "config", section, "extraMounts")
				}
			}
		}
	}
}

func (c *converter) network(v config.Value) {
	given := c.take(v, "podCIDR", "serviceCIDR", "clusterDomain", "provider", "dualStack", "kubeProxy", "calico")
	c.spec.set(same(given("clusterDomain")), "config", "clusterDomain")
	dual := c.take(given("dualStack"), "enabled", "IPv6podCIDR", "IPv6serviceCIDR")
	for name, usual := range peerRanges() {
		if dual("enabled").Bool(false) {
			c.spec.set(from(dual("IPv6"+name), cmp.Or(given(name).Text(), usual)+","+dual("IPv6"+name).Text()), "config", name)
		} else {
			c.spec.set(same(given(name)), "config", name)
		}
	}
	switch provider := given("provider"); provider.Text() {
	case "", "kuberouter":
	case "custom":
		c.spec.set(from(provider, clusterinfo.NoCNI), "config", "cni")
	default:
		c.spec.set(from(provider, clusterinfo.NoCNI), "config", "cni")
		c.Decide(provider.Place(), "cni is none, since Keelson does not bundle %.40q. Declare its chart under config.charts, or choose flannel or cilium before the first apply", provider.Text())
	}
	proxy := c.take(given("kubeProxy"), "disabled", "mode", "extraArgs")
	c.arguments("kubeProxy", proxy("extraArgs"), false)
	if mode := proxy("mode"); proxy("disabled").Bool(false) {
		c.disable(proxy("disabled"), clusterinfo.KubeProxy)
	} else if !slices.Contains([]string{"", "iptables", "nftables"}, mode.Text()) {
		c.Decide(mode.Place(), "left out: kube-proxy runs in nftables mode here. For %.40q, add the packages iptables and ipset, and --proxy-mode to kubeProxy.extraArgs", mode.Text())
	}
}

func peerRanges() map[string]string {
	return map[string]string{"podCIDR": "10.244.0.0/16", "serviceCIDR": "10.96.0.0/12"}
}

func (c *converter) disable(source config.Value, name string) {
	listed, _ := c.spec.under("config")["disable"].([]any)
	if !slices.ContainsFunc(listed, func(item any) bool { p, _ := item.(placed); return p.value == name }) {
		c.spec.add(from(source, name), "config", "disable")
	}
}

// keepDefaults writes out those defaults of k0s that differ from Keelson's.
func (c *converter) keepDefaults(file yamltree.Place) {
	shared := c.spec.under("config")
	for name, usual := range peerRanges() {
		if shared[name] == nil {
			shared[name] = usual
		}
	}
	if shared["cni"] == nil {
		c.Note(file, "the pod network is flannel with NetworkPolicy, in place of kube-router; its nodes talk by VXLAN")
	}
	shared.add("local-storage", "disable")
	c.Note(file, "k0s has no default StorageClass, so local-storage is disabled; take it off that list to have one")
}

func (c *converter) helm(v config.Value) {
	given, repositories := c.take(v, "repositories", "charts"), map[string]string{}
	for _, item := range given("repositories").Items() {
		repositories[item.Get("name").Text()] = item.Get("url").Text()
		if slices.ContainsFunc([]string{"username", "password", "caFile", "certFile", "keyfile", "keyFile"}, func(name string) bool { return !item.Get(name).Unset() }) ||
			item.Get("insecure").Bool(false) {
			c.Decide(item.Place(), "left out: a repository's credentials and TLS settings; give them under configs in the servers' registries.yaml")
		}
	}
	for _, item := range given("charts").Items() {
		given := c.take(item, "name", "chartname", "version", "namespace", "values")
		name, chart := given("chartname").Text(), tree{}
		switch repository, bare, _ := strings.Cut(name, "/"); {
		case strings.HasPrefix(name, "oci://"), path.IsAbs(name):
		case repositories[repository] != "":
			name, chart["repository"] = bare, from(given("chartname"), repositories[repository])
		default:
			c.Decide(item.Place(), "left out: a chart that is in none of the repositories; declare it under config.charts by its repository, oci:// address or archive")
			continue
		}
		if !path.IsAbs(name) && given("version").Unset() {
			c.Decide(item.Place(), "left out: a chart without a version, of which k0s takes the newest; declare it under config.charts with the one that runs now")
			continue
		} else if !path.IsAbs(name) {
			chart.set(same(given("version")), "version")
		}
		values, fault := chartValues(given("values"))
		if fault != nil {
			c.Decide(given("values").Place(), "left out: a chart whose values have a fault in their line %d: %s", fault.At.Line, fault.Message)
			continue
		} else if !values.Unset() {
			chart["values"] = from(given("values"), values)
		}
		chart.set(from(given("chartname"), name), "chart")
		chart.set(same(given("namespace")), "namespace")
		c.spec.set(from(item, chart), "config", "charts", given("name").Text())
	}
}

// chartValues reads a chart's values, which are a mapping or YAML text.
func chartValues(v config.Value) (*yamltree.Node, *yamltree.Fault) {
	if v.IsMapping() {
		return v.Expanded(), nil
	}
	return yamltree.ParseOne("values", []byte(v.Lines()), config.Limits())
}
