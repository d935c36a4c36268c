package facts

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// KnownRuntimes holds the program of each container runtime that a node looks for, by the name of its RuntimeClass.
func KnownRuntimes() map[string]string {
	return map[string]string{"crun": "crun", "kata": "containerd-shim-kata-v2", "nvidia": "nvidia-container-runtime", "runsc": "containerd-shim-runsc-v1"}
}

func findRuntimes(path []string) map[string]string {
	// Kata's and NVIDIA's installers put nothing on the PATH.
	dirs := append(slices.Clone(path), "/opt/bin", "/opt/kata/bin", "/usr/local/nvidia/toolkit")
	found := map[string]string{}
	for name, program := range KnownRuntimes() {
		if at := Find(dirs, program); at != "" {
			found[name] = at
		}
	}
	return found
}

// HasOtherContainerd reports whether the host has a containerd of its own, such as Docker's. That one owns containerd's usual paths.
func HasOtherContainerd() bool { return Find(standardPath(), "containerd") != "" }

// CNI is the state of the usual directory of CNI configs.
type CNI struct {
	// Shared is set if the node's config is to be in that directory, where add-ons look for it. It is not set if another network's
	// config was there first.
	Shared bool
	// Chained holds the plugins that add-ons have put into the node's config.
	Chained []map[string]any
}

// ReadCNI looks at the usual directory of CNI configs.
func ReadCNI(l layout.Layout) (cni CNI) {
	entries, _ := os.ReadDir(l.UsualCNIConfDir)
	hasConfig := slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		return slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(e.Name()))
	})
	cni.Shared = !hasConfig || exists(l.SharedCNIConfig) || exists(l.SharedCNIMarker)
	var list struct{ Plugins []map[string]any }
	if content, err := os.ReadFile(l.SharedCNIConfig); err == nil && json.Unmarshal(content, &list) == nil {
		cni.Chained = slices.DeleteFunc(list.Plugins, func(plugin map[string]any) bool {
			kind, _ := plugin["type"].(string)
			return kind == "" || slices.Contains(layout.CNIPlugins(), kind)
		})
	}
	return cni
}
