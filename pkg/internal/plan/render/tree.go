package render

import (
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/stack"
)

const shim = "containerd-shim-runc-v2"

func (in Input) dirs() []Dir {
	l := in.Layout
	dirs := []Dir{{l.K8sConfigDir, 0o700}, {l.CNIConfDir, 0o700}, {l.ImagesDir, 0o755}, {l.PKIDir, 0o755}, {l.StaticPodDir, 0o700}, {l.VolumesDir, 0o700}}
	if in.isServer() {
		dirs = append(dirs, Dir{l.ManifestsDir, 0o700}, Dir{l.EtcdDataDir, 0o700}, Dir{in.authorizationDir(), 0o700}, Dir{filepath.Dir(l.EncryptionConfig), 0o700})
	}
	return dirs
}

// program is the path of a program of the base build.
func (in Input) program(name string) string {
	return filepath.Join(in.Layout.VersionDir(in.Base().Build), name)
}

// stable returns a path to a program that does not change from one build to the next.
func (in Input) stable(name string) string { return filepath.Join(in.Layout.BinDir, name) }

func (in Input) links() []Link {
	links := in.shimLinks()
	// The binary picks its entry point by the name that it is called by.
	for _, c := range in.Components {
		if c.Process != nil && c.Program.Linked() {
			links = append(links, Link{in.program(c.Name), "keelson"})
		}
	}
	for _, name := range slices.Concat([]string{"runc", shim}, layout.CNIPlugins(), []string{"coredns", "crictl", "pause"}) {
		target, _ := filepath.Rel(in.Layout.BinDir, in.program(name)) // both are absolute
		links = append(links, Link{in.stable(name), target})
	}
	for _, name := range []string{component.MetricsServer, component.VolumeHelper, component.NodeShell, component.SmokeTest} {
		target, _ := filepath.Rel(in.Layout.BinDir, in.program("keelson"))
		links = append(links, Link{in.stable(name), target})
	}
	if other := in.Config.RuntimeEndpoint; other != "" {
		links = append(links, Link{in.Layout.ContainerdSocket, other}) // so that the tools, and `keelson stop`, find it
	}
	if other := in.Config.Kubelet.Path; other != "" {
		links = append(links, Link{in.stable(component.Kubelet), other}) // the node recognizes its processes by name
	}
	return append(links, Link{in.Layout.SharedBinDir, in.Layout.BinDir}, Link{in.Layout.SharedVolumesDir, in.Layout.VolumesDir})
}

// env returns a child's environment. It has no proxy variables, because traffic inside the cluster must not use a proxy.
func (in Input) env() []string {
	return []string{"PATH=" + strings.Join(slices.Concat([]string{in.Layout.BinDir}, in.Host.Path), ":")}
}

// OwnImages is the name prefix of the images that a node assembles. With localhost in the name, no outside registry is asked for them.
const OwnImages = "localhost/keelson/"

func imageName(name, tag string) string {
	return OwnImages + name + ":" + strings.ReplaceAll(tag, "+", "_")
}

func stubPath(name string) string { return "/usr/local/bin/" + name }

func (in Input) pauseImage() string { return imageName("pause", in.Base().Pause) }

// StubImage is an empty image for pods that any node may run, so its name holds no version.
func StubImage() string { return stack.StubImage }

func (in Input) images() []Image {
	images := []Image{{Name: in.pauseImage(), Entrypoint: "/pause", Program: in.program("pause")}, {Name: StubImage()}}
	if !in.isServer() {
		return images
	}
	for _, c := range in.Components {
		if c.StaticPod != nil && c.Program.Linked() {
			images = append(images, Image{Name: imageName(c.Name, in.Build.Kubernetes), Entrypoint: stubPath(c.Name)})
		}
	}
	return images
}
