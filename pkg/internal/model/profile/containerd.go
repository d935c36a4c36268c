package profile

import (
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Containerd returns the profile's part of containerd's config, as TOML tables. It returns nil if the profile has none.
func Containerd(p Profile, context Context) (map[string]any, error) {
	if p.ContainerdConfig == nil {
		return nil, nil
	}
	content, err := p.ContainerdConfig(context)
	if err != nil {
		return nil, err
	}
	var config map[string]any
	if err := toml.Unmarshal(content, &config); err != nil {
		return nil, err
	}
	const images, runtime = "plugins io.containerd.cri.v1.images ", "plugins io.containerd.cri.v1.runtime "
	for _, path := range []string{
		"version", "root", "state", "temp", "imports", "required_plugins",
		"plugins io.containerd.server.v1.grpc address", "plugins io.containerd.server.v1.ttrpc address",
		images + "snapshotter", images + "pinned_images sandbox", images + "registry",
		runtime + "cni", runtime + "enable_selinux",
	} {
		if keys := strings.Fields(path); sets(config, keys) {
			return nil, fmt.Errorf("the engine sets %s; leave it out", strings.Join(keys, "."))
		}
	}
	return config, nil
}

// sets reports whether laying table over another would change the value at path.
func sets(table map[string]any, path []string) bool {
	value, found := table[path[0]]
	if inner, isTable := value.(map[string]any); isTable && len(path) > 1 {
		return sets(inner, path[1:])
	}
	return found
}
