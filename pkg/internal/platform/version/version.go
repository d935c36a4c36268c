// Package version says what a build is made of. Every value comes from the build itself.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"

	kubernetes "k8s.io/component-base/version"

	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// release is set by the linker.
var release = unstamped

const unstamped = "unstamped"

// Module is the path of Keelson's Go module.
const Module = "keelson.dev/keelson"

// Release is the version of Keelson.
func Release() string { return release }

// KubeVIP is the release of kube-vip that a server pulls by default. kube-vip is not a Go dependency, so go.mod cannot name the
// release.
const KubeVIP = "v1.2.3"

// The releases of the other third-party images.
const (
	Cilium  = "v1.20.5"
	Traefik = "v3.7.1"
)

// ComponentVersions holds the versions of the parts of a build, each with a leading "v". The version is empty for a part that the
// build does not include.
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
	// Traefik is the version of Traefik.
	Traefik string
	// Konnectivity is always empty.
	//
	// Deprecated: the API server reaches kubelets directly.
	Konnectivity string
}

// Info describes a build. Its JSON is the output of `keelson version`.
type Info struct {
	Version       string `json:"version"`
	Build         string `json:"build"`
	Kubernetes    string `json:"kubernetes"`
	Etcd          string `json:"etcd"`
	Containerd    string `json:"containerd"`
	Runc          string `json:"runc"`
	CNIPlugins    string `json:"cniPlugins"`
	CoreDNS       string `json:"coreDNS"`
	Flannel       string `json:"flannel"`
	MetricsServer string `json:"metricsServer"`
	Crictl        string `json:"crictl"`
	Pause         string `json:"pause"`
	Go            string `json:"go"`
	Platform      string `json:"platform"`
}

// Of describes the running executable. Without a payload, its programs' versions are empty.
func Of(release string, file *payload.File) Info {
	found := map[string]string{}
	if build, ok := debug.ReadBuildInfo(); ok {
		found = Modules(build)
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
		Kubernetes:    found[kubernetesModule],
		Etcd:          found[etcdModule],
		Containerd:    found[containerdModule],
		Flannel:       found[flannelModule],
		MetricsServer: found["sigs.k8s.io/metrics-server"],
		Runc:          found["runc"], CNIPlugins: found["bridge"], CoreDNS: found["coredns"],
		Crictl: found["crictl"], Pause: found["pause"],
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
}

// Components is the part of the description that extensions see.
func (i Info) Components() ComponentVersions {
	return ComponentVersions{Containerd: i.Containerd, Runc: i.Runc, KubeVip: KubeVIP, Cilium: Cilium, CoreDNS: i.CoreDNS, Traefik: Traefik}
}

const (
	kubernetesModule = "k8s.io/kubernetes"
	etcdModule       = "go.etcd.io/etcd/server/v3"
	containerdModule = "github.com/containerd/containerd/v2"
	flannelModule    = "github.com/flannel-io/flannel"
)

// ComponentModules names the modules of the components that are linked in.
func ComponentModules() []string {
	return []string{kubernetesModule, etcdModule, containerdModule, flannelModule}
}

// Modules returns the version of each module of a Go program.
func Modules(build *debug.BuildInfo) map[string]string {
	found := map[string]string{build.Main.Path: build.Main.Version}
	for _, module := range build.Deps {
		if found[module.Path] = module.Version; module.Replace != nil {
			found[module.Path] = module.Replace.Version
		}
	}
	return found
}

// CheckStamps fails if the components would report a wrong version. That matters because Kubernetes decides by its own version which
// APIs and features it has.
func (i Info) CheckStamps() error {
	if claimed := kubernetes.Get().GitVersion; claimed != i.Kubernetes || i.Version == unstamped {
		return fmt.Errorf("this build lacks its version stamps (it is %s, and its Kubernetes %s says that it is %s), so it cannot run a node; "+
			"build it with make, and the Makefile of Keelson or of `keelson scaffold`", i.Version, i.Kubernetes, claimed)
	}
	return nil
}
