package spec

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// This file converts k0sctl's hosts.

func (c *converter) host(v config.Value) {
	given := c.take(v, "role", "noTaints", "ssh", "openSSH", "localhost", "winRM", "hostname", "privateAddress", "installFlags", "environment", "files", "hooks", "reset")
	role := given("role").Required("worker", config.OneOf("role of k0sctl", "controller", "controller+worker", "single", "worker"))
	login := given("ssh")
	if login.Unset() {
		login = given("openSSH")
	}
	ssh := c.take(login, "address", "user", "port", "keyPath", "hostKey", "configPath", "bastion", "disableMultiplexing")
	if ssh("address").Unset() {
		c.Decide(v.Place(), "left out: a host that is not reached by SSH; add it with an address at which it is")
		return
	}
	host := tree{"role": clusterinfo.Server}
	c.login(login, host, "ssh")
	host.set(same(ssh("address")), "address")
	host.set(c.local(ssh("configPath")), "ssh", "config")
	// k0sctl's own client logs in as root by default, and OpenSSH as the local user.
	user := ssh("user").Text()
	if user == "" && !given("ssh").Unset() {
		user = "root"
		host.set(user, "ssh", "user")
	}
	if bastion := ssh("bastion"); !bastion.Unset() {
		host.set("root", "ssh", "bastion", "user")
		host.set(same(c.take(bastion, "address", "user", "port", "keyPath", "hostKey")("address")), "ssh", "bastion", "address")
		c.login(bastion, host, "ssh", "bastion")
	}
	host.set(same(given("hostname")), "name")
	host.set(same(given("privateAddress")), "internalAddress")
	if given("reset").Bool(false) {
		host["reset"] = true
	}
	switches := c.installFlags(given("installFlags"), host)
	hasKubelet, untainted := role != "controller" || switches["--enable-worker"], given("noTaints").Bool(false) || switches["--no-taints"]
	if role == "worker" {
		host["role"] = clusterinfo.Agent
	} else if role != "single" && !switches["--single"] && (!hasKubelet || !untainted) {
		host.set(false, "config", "workloads")
	}
	c.environment(given("environment"), host)
	for _, item := range given("files").Items() {
		c.upload(item, host)
	}
	c.hooks(given("hooks"), host, user)
	c.spec.add(from(v, host), "hosts")
}

func (c *converter) login(v config.Value, host tree, path ...string) {
	for name, value := range map[string]any{"user": same(v.Get("user")), "port": same(v.Get("port")), "key": c.local(v.Get("keyPath")), "hostKey": same(v.Get("hostKey"))} {
		host.set(value, append(slices.Clip(path), name)...)
	}
}

// local adjusts a relative path to the directory of the result.
func (c *converter) local(v config.Value) any {
	name := v.Text()
	source, _ := filepath.Abs(c.from) // it has been read
	if target, _ := filepath.Abs(c.to); name != "" && source != target && !filepath.IsAbs(name) && !strings.ContainsAny(name[:1], "~$") {
		name = filepath.Join(escape(source), name)
	}
	return from(v, name)
}

// installFlags converts a host's install flags. It returns the flags that say whether a controller runs pods.
func (c *converter) installFlags(v config.Value, host tree) (switches map[string]bool) {
	switches = map[string]bool{}
	for _, item := range v.Items() {
		name, value, _ := strings.Cut(item.Text(), "=")
		if first, rest, spaced := strings.Cut(item.Text(), " "); spaced && !strings.Contains(first, "=") {
			name, value = first, rest
		}
		value = strings.Trim(value, `"' `)
		parts := strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		switch name {
		case "--enable-worker", "--no-taints", "--single":
			switches[name] = value != "false"
		case "--debug", "--verbose", "--logging", "--force", "--enable-dynamic-config":
			c.Note(item.Place(), "left out: %s is not needed here", name)
		case "--labels":
			for _, label := range parts {
				key, text, _ := strings.Cut(label, "=")
				host.set(placed{text, item.Place()}, "config", "nodeLabels", key)
			}
		case "--taints":
			for _, taint := range parts {
				host.add(from(item, taint), "config", "nodeTaints")
			}
		case "--kubelet-extra-args":
			// A value may follow its flag after a space.
			for argument := range strings.FieldsSeq(regexp.MustCompile(`(--[\w-]+) +([^-\s])`).ReplaceAllString(value, "$1=$2")) {
				host.add(from(item, argument), "config", "kubelet", "extraArgs")
			}
		case "--enable-cloud-provider":
			if value != "false" {
				c.spec.set(from(item, "external"), "config", "cloudProvider", "name")
			}
		case "--disable-components":
			for _, component := range parts {
				c.disableComponent(item, component)
			}
		default:
			c.Decide(item.Place(), "left out: the flag %.40q has no counterpart; see whether the node can do without it", name)
		}
	}
	return switches
}

