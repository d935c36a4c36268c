package spec

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/config"
)

// peerVariable is k0sctl's notation, which has $NAME and $$ as well.
var peerVariable = regexp.MustCompile(`\$\$\{?|\$[A-Za-z_][A-Za-z0-9_]*`)

type converter struct {
	*draft
	notes []string
}

// Convert reads a k0sctl.yaml, and returns it as ours. The notes say, each with its place, what was left out or needs a look.
func Convert(file string) (converted []byte, notes []string, err error) {
	c, found := &converter{draft: newDraft("keelson")}, false
	document := config.Document{Several: true, Expand: func(text string) (string, error) {
		return peerVariable.ReplaceAllStringFunc(text, func(match string) string {
			if strings.HasPrefix(match, "$$") {
				return escape(match[1:])
			}
			return "${" + match[1:] + "}"
		}), nil
	}}
	err = document.Read(file, func(root config.Value) {
		switch kind := root.Get("kind"); {
		case kind.Text() == "ClusterConfig":
			c.clusterConfig(root)
		case kind.Text() == "Cluster" && strings.HasPrefix(root.Get("apiVersion").Text(), "k0sctl."):
			found = true
			c.cluster(root)
		default:
			c.note(kind, "left out: a document of another kind; upload it into the servers' manifests directory")
		}
	})
	if err == nil && (!found || len(c.Spec.Hosts) == 0) {
		err = fmt.Errorf("%s is not a k0sctl.yaml with hosts; name one that has kind: Cluster", file)
	}
	if err != nil {
		return nil, nil, err
	}
	converted, err = c.yaml()
	return converted, c.notes, err
}

func (c *converter) note(at config.Value, format string, args ...any) {
	c.notes = append(c.notes, at.At()+": "+fmt.Sprintf(format, args...))
}

// take returns a way to these keys of a mapping, and notes that the others are left out.
func (c *converter) take(v config.Value, keys ...string) func(string) config.Value {
	for _, entry := range v.Entries() {
		if !slices.Contains(keys, entry.Name()) && !entry.Unset() {
			c.note(entry, "left out: %q has no counterpart", entry.Name())
		}
	}
	return v.Get
}

func texts(v config.Value) (all []string) {
	for _, item := range v.Items() {
		all = append(all, item.Text())
	}
	return all
}

func (c *converter) cluster(root config.Value) {
	if name, err := config.NodeName(root.Get("metadata").Get("name").Text()); err == nil {
		c.Metadata["name"] = name
	}
	spec := c.take(root.Get("spec"), "hosts", "k0s", "options")
	c.clusterConfig(c.take(spec("k0s"), "config")("config"))
	options := c.take(spec("options"), "drain", "concurrency")
	drain := c.take(options("drain"), "enabled", "timeout", "deleteEmptyDirData")
	// k0sctl does both by default.
	if drain("enabled").Bool(true) {
		c.Spec.Settings.set(true, "upgrade", "drain")
		c.Spec.Settings.set(drain("deleteEmptyDirData").Bool(true), "upgrade", "deleteEmptyDirData")
	}
	c.Spec.Settings.set(drain("timeout").Text(), "upgrade", "drainTimeout")
	c.Spec.Settings.set(c.take(options("concurrency"), "limit")("limit").Int(0, 500), "concurrency")
	for _, item := range spec("hosts").Items() {
		c.host(item)
	}
}

func (c *converter) clusterConfig(root config.Value) {
	settings, components := c.Spec.Settings, [][2]string{{"api", "apiServer"}, {"controllerManager", "controllerManager"}, {"scheduler", "scheduler"}}
	spec := c.take(root.Get("spec"), "api", "network", "controllerManager", "scheduler")
	network := c.take(spec("network"), "podCIDR", "serviceCIDR", "clusterDomain", "provider")
	for _, key := range []string{"podCIDR", "serviceCIDR", "clusterDomain"} {
		settings.set(network(key).Text(), "config", key)
	}
	if provider := network("provider"); provider.Text() == "custom" {
		settings.set(cluster.NoCNI, "config", "cni")
	} else if !provider.Unset() {
		c.note(provider, "the pod network will be flannel; cni may also be cilium or none")
	}
	api := c.take(spec("api"), "sans", "externalAddress", "extraArgs")
	settings.set(slices.Concat(texts(api("sans")), texts(api("externalAddress"))), "config", "tlsSANs")
	for _, names := range components {
		if names[0] != "api" {
			c.take(spec(names[0]), "extraArgs")
		}
		var args []string
		for _, entry := range spec(names[0]).Get("extraArgs").Entries() {
			args = append(args, "--"+entry.Name()+"="+entry.Text())
		}
		settings.set(args, "config", names[1], "extraArgs")
	}
}

