// Package version says what a build is made of. Every value comes from the build itself.
package version

import (
	"runtime"
	"runtime/debug"

	"keelson.dev/keelson/pkg/internal/payload"
)

// release is set by the linker.
var release = "unstamped"

// Release is the version of Keelson.
func Release() string { return release }

// KubeVIP is the release of kube-vip that a server pulls by default. It is no module, so go.mod cannot name it.
const KubeVIP = "v1.2.3"

// ComponentVersions holds the versions of the parts of a build, each with a leading "v". A part that
// the build does not carry has none.
type ComponentVersions struct {
	// Containerd is the version of containerd and its shim.
	Containerd string
	// Runc is the version of runc.
	Runc string
	// KubeVip is the version of kube-vip.
	KubeVip string
	// Cilium is the version of Cilium.
	Cilium string
	// CoreDNS is the version of CoreDNS.
	CoreDNS string
	// Konnectivity is always empty.
	//
	// Deprecated: the API server reaches kubelets directly.
	Konnectivity string
}

// Info describes a build. Its JSON is the output of `keelson version`.
type Info struct {
	Version    string `json:"version"`
	Build      string `json:"build"`
	Kubernetes string `json:"kubernetes"`
	Etcd       string `json:"etcd"`
	Containerd string `json:"containerd"`
	Runc       string `json:"runc"`
	CNIPlugins string `json:"cniPlugins"`
	CoreDNS    string `json:"coreDNS"`
	Flannel    string `json:"flannel"`
	Crictl     string `json:"crictl"`
	Pause      string `json:"pause"`
	Go         string `json:"go"`
	Platform   string `json:"platform"`
}

// Of describes the running executable. Without a payload, its programs' versions are empty.
func Of(release string, file *payload.File) Info {
	found := map[string]string{}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			found[module.Path] = module.Version
			if module.Replace != nil {
				found[module.Path] = module.Replace.Version
			}
		}
	}
	id := ""
	if file != nil {
		id = file.ID()
		for _, entry := range file.Entries() {
			found[entry.Name] = entry.Version
		}
	}
	return Info{
		Version: release, Build: id,
		Kubernetes: found["k8s.io/kubernetes"],
		Etcd:       found["go.etcd.io/etcd/server/v3"],
		Containerd: found["github.com/containerd/containerd/v2"],
		Flannel:    found["github.com/flannel-io/flannel"],
		Runc:       found["runc"], CNIPlugins: found["bridge"], CoreDNS: found["coredns"],
		Crictl: found["crictl"], Pause: found["pause"],
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// Components is the part of the description that extensions see.
func (i Info) Components() ComponentVersions {
	return ComponentVersions{Containerd: i.Containerd, Runc: i.Runc, KubeVip: KubeVIP, CoreDNS: i.CoreDNS}
}
