package render

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"keelson.dev/keelson/pkg/internal/host"
	"keelson.dev/keelson/pkg/internal/layout"
)

// pullEnv is the environment of a child that calls registries.
func (in Input) pullEnv() []string {
	pull := maps.Clone(in.Host.PullEnv)
	if pull["HTTP_PROXY"] != "" || pull["HTTPS_PROXY"] != "" {
		// A registry inside the cluster is out of the proxy's reach.
		direct := []string{pull["NO_PROXY"], in.Node.PodCIDR.String(), in.Node.ServiceCIDR.String(), ".svc", "." + in.Node.ClusterDomain}
		pull["NO_PROXY"] = strings.TrimPrefix(strings.Join(direct, ","), ",")
	}
	env := in.env()
	for _, name := range slices.Sorted(maps.Keys(pull)) {
		env = append(env, name+"="+pull[name])
	}
	return env
}

func (in Input) containerd() Process {
	return Process{
		Name: Containerd, Path: in.program(Containerd), Env: in.pullEnv(),
		Args:   []string{"--config=" + in.Layout.ContainerdConfig},
		Inputs: []string{in.Layout.ContainerdConfig},
	}
}

// containerdConfig uses tables, because containerd keeps the Go types of its CRI settings internal.
// Every path is the node's own, so that a Docker or containerd on the same host is left alone.
func (in Input) containerdConfig() (File, error) {
	type table = map[string]any
	l := in.Layout
	config := table{
		"version": 4,
		"root":    l.ContainerdRoot,
		"state":   l.ContainerdState,
		"temp":    filepath.Join(l.ContainerdState, "tmp"), // a host may have no /tmp, or clean it
		"imports": []string{},
		"disabled_plugins": []string{
			"io.containerd.internal.v1.opt", // would make /opt/containerd
			"io.containerd.snapshotter.v1.blockfile", "io.containerd.snapshotter.v1.erofs", "io.containerd.differ.v1.erofs",
		},
		"required_plugins": []string{"io.containerd.grpc.v1.cri", "io.containerd.snapshotter.v1." + layout.Snapshotter},
		"plugins": table{
			"io.containerd.server.v1.grpc":  table{"address": l.ContainerdSocket},
			"io.containerd.server.v1.ttrpc": table{"address": l.ContainerdSocket + ".ttrpc"},
			"io.containerd.nri.v1.nri":      table{"socket_path": filepath.Join(l.ContainerdState, "nri.sock")},
			"io.containerd.cri.v1.images": table{
				"pinned_images": table{"sandbox": in.pauseImage()},
				"registry":      table{"config_path": l.RegistriesDir},
				// Otherwise a power cut soon after a pull leaves an image of empty files.
				"image_pull_with_sync_fs": true,
				"use_local_image_pull":    true,
			},
			"io.containerd.cri.v1.runtime": table{
				// As often as the kubelet looks. The default wakes every shim each second, which a small host feels.
				"stats_collect_period":   "10s",
				"restrict_oom_score_adj": !in.Host.CanLowerOOMScore,
				"enable_selinux":         in.SELinux(),
				"cni":                    table{"bin_dirs": []string{l.BinDir}, "conf_dir": l.CNIConfDir, "use_internal_loopback": true},
				"containerd": table{"runtimes": table{"runc": table{
					"runtime_type": "io.containerd.runc.v2",
					// containerd stores these two paths with each container, which outlives a version.
					"runtime_path": in.stable(shim),
					"options": table{
						"BinaryName":    in.stable("runc"),
						"Root":          l.RuncState,
						"SystemdCgroup": in.Node.CgroupDriver == host.SystemdDriver,
					},
				}}},
			},
		},
	}
	if in.Host.CanLowerOOMScore {
		config["oom_score"] = -999
	}
	content, err := toml.Marshal(config)
	return File{Path: l.ContainerdConfig, Mode: 0o600, Content: content}, err
}
