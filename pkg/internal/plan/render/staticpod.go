package render

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
)

// RevisionAnnotation is on each static pod that a node has written. Its value changes when the pod or any file that the pod reads
// changes, which makes the kubelet replace the pod.
const RevisionAnnotation = "keelson.dev/revision"

// controlPlanePod is a program of the control plane.
type controlPlanePod struct {
	name        string
	port        int
	live, ready string // probe paths
	cpu         string
	flags       flags
	// files are the flags that name a file. The pod mounts these files one by one, so it does not see the files beside them.
	files     flags
	moreFiles []string
	// watched are directories whose files the program reloads when they change. writable are directories that the program may write
	// to.
	watched, writable []string
	// portOnly makes the probes test only the TCP connection.
	portOnly  bool
	extraArgs []string
}

func (in Input) staticPod(c controlPlanePod) StaticPod {
	all := flags{"secure-port": strconv.Itoa(c.port), "profiling": "false"}
	if minor := clusterinfo.Minor(in.Base().Kubernetes); minor != clusterinfo.Minor(in.Build.Kubernetes) {
		all["emulated-version"] = fmt.Sprint("kube=1.", minor)
	}
	maps.Copy(all, c.flags)
	maps.Copy(all, c.files)
	command := append([]string{stubPath(c.name)}, joinPlugins(all.with(c.extraArgs))...)
	for i, arg := range command {
		command[i] = literal(arg)
	}

	host := in.MetricsAddress().String()
	if c.name == component.APIServer {
		host = in.LocalAPI().String()
	}
	probe := func(path string, period, failures int32) *corev1.Probe {
		port := intstr.FromInt(c.port)
		handler := corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Scheme: corev1.URISchemeHTTPS, Host: host, Port: port, Path: path}}
		if c.portOnly {
			handler = corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Host: host, Port: port}}
		}
		return &corev1.Probe{ProbeHandler: handler, PeriodSeconds: period, FailureThreshold: failures, TimeoutSeconds: 15}
	}
	// The liveness probe ignores etcd: restarting the API server does not bring etcd back, and would start the kubelet's back-off.
	live := c.live
	if c.name == component.APIServer {
		live += "?exclude=etcd"
	}
	container := corev1.Container{
		Name:            c.name,
		Image:           imageName(c.name, in.Build.Kubernetes),
		ImagePullPolicy: corev1.PullNever,
		Command:         command,
		Resources:       corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(c.cpu)}},
		StartupProbe:    probe(live, 2, 300),
		LivenessProbe:   probe(live, 10, 8),
		ReadinessProbe:  probe(c.ready, 5, 3),
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}

	if kubeconfig := c.files["kubeconfig"]; kubeconfig != "" {
		container.Env = []corev1.EnvVar{{Name: component.LeaseVariable, Value: literal(kubeconfig)}}
	}

	var volumes []corev1.Volume
	mount := func(name, from, to string, kind corev1.HostPathType) {
		volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
			HostPath: &corev1.HostPathVolumeSource{Path: from, Type: &kind},
		}})
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: to, ReadOnly: kind != corev1.HostPathDirectoryOrCreate})
	}
	// Mount the binary from the host. A copy in the image would be another inode, and share no page cache with the other components.
	mount("executable", filepath.Join(in.Layout.VersionDir(in.Build.Build), "keelson"), stubPath(c.name), corev1.HostPathFile)
	if in.Host.CABundle != "" {
		mount("ca-bundle", in.Host.CABundle, "/etc/ssl/certs/ca-certificates.crt", corev1.HostPathFile)
	}
	for i, dir := range c.watched {
		mount(fmt.Sprintf("watched-%d", i), dir, dir, corev1.HostPathDirectory) // a file mount would miss a replaced file
	}
	for i, dir := range slices.Compact(slices.Sorted(slices.Values(c.writable))) {
		mount(fmt.Sprintf("writable-%d", i), dir, dir, corev1.HostPathDirectoryOrCreate)
	}
	inputs := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(c.moreFiles, maps.Values(c.files)))))
	for i, path := range inputs {
		mount(fmt.Sprintf("file-%d", i), path, path, corev1.HostPathFile)
	}
	return in.hostPod(container, volumes, inputs)
}

// hostPod is the static pod of one container on the host's network.
func (in Input) hostPod(container corev1.Container, volumes []corev1.Volume, inputs []string) StaticPod {
	const nodeCritical = 2000001000 // the value of system-node-critical; no admission fills it in for a static pod
	security := &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}}
	return StaticPod{
		Path:   filepath.Join(in.Layout.StaticPodDir, container.Name+".yaml"),
		Inputs: inputs,
		Pod: &corev1.Pod{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
			ObjectMeta: metav1.ObjectMeta{
				Name: container.Name, Namespace: metav1.NamespaceSystem,
				Labels: map[string]string{"component": container.Name, "tier": "control-plane"},
			},
			Spec: corev1.PodSpec{
				HostNetwork:       true,
				PriorityClassName: "system-node-critical",
				Priority:          new(int32(nodeCritical)),
				SecurityContext:   security,
				Containers:        []corev1.Container{container},
				Volumes:           volumes,
			},
		},
	}
}
