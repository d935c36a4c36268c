package render

import (
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// HostFilesType is the SELinux type of a pod that needs more access to the host than the policy gives. The type is unconfined. A
// runtime without SELinux ignores it.
const HostFilesType = "spc_t"

// SELinux reports whether SELinux is to confine containers.
func (in Input) SELinux() bool {
	return in.Profile().RequiresSELinux || in.Config.SELinux != nil && *in.Config.SELinux
}

// addLabels adds SELinux labels to the plan on any host that has Keelson's policy module. The node's keys need their labels even when
// its pods are not confined.
func (in Input) addLabels(plan *Plan) {
	if !in.Host.SELinux.Module {
		return
	}
	l := in.Layout
	plan.Labels = l.Labels()
	// Create these directories here. The components would create them with the parent directory's label.
	plan.Dirs = append(plan.Dirs, Dir{l.ContainerdRoot, 0o700}, Dir{l.KubeletDir, 0o750}, Dir{filepath.Join(l.KubeletDir, "pki"), 0o755},
		Dir{l.CNICacheDir, 0o700}, Dir{l.PodLogDir, 0o755}, Dir{l.PodLogLinkDir, 0o755})
	// A confined containerd may not create this directory.
	if _, dir := in.cniDirs(); dir == l.UsualCNIConfDir {
		plan.Dirs, plan.Labels = append(plan.Dirs, Dir{dir, 0o755}), append(plan.Labels, layout.Label{Path: dir, Type: layout.ConfType})
	}
	if in.isServer() {
		plan.Dirs = append(plan.Dirs, Dir{l.AuditLogDir, 0o755})
	}
}

// confine gives the components' static pods their SELinux types. A pod that mounts a path of the user's stays unconfined,
// because it could not use the path otherwise.
func (in Input) confine(pods []StaticPod) {
	if !in.SELinux() {
		return
	}
	l := in.Layout
	ofUser := func(volume corev1.Volume) bool {
		path := volume.HostPath.Path
		return strings.HasPrefix(volume.Name, extraVolume) || path != in.Host.CABundle && !slices.ContainsFunc([]string{l.VersionsDir, l.K8sConfigDir, l.KubeconfigDir, l.AuditLogDir},
			func(dir string) bool { return strings.HasPrefix(path+"/", dir+"/") })
	}
	for _, pod := range pods {
		kind := layout.ControlType
		if slices.ContainsFunc(pod.Pod.Spec.Volumes, ofUser) {
			kind = HostFilesType
		}
		pod.Pod.Spec.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Type: kind}
	}
}