func (c *converter) host(v config.Value) {
	given := c.take(v, "role", "noTaints", "ssh", "openSSH", "hostname", "privateAddress", "installFlags", "environment", "files", "hooks", "reset")
	role := given("role").Required("worker", config.OneOf("role of k0sctl", "controller", "controller+worker", "single", "worker"))
	host := draftHost{Role: cluster.Server, Settings: tree{}}
	if role == "worker" {
		host.Role = cluster.Agent
	} else if role == "controller" || role == "controller+worker" && !given("noTaints").Bool(false) {
		host.Settings.set(false, "config", "workloads")
	}
	login := given("ssh")
	if login.Unset() {
		login = given("openSSH")
	}
	ssh := c.take(login, "address", "user", "port", "keyPath", "hostKey", "configPath", "bastion")
	if host.Address = ssh("address").Text(); host.Address == "" {
		c.note(v, "left out: a host that is not reached by SSH")
		return
	}
	bastion := c.take(ssh("bastion"), "address", "user", "port", "keyPath", "hostKey")
	for theirs, ours := range map[string]string{"user": "user", "port": "port", "keyPath": "key", "hostKey": "hostKey", "configPath": "config"} {
		host.Settings.set(ssh(theirs).Text(), "ssh", ours)
		host.Settings.set(bastion(theirs).Text(), "ssh", "bastion", ours)
	}
	if !given("ssh").Unset() {
		host.Settings.set(cmp.Or(ssh("user").Text(), "root"), "ssh", "user") // k0sctl's default, where ours is OpenSSH's
	}
	host.Settings.set(bastion("address").Text(), "ssh", "bastion", "address")
	host.Settings.set(given("hostname").Text(), "name")
	host.Settings.set(given("privateAddress").Text(), "internalAddress")
	if given("reset").Bool(false) {
		host.Settings.set(true, "reset")
	}
	c.installFlags(given("installFlags"), host.Settings)
	c.environment(given("environment"), host.Settings)
	c.files(given("files"), host.Settings)
	c.hooks(given("hooks"), host.Settings)
	c.Spec.Hosts = append(c.Spec.Hosts, host)
}

func (c *converter) installFlags(v config.Value, host tree) {
	for _, item := range v.Items() {
		name, value, _ := strings.Cut(item.Text(), "=")
		if first, rest, spaced := strings.Cut(item.Text(), " "); spaced && !strings.Contains(first, "=") {
			name, value = first, rest
		}
		switch value = strings.Trim(value, `"' `); name {
		case "--labels":
			for label := range strings.SplitSeq(value, ",") {
				key, text, _ := strings.Cut(label, "=")
				host.set(&text, "config", "nodeLabels", key)
			}
		case "--taints":
			host.set(strings.Split(value, ","), "config", "nodeTaints")
		case "--kubelet-extra-args":
			host.set(strings.Fields(value), "config", "kubelet", "extraArgs")
		default:
			c.note(item, "left out: the flag %.40q has no counterpart", name)
		}
	}
}

func (c *converter) environment(v config.Value, host tree) {
	for _, entry := range v.Entries() {
		switch name, value := strings.ToLower(entry.Name()), entry.Text(); name {
		case "http_proxy", "https_proxy":
			host.set(value, "config", "proxy", strings.TrimSuffix(name, "_proxy"))
		case "no_proxy":
			host.set(strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ' ' }), "config", "proxy", "noProxy")
		default:
			c.note(entry, "%q will be set for hooks, and not for the node", entry.Name())
			host.set(value, "environment", entry.Name())
		}
	}
}

func (c *converter) files(v config.Value, host tree) {
	var files []tree
	for _, item := range v.Items() {
		given, file := c.take(item, "name", "src", "data", "dst", "dstDir", "perm", "user", "group"), tree{}
		source, target := given("src").Text(), given("dst").Text()
		if strings.Contains(source, "://") || strings.ContainsAny(source, "*?[") {
			c.note(item, "left out: a file from a URL or a pattern; give a local file or directory as source")
			continue
		} else if !path.IsAbs(target) {
			target = path.Join(given("dstDir").Text(), cmp.Or(target, path.Base(source)))
		}
		if strings.Contains(target, "/k0s/") {
			c.note(item, "the target is in a directory of k0s; images and manifests belong under %s", config.DefaultDataDir)
		}
		file.set(source, "source")
		file.set(given("data").Lines(), "content")
		file.set(target, "target")
		file.set(given("perm").Text(), "mode")
		if user, group := given("user").Text(), given("group").Text(); user+group != "" {
			file.set(strings.TrimSuffix(cmp.Or(user, "root")+":"+group, ":"), "owner")
		}
		files = append(files, file)
		host.set(files, "files")
	}
}

func (c *converter) hooks(v config.Value, host tree) {
	actions := []string{Apply, Upgrading, Backup, Reset}
	given := c.take(v, actions...)
	for _, action := range actions {
		moments := c.take(given(action), "before", "after")
		for _, moment := range []string{"before", "after"} {
			var commands []string
			for _, item := range moments(moment).Items() {
				c.note(item, "this hook will run as root, with the host's variables; give it local ones under environment")
				commands = append(commands, strings.ReplaceAll(item.Literal(), "$$", "$"))
			}
			host.set(commands, "hooks", action, moment)
		}
	}
}
