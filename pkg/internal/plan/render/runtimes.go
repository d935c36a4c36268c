package render

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// This file has containerd's runtimes, and the drop-ins that may add more.

const (
	// RuntimesLabel is on a Node that has a runtime besides runc.
	RuntimesLabel = "keelson.dev/runtimes"
	// RuntimeLabel starts the label that a Node has for each such runtime.
	RuntimeLabel = "runtime.keelson.dev/"

	runcType = "io.containerd.runc.v2"
)

// runtimePrograms holds the runtimes that were found on the host or are named in the config.
func (in Input) runtimePrograms() map[string]string {
	programs := map[string]string{}
	if in.Config.RuntimeEndpoint == "" {
		maps.Copy(programs, in.Host.Runtimes)
	}
	maps.Copy(programs, in.Config.Runtimes)
	return programs
}

// RuntimeNames lists the node's runtimes besides runc.
func (in Input) RuntimeNames() []string {
	names := slices.Collect(maps.Keys(in.runtimePrograms()))
	for _, dropIn := range in.ContainerdDropIns {
		settings, _, _ := dropIn.Settings() // the config package has validated it
		names = slices.AppendSeq(names, maps.Keys(runtimesIn(settings)))
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(names))), func(name string) bool { return name == "runc" })
}

func (in Input) runtimes() table {
	// Use stable paths: containerd stores them with each container, and a container outlives a build.
	likeRunc := func(program, state string) table {
		return table{
			"runtime_type": runcType, "runtime_path": in.stable(shim),
			"options": table{"BinaryName": program, "Root": state, "SystemdCgroup": in.Node.CgroupDriver == facts.SystemdDriver},
		}
	}
	runtimes := table{"runc": likeRunc(in.stable("runc"), in.Layout.RuncState)}
	for name, program := range in.runtimePrograms() {
		if isShim(program) {
			runtimes[name] = table{"runtime_type": "io.containerd." + name + ".v2"}
		} else {
			runtimes[name] = likeRunc(program, filepath.Join(in.Layout.RuncState, "runtimes", name))
		}
	}
	return runtimes
}

func isShim(program string) bool {
	return strings.HasPrefix(filepath.Base(program), "containerd-shim-")
}

// shimLinks puts the user's shims on containerd's PATH. After a restart containerd finds a container's shim only by the runtime's
// type. Without the link, it would abandon the running container.
func (in Input) shimLinks() (links []Link) {
	programs := in.runtimePrograms()
	for _, name := range slices.Sorted(maps.Keys(programs)) {
		if isShim(programs[name]) {
			links = append(links, Link{in.stable("containerd-shim-" + name + "-v2"), programs[name]})
		}
	}
	return links
}

// runtimesIn returns the runtimes that a drop-in defines, under either name of the CRI's plugin.
func runtimesIn(settings table) map[string]table {
	found := map[string]table{}
	for _, plugin := range []string{"io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"} {
		for name, value := range config.Table(settings, "plugins", plugin, "containerd", "runtimes") {
			if runtime, is := value.(table); is {
				found[name] = runtime
			}
		}
	}
	return found
}

// dropInPaths lists the copies of the drop-ins. containerd reads the copies, so that a bad edit of an original can be taken back.
func (in Input) dropInPaths() []string {
	paths := []string{}
	for i, dropIn := range in.ContainerdDropIns {
		paths = append(paths, filepath.Join(in.Layout.ContainerdDropInDir, fmt.Sprintf("%d-%s", i+1, strings.ReplaceAll(filepath.Base(dropIn.Path), "*", "_"))))
	}
	return paths
}

func (in Input) addDropIns(plan *Plan) error {
	plan.Exclusive = append(plan.Exclusive, in.Layout.ContainerdDropInDir)
	for i, path := range in.dropInPaths() {
		settings, _, err := in.ContainerdDropIns[i].Settings()
		if err != nil {
			return err
		}
		// A tool that cannot see the node's config guesses the cgroup driver, and a wrong guess breaks the runtime's pods.
		for _, runtime := range runtimesIn(settings) {
			if runtime["runtime_type"] == runcType {
				options := table{}
				maps.Copy(options, config.Table(runtime, "options"))
				options["SystemdCgroup"], runtime["options"] = in.Node.CgroupDriver == facts.SystemdDriver, options
			}
		}
		content, err := toml.Marshal(settings)
		if err != nil {
			return err
		}
		// A drop-in may hold a registry's password.
		plan.Files = append(plan.Files, File{Path: path, Mode: 0o600, Content: content, Secret: true})
	}
	return nil
}