func (c *converter) disableComponent(source config.Value, name string) {
	switch name {
	case "coredns", "metrics-server", "kube-proxy":
		c.disable(source, name)
	case "kube-scheduler":
		c.disable(source, clusterinfo.Scheduler)
	case "network-provider":
		c.spec.set(from(source, clusterinfo.NoCNI), "config", "cni")
	case "konnectivity-server", "autopilot", "endpoint-reconciler", "windows-node", "update-prober", "helm":
	default:
		c.Decide(source.Place(), "left out: %.40q cannot be disabled here; see whether the cluster may have it", name)
	}
}

func (c *converter) environment(v config.Value, host tree) {
	for _, entry := range v.Entries() {
		switch name := strings.ToLower(entry.Name()); name {
		case "http_proxy", "https_proxy":
			host.set(same(entry), "config", "proxy", strings.TrimSuffix(name, "_proxy"))
		case "no_proxy":
			for _, exempt := range strings.FieldsFunc(entry.Text(), func(r rune) bool { return r == ',' || r == ' ' }) {
				host.add(from(entry, exempt), "config", "proxy", "noProxy")
			}
		default:
			c.Decide(entry.Place(), "%.40q is set for hooks, and not for the node; give it to a component that needs it with extraEnv in the config", entry.Name())
			host.set(from(entry, entry.Lines()), "environment", entry.Name())
		}
	}
}

func (c *converter) upload(item config.Value, host tree) {
	given, file := c.take(item, "name", "src", "data", "dst", "dstDir", "perm", "user", "group"), tree{}
	source, target := given("src").Text(), given("dst").Text()
	isURL, intoDir := strings.Contains(source, "://"), false
	switch {
	case isURL && regexp.MustCompile(`%[pvx]`).MatchString(source):
		c.Decide(item.Place(), "left out: a URL with k0s's version or the host's architecture; write it out")
		return
	case !isURL && (IsPattern(path.Dir(source)) || strings.Contains(source, "**") || strings.Contains(source, "{") && !strings.Contains(source, "${")):
		c.Decide(item.Place(), "left out: a pattern that spans directories or has braces; give a directory, or a pattern for one directory's files")
		return
	case target == "" && isURL:
		address, _, _ := strings.Cut(source, "?")
		target = path.Base(address)
	case target == "" && IsPattern(source):
		intoDir = true
	case target == "" && source == "":
		target = given("name").Text()
	case target == "":
		// The content of a directory goes straight into dstDir.
		local := remote.Home(source)
		if !filepath.IsAbs(local) {
			local = filepath.Join(c.from, local)
		}
		info, err := os.Stat(local)
		if err != nil {
			c.Decide(item.Place(), "src is not here, and is taken for a file; if it is a directory, remove its name from the end of target")
		}
		if err != nil || !info.IsDir() {
			target = filepath.Base(source)
		}
	}
	if !path.IsAbs(target) {
		target = path.Join(given("dstDir").Text(), target)
	}
	ours := layout.New(config.DefaultDataDir)
	for theirs, dir := range map[string]string{"/var/lib/k0s/images": ours.ImagesDir, "/var/lib/k0s/manifests": ours.ManifestsDir} {
		if rest, within := strings.CutPrefix(target+"/", theirs+"/"); within {
			target = path.Join(filepath.ToSlash(dir), rest)
		}
	}
	if strings.Contains(target, "/k0s/") {
		c.Decide(item.Place(), "the target is in a directory of k0s, where Keelson reads nothing by itself; keep it only if the config names it")
	}
	if file.set(c.local(given("src")), "source"); isURL {
		file.set(same(given("src")), "source")
	} else if intoDir {
		target = strings.TrimSuffix(target, "/") + "/"
	}
	file.set(from(given("data"), given("data").Lines()), "content")
	file.set(from(item, target), "target")
	file.set(same(given("perm")), "mode")
	if (source == "" || isURL) && given("perm").Unset() {
		c.Note(item.Place(), "only its owner can read this file; give it a mode if others must")
	}
	if user, group := given("user").Text(), given("group").Text(); user+group != "" {
		file.set(from(item, strings.TrimSuffix(cmp.Or(user, "root")+":"+group, ":")), "owner")
	}
	host.add(from(item, file), "files")
}

func (c *converter) hooks(v config.Value, host tree, user string) {
	actions := []string{Apply, Upgrading, Backup, Reset}
	given := c.take(v, actions...)
	for _, action := range actions {
		moments := c.take(given(action), "before", "after")
		for _, moment := range []string{"before", "after"} {
			for _, item := range moments(moment).Items() {
				switch command := item.Literal(); {
				case strings.Contains(command, "k0s"):
					c.Decide(item.Place(), "this hook mentions k0s, which the host will not have; change it or remove it")
				case regexp.MustCompile(`\$[{A-Za-z_]`).MatchString(strings.ReplaceAll(command, "$$", "")):
					c.Decide(item.Place(), "k0sctl fills in this hook's variables from your environment, and here they are the host's; hand yours over under environment")
				case user != "root":
					c.Decide(item.Place(), "this hook runs as root here, and not as the SSH user; see that it may")
				}
				host.add(from(item, strings.ReplaceAll(item.Literal(), "$$", "$")), "hooks", action, moment)
			}
		}
	}
}
