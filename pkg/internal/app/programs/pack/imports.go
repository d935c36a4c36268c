package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/app/multicall/skipinit"
)

const ours = "keelson.dev/keelson/pkg/internal/"

// importsOfDaemons asks Go for the packages of each program that runs for long. One of upstream's has those of upstream's
// own executable, and those that command.Daemon puts around it.
func importsOfDaemons(executable []byte) (map[string][]string, error) {
	const kubernetes = "k8s.io/kubernetes/cmd/"
	roots := map[string][]string{
		"containerd":              {"github.com/containerd/containerd/v2/cmd/containerd"},
		"etcd":                    {"go.etcd.io/etcd/server/v3", ours + "host/etcdlog"},
		"kube-apiserver":          {kubernetes + "kube-apiserver"},
		"kube-controller-manager": {kubernetes + "kube-controller-manager", ours + "cluster/fastboot"},
		"kube-scheduler":          {kubernetes + "kube-scheduler", ours + "cluster/fastboot"},
		"kube-proxy":              {kubernetes + "kube-proxy"},
		"kubelet":                 {kubernetes + "kubelet"},
		"metrics-server":          {ours + "app/upstream/metrics"},
		"pod-network":             {ours + "network/podnet"},
		"registry-relay":          {ours + "network/registryproxy"},
		"image-share":             {ours + "network/imageshare"},
	}
	build, err := buildinfo.Read(bytes.NewReader(executable))
	if err != nil {
		return nil, err
	}
	env := os.Environ()
	for _, setting := range build.Settings {
		if setting.Key == "GOARCH" {
			env = append(env, "GOARCH="+setting.Value)
		}
	}
	list := func(args ...string) ([]string, error) {
		command := exec.Command("go", append([]string{"list"}, args...)...)
		command.Env, command.Stderr = env, os.Stderr
		out, err := command.Output()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", command, err)
		}
		return strings.Fields(string(out)), nil
	}

	public, err := list("-f", `{{join .Imports " "}}`, "keelson.dev/keelson/pkg/cli")
	if err != nil {
		return nil, err
	}
	roots[skipinit.Supervisor] = slices.DeleteFunc(public, func(path string) bool { return path == ours+"app/upstream" })
	imports := map[string][]string{}
	for name, packages := range roots {
		if imports[name], err = list(append([]string{"-deps", ours + "app/multicall/gctune"}, packages...)...); err != nil {
			return nil, err
		}
	}
	imports[skipinit.Supervisor] = append(imports[skipinit.Supervisor], "keelson.dev/keelson/pkg/cli")
	return imports, nil
}
