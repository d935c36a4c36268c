package config

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// This file checks extraArgs against the flags that the components accept, and against those that the node relies on.

// Components is what a build knows of its own components. With the zero value, only the flags that the node relies on are checked.
type Components struct {
	// Flags returns a program's flags, by their names without dashes. A flag maps to true if it needs no value.
	Flags func(program string) map[string]bool
	// Mounted returns the paths that are mounted in a program's static pod under this config.
	Mounted func(program string, spec v1.Spec) []string
}

func (c Components) flagsOf(program string) map[string]bool {
	if c.Flags == nil {
		return nil
	}
	return c.Flags(program)
}

// ownFlags lists, by program, the flags that the node relies on, each with advice on what to use instead.
func ownFlags() map[string]map[string]string {
	const remove, serviceCIDR = "remove it", "set serviceCIDR instead"
	const moveData = "etcd's data belongs under dataDir. If it is elsewhere now, save a snapshot, remove the flag, and restore that snapshot"
	return map[string]map[string]string{
		"kubelet": {
			"config": "put that file's settings under kubelet.config", "kubeconfig": remove, "hostname-override": "set nodeName instead",
			"root-dir": "mount the other disk at /var/lib/kubelet instead", "container-runtime-endpoint": "set runtimeEndpoint instead",
			"pod-manifest-path": "put your static pods into /etc/kubernetes/manifests", "port": remove, "healthz-port": remove, "cgroup-driver": remove,
		},
		"kube-proxy": {"config": "give that file's settings as flags", "kubeconfig": remove, "hostname-override": "set nodeName instead"},
		"etcd": {
			"config-file": "give that file's settings as flags", "name": remove, "data-dir": moveData, "wal-dir": moveData,
			"initial-cluster": remove, "initial-cluster-state": remove, "force-new-cluster": "run `keelson repair quorum` instead",
			"listen-peer-urls": "set nodeIP instead", "initial-advertise-peer-urls": "set nodeIP instead", "listen-client-urls": "set nodeIP instead",
			"cert-file": remove, "key-file": remove, "peer-cert-file": remove, "peer-key-file": remove,
		},
		"kube-apiserver": {
			"secure-port": remove, "etcd-servers": remove, "etcd-cafile": remove, "etcd-certfile": remove, "etcd-keyfile": remove,
			"service-cluster-ip-range": serviceCIDR, "tls-cert-file": "use --tls-sni-cert-key instead", "tls-private-key-file": "use --tls-sni-cert-key instead",
		},
		"kube-controller-manager": {"secure-port": remove, "kubeconfig": remove, "cluster-cidr": "set podCIDR instead", "service-cluster-ip-range": serviceCIDR},
		"kube-scheduler":          {"secure-port": remove, "kubeconfig": remove},
	}
}

// FilesOf returns the paths that an argument of the API server, the controller manager or the scheduler tells it to read.
func FilesOf(argument string) []string {
	name, value, _ := strings.Cut(strings.TrimLeft(argument, "-"), "=")
	switch {
	case name == "tls-sni-cert-key":
		files, _, _ := strings.Cut(value, ":")
		return strings.Split(files, ",")
	case value == "" || name == "runtime-config" || strings.HasPrefix(value, "/dev/"):
	case regexp.MustCompile(`(file|config|-certificate|-certificate-authority|-client-key|-filepath-\w+)$`).MatchString(name):
		return []string{value}
	}
	return nil
}

// checkArguments checks every component's extraArgs. It skips a component that the user has replaced with another build.
func (l *loader) checkArguments(known Components) {
	for _, c := range sections() {
		name, given := c.name+".extraArgs", c.of(&l.Spec)
		if len(given.ExtraArgs) == 0 || l.refused[name] || given.Image != "" || given.Path != "" || l.agent && c.scope == ofServer {
			continue
		}
		flags := known.flagsOf(c.program)
		for i, argument := range given.ExtraArgs {
			problem := flagProblem(c.program, argument, flags)
			if problem == "" && c.inPod && known.Mounted != nil && !l.refused[c.name+".extraMounts"] {
				problem = fileProblem(c.name, argument, func(file string) bool {
					return slices.ContainsFunc(known.Mounted(c.program, l.Spec), func(mount string) bool { return within(file, mount) })
				})
			}
			if problem != "" {
				l.fail(l.given[name][i].at, "%s item %d: %s", name, i+1, problem)
			}
		}
	}
}

// flagProblem names the flag and not its value, which may be secret.
func flagProblem(program, argument string, flags map[string]bool) string {
	name, _, valued := strings.Cut(strings.TrimPrefix(argument, "--"), "=")
	standsAlone, exists := flags[name]
	switch fix := ownFlags()[program][name]; {
	case fix != "":
		return fmt.Sprintf("--%s would replace a setting that the node relies on; %s", name, fix)
	case name == "help" || name == "version":
		return fmt.Sprintf("--%s makes %s exit at once; remove it", name, program)
	case flags == nil:
	case !exists:
		if near := nearest(name, slices.Sorted(maps.Keys(flags))); near != "" {
			return fmt.Sprintf("%s has no flag %s; did you mean --%s?", program, quote("--"+name), near)
		}
		return fmt.Sprintf("%s has no flag %s; remove it, or look for its new name in that program's documentation", program, quote("--"+name))
	case !valued && !standsAlone:
		return fmt.Sprintf("--%s needs a value; write --%[1]s=VALUE", name)
	}
	return ""
}

func fileProblem(section, argument string, sees func(file string) bool) string {
	name, _, _ := strings.Cut(argument, "=")
	for _, file := range FilesOf(argument) {
		if !path.IsAbs(file) {
			return name + " names a file by a relative path; start it with \"/\""
		} else if !sees(path.Clean(file)) {
			return fmt.Sprintf("%s names a file that the component's pod cannot see; add the file to %s.extraMounts", name, section)
		}
	}
	return ""
}
