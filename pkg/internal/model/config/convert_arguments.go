package config

import (
	"path"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// This file converts the components' arguments in a config of k3s or RKE2.

const admissionFlag = "--admission-control-config-file"

func (c *converter) convertArgument(s section, it item) {
	name, value, valued := strings.Cut(strings.TrimLeft(it.text, "-"), "=")
	// "name+=value" appends to the value that k3s or RKE2 sets, and "name-=value" prepends to it.
	name, adds := strings.TrimRight(name, "+-"), strings.HasSuffix(name, "+") || strings.HasSuffix(name, "-")
	if it.text = "--" + name; valued {
		it.text += "=" + value
	}
	argument, err := c.key(s.name + ".extraArgs").accept(it.text)
	if err != nil {
		c.Decide(it.at, "left out: an item of %s-arg %v", s.program, err)
		return
	}
	flag, _, _ := strings.Cut(argument, "=")
	switch problem := c.argumentProblem(s, argument); {
	case adds && flag != "--enable-admission-plugins" && flag != "--feature-gates":
		c.Decide(it.at, "left out: %s adds to one of the old defaults; give its whole value in %s.extraArgs", flag, s.name)
	case slices.ContainsFunc(append(FilesOf(argument), value), ofOldCluster):
		c.Decide(it.at, "left out: %s names a file that belongs to the old cluster; give one of your own in %s.extraArgs, if Keelson's will not do", flag, s.name)
	case s.name == "apiServer" && flag == "--audit-policy-file":
		c.carry("auditPolicy", item{value, it.at})
	case s.name == "kubelet" && flag == "--hostname-override":
		c.carry("nodeName", item{value, it.at})
	case s.name == "kubelet" && flag == "--config":
		c.convertKubeletFile(value, it.at)
	case s.name == "kubeProxy" && flag == "--proxy-mode" && value != "nftables":
		c.Decide(it.at, "left out: kube-proxy runs in nftables mode here. For %s, install the programs iptables and ipset, and add the argument to kubeProxy.extraArgs", quote(value))
	case problem != "":
		c.Decide(it.at, "left out: %s", problem)
	default:
		c.carry(s.name+".extraArgs", item{argument, it.at})
	}
}

func (c *converter) argumentProblem(s section, argument string) string {
	if c.has(s.program+"-image") && s.inPod || s.name == "kubelet" && c.has("kubelet-path") {
		return ""
	}
	problem := flagProblem(s.program, argument, c.src.Components.flagsOf(s.program))
	if problem == "" && s.inPod {
		return fileProblem(s.name, argument, func(string) bool { return true }) // mountFiles sees to that
	}
	return problem
}

// convertKubeletFile converts a KubeletConfiguration, which k3s and RKE2 apply on top of their own.
func (c *converter) convertKubeletFile(file string, at place) {
	if _, err := readFile(file); err != nil {
		c.Decide(at, "left out: the kubelet's config file cannot be read here; convert on the node that has it, or put its settings under kubelet.config")
		return
	}
	l, k := newLoader(c.src), c.key("kubelet.config")
	l.applyFile(file, func(root *node, _ []byte) {
		settings := slices.DeleteFunc(l.entries(pair{Name: "the file", At: root.At, Value: root}), func(p pair) bool { return p.Name == "apiVersion" || p.Name == "kind" })
		l.applyEntriesOf(k, "", &node{Kind: yamltree.Mapping, Pairs: settings})
	})
	for name, value := range l.Spec.Kubelet.Config {
		c.carry(k.name, item{name + "=" + value, l.origins[k.name+"."+name]})
	}
	for _, f := range l.faults {
		c.Decide(f.At, "left out: %s", f.Message)
	}
}

// mountFiles lets each static pod see the files that its arguments name. k3s runs them on the host, and RKE2 mounts such files by itself.
func (c *converter) mountFiles() {
	for _, s := range sections() {
		for _, it := range c.values[s.name+".extraArgs"] {
			for _, file := range FilesOf(it.text) {
				mounted := slices.ContainsFunc(c.values[s.name+".extraMounts"], func(mount item) bool {
					whole, _ := checkMount(mount.text) // carry has checked it
					return within(path.Clean(file), strings.Split(whole, ":")[1])
				})
				if !s.inPod || mounted {
					continue
				}
				c.carry(s.name+".extraMounts", item{file, it.at})
				if flag, _, _ := strings.Cut(it.text, "="); c.from == K3s && strings.Contains(flag, "config") {
					c.Note(it.at, "%s runs in a pod here, and sees the file of %s. If that names other files, add them to %s.extraMounts", s.program, flag, s.name)
				}
			}
		}
	}
}
