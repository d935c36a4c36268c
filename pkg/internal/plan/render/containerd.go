package render

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/override"
)

type table = map[string]any

// pullVariables returns the host's environment variables for image pulls. The config's proxy settings override them.
func pullVariables(ofHost map[string]string, proxy v1.Proxy) map[string]string {
	variables := map[string]string{"HTTP_PROXY": proxy.HTTP, "HTTPS_PROXY": proxy.HTTPS, "NO_PROXY": strings.Join(proxy.NoProxy, ",")}
	for name, value := range ofHost {
		variables[name] = cmp.Or(variables[name], value)
	}
	maps.DeleteFunc(variables, func(_, value string) bool { return value == "" })
	return variables
}

// PullEnv is the environment of a child that calls registries.
func (in Input) PullEnv() []string {
	pull := pullVariables(in.Host.PullEnv, in.Config.Proxy)
	if pull["HTTP_PROXY"] != "" || pull["HTTPS_PROXY"] != "" {
		// Bypass the proxy for cluster addresses: the proxy cannot reach a registry inside the cluster.
		direct := []string{pull["NO_PROXY"], in.Node.PodCIDR.String(), in.Node.ServiceCIDR.String(), ".svc", "." + in.Node.ClusterDomain}
		if in.SharesImages() {
			direct = append(direct, in.Node.Address().String())
		}
		pull["NO_PROXY"] = strings.TrimPrefix(strings.Join(direct, ","), ",")
	}
	env := in.env()
	for _, name := range slices.Sorted(maps.Keys(pull)) {
		env = append(env, name+"="+pull[name])
	}
	return env
}

// Containerd is the process of the container runtime.
func (in Input) Containerd() Process {
	process := Process{
		Name: component.Containerd, Path: in.program(component.Containerd), Env: in.PullEnv(),
		Args:   []string{"--config=" + in.Layout.ContainerdConfig},
		Inputs: slices.Concat([]string{in.Layout.ContainerdConfig}, in.containerdProfileFiles(), in.dropInPaths()),
	}
	if in.SELinux() {
		process.Label = layout.ProcessContext(layout.RuntimeType)
	}
	return process
}

// containerdConfig renders containerd's config. It uses untyped tables, because containerd does not export the Go types of its CRI
// settings. Every path is the node's own, so that a Docker or containerd on the same host is left alone.
func (in Input) containerdConfig() (File, error) {
	l, snapshotter := in.Layout, cmp.Or(in.Config.Snapshotter, layout.Overlay)
	cniPrograms, cniConfig := in.cniDirs()
	config := table{
		"version": 4,
		"root":    l.ContainerdRoot,
		"state":   l.ContainerdState,
		"temp":    filepath.Join(l.ContainerdState, "tmp"), // a host may have no /tmp, or clean it
		"imports": in.dropInPaths(),
		"disabled_plugins": []string{
			"io.containerd.internal.v1.opt", // would make /opt/containerd
			"io.containerd.snapshotter.v1.blockfile", "io.containerd.snapshotter.v1.erofs", "io.containerd.differ.v1.erofs",
		},
		"required_plugins": []string{"io.containerd.grpc.v1.cri", "io.containerd.snapshotter.v1." + snapshotter},
		"plugins": table{
			"io.containerd.server.v1.grpc":  table{"address": l.ContainerdSocket},
			"io.containerd.server.v1.ttrpc": table{"address": l.ContainerdSocket + ".ttrpc"},
			"io.containerd.nri.v1.nri":      table{"socket_path": l.NRISocket},
			"io.containerd.cri.v1.images": table{
				"pinned_images": table{"sandbox": cmp.Or(in.Config.PauseImage, in.pauseImage())},
				"registry":      table{"config_path": l.RegistriesDir},
				// Otherwise a power cut soon after a pull leaves an image of empty files.
				"image_pull_with_sync_fs": true,
				"use_local_image_pull":    true,
			},
			"io.containerd.cri.v1.runtime": table{
				// Collect as often as the kubelet reads the stats. The default wakes every shim each second, which is costly on a
				// small host.
				"stats_collect_period":   "10s",
				"restrict_oom_score_adj": !in.Host.CanLowerOOMScore,
				"enable_selinux":         in.SELinux(),
				"cni":                    table{"bin_dirs": cniPrograms, "conf_dir": cniConfig, "use_internal_loopback": true},
				"containerd":             table{"runtimes": in.runtimes()},
			},
		},
	}
	if in.Host.CanLowerOOMScore {
		config["oom_score"] = -999
	}
	if snapshotter != layout.Overlay {
		config["plugins"].(table)["io.containerd.cri.v1.images"].(table)["snapshotter"] = snapshotter
	}
	config, err := in.withProfileContainerd(config)
	if err != nil {
		return File{}, err
	}
	if name := in.Config.DefaultRuntime; name != "" {
		config = override.Overlay(config, table{"plugins": table{"io.containerd.cri.v1.runtime": table{"containerd": table{"default_runtime_name": name}}}})
	}
	content, err := toml.Marshal(config)
	return File{Path: l.ContainerdConfig, Mode: 0o600, Content: content}, err
}
