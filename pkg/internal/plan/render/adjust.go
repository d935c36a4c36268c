package render

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// This file applies the user's changes to a component, other than its arguments.

// extraVolume is the prefix of the volume name for each item of extraMounts.
const extraVolume = "extra-"

// Mount is an item of extraMounts.
type Mount struct {
	Host, Pod string
	Writable  bool
}

// Mounts parses a component's extraMounts, which the config package has normalized to HOST:POD:MODE.
func Mounts(c v1.Component) (mounts []Mount) {
	for _, text := range c.ExtraMounts {
		host, rest, _ := strings.Cut(text, ":")
		pod, mode, _ := strings.Cut(rest, ":")
		mounts = append(mounts, Mount{host, pod, mode == "rw"})
	}
	return mounts
}

// envOf returns a child's environment. The user's variables replace Keelson's variables of the same name.
func (in Input) envOf(c v1.Component) []string {
	env := slices.DeleteFunc(in.env(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		_, replaced := c.ExtraEnv[name]
		return replaced
	})
	for _, name := range slices.Sorted(maps.Keys(c.ExtraEnv)) {
		env = append(env, name+"="+c.ExtraEnv[name])
	}
	return env
}

// literal escapes text, so that the kubelet does not expand $(NAME) in it.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// adjust applies the user's config keys to a component's pod.
func adjust(pod StaticPod, c v1.Component) StaticPod {
	spec := &pod.Pod.Spec
	container := &spec.Containers[0]
	for _, name := range slices.Sorted(maps.Keys(c.ExtraEnv)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: literal(c.ExtraEnv[name])})
	}
	setResources(&container.Resources, c.Resources)

	unmount := func(path string) {
		if i := slices.IndexFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == path }); i >= 0 {
			spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == container.VolumeMounts[i].Name })
			container.VolumeMounts = slices.Delete(container.VolumeMounts, i, i+1)
		}
	}
	if c.Image != "" {
		unmount(stubPath(container.Name))
		container.Image, container.ImagePullPolicy = c.Image, corev1.PullIfNotPresent
		container.SecurityContext.RunAsUser = new(int64(0)) // only root can read the component's keys
	}
	for i, mount := range Mounts(c) {
		unmount(mount.Pod)
		name := fmt.Sprint(extraVolume, i)
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: mount.Host}}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: mount.Pod, ReadOnly: !mount.Writable})
		if !mount.Writable {
			pod.UserFiles = append(pod.UserFiles, mount.Host)
		}
	}
	return pod
}

// setResources applies the user's requests and limits. The config package has already validated the amounts.
func setResources(resources *corev1.ResourceRequirements, given map[string]string) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if text := given["limits."+string(name)]; text != "" {
			limit := resource.MustParse(text)
			if resources.Limits == nil {
				resources.Limits = corev1.ResourceList{}
			}
			resources.Limits[name] = limit
			if ours, has := resources.Requests[name]; has && ours.Cmp(limit) > 0 {
				resources.Requests[name] = limit
			}
		}
		if text := given["requests."+string(name)]; text != "" {
			resources.Requests[name] = resource.MustParse(text)
		}
	}
}

// Mounted lists the paths that a control-plane component's static pod mounts with a given config. It includes the files of every
// profile, because a server may inherit its profile from the cluster.
func Mounted(name string, spec v1.Spec, profiles []profile.Profile) (paths []string) {
	in := Input{
		Config: spec, Layout: layout.New(spec.DataDir), Profiles: profiles, Secrets: new(pki.Secrets),
		Node: Node{Addresses: []netip.Addr{netip.IPv4Unspecified()}}, Host: facts.Facts{CABundle: "/etc/ssl/certs/ca-certificates.crt"},
	}
	render := map[string]func(Input) StaticPod{component.APIServer: Input.APIServer, component.ControllerManager: Input.ControllerManager, component.Scheduler: Input.Scheduler}[name]
	for _, p := range append([]profile.Profile{{}}, profiles...) {
		in.Config.Profile = p.Name
		for _, mount := range render(in).Pod.Spec.Containers[0].VolumeMounts {
			paths = append(paths, mount.MountPath)
		}
	}
	return paths
}
