package cilium

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	agentPort, operatorPort = 9879, 9234

	configDir  = "/tmp/cilium/config-map"
	kubeconfig = "/etc/keelson/kubeconfig"
	runDir     = "/var/run/cilium"
	bpfRoot    = "/sys/fs/bpf"
)

func container(name, image, program string, port int32) corev1.Container {
	from := func(name, field string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: field}}}
	}
	health := func(headers ...corev1.HTTPHeader) corev1.ProbeHandler {
		handler := addon.Get("/healthz", port)
		handler.HTTPGet.Host, handler.HTTPGet.HTTPHeaders = "127.0.0.1", append([]corev1.HTTPHeader{{Name: "brief", Value: "true"}}, headers...)
		return handler
	}
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{program}, Args: []string{"--config-dir=" + configDir},
		Env: []corev1.EnvVar{from("K8S_NODE_NAME", "spec.nodeName"), from("CILIUM_K8S_NAMESPACE", "metadata.namespace")},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("100Mi")},
		},
		StartupProbe:   &corev1.Probe{ProbeHandler: health(), PeriodSeconds: 2, TimeoutSeconds: 5, FailureThreshold: 300},
		ReadinessProbe: &corev1.Probe{ProbeHandler: health(), TimeoutSeconds: 5},
		// A restart does not bring an API server back.
		LivenessProbe: &corev1.Probe{
			ProbeHandler: health(corev1.HTTPHeader{Name: "require-k8s-connectivity", Value: "false"}), PeriodSeconds: 30, TimeoutSeconds: 5, FailureThreshold: 10,
		},
	}
}

// beforeNetwork lets a pod run before there is a pod network or any Service.
func beforeNetwork(c render.StackContext, pod *corev1.PodSpec) {
	pod.HostNetwork = true
	addon.Mount(pod, corev1.VolumeMount{Name: "config", MountPath: configDir, ReadOnly: true}, addon.Config(configName))
	addon.Mount(pod, corev1.VolumeMount{Name: "kubeconfig", MountPath: kubeconfig, ReadOnly: true}, addon.OnHost(render.LayoutOf(c).PodKubeconfig, corev1.HostPathFile))
}

func agentPod(c render.StackContext, image string) corev1.PodSpec {
	host := render.LayoutOf(c)
	pod := corev1.PodSpec{
		Containers:        []corev1.Container{container("cilium-agent", image, "cilium-agent", agentPort)},
		PriorityClassName: "system-node-critical", Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		TerminationGracePeriodSeconds: new(int64(1)),
		InitContainers: []corev1.Container{{
			Name: "install-cni", Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"/install-plugin.sh"},
			VolumeMounts: []corev1.VolumeMount{{Name: "cni-programs", MountPath: "/host/opt/cni/bin"}},
			SecurityContext: &corev1.SecurityContext{
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, SELinuxOptions: &corev1.SELinuxOptions{Type: render.HostFilesType},
			},
		}},
		Volumes: []corev1.Volume{{Name: "cni-programs", VolumeSource: addon.OnHost(host.UsualCNIBinDir, corev1.HostPathDirectoryOrCreate)}},
	}
	// So it mounts the BPF and cgroup file systems itself.
	pod.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	beforeNetwork(c, &pod)
	mount := func(name, path, at string, kind corev1.HostPathType, propagation corev1.MountPropagationMode) {
		addon.Mount(&pod, corev1.VolumeMount{Name: name, MountPath: at, MountPropagation: &propagation, ReadOnly: name == "modules"}, addon.OnHost(path, kind))
	}
	const dir, private = corev1.HostPathDirectoryOrCreate, corev1.MountPropagationNone
	mount("bpf", bpfRoot, bpfRoot, dir, corev1.MountPropagationBidirectional)
	mount("run", runDir, runDir, dir, private)
	mount("netns", "/var/run/netns", runDir+"/netns", dir, corev1.MountPropagationHostToContainer)
	mount("cni-config", host.UsualCNIConfDir, "/host/etc/cni/net.d", dir, private)
	mount("modules", "/lib/modules", "/lib/modules", corev1.HostPathUnset, private)
	mount("xtables", "/run/xtables.lock", "/run/xtables.lock", corev1.HostPathFileOrCreate, private)
	mount("sysctl-net", "/proc/sys/net", "/host/proc/sys/net", corev1.HostPathDirectory, private)
	mount("sysctl-kernel", "/proc/sys/kernel", "/host/proc/sys/kernel", corev1.HostPathDirectory, private)
	return pod
}

func operatorPod(c render.StackContext, image string) corev1.PodSpec {
	pod := addon.Confined(container("cilium-operator", image, "cilium-operator-generic", operatorPort))
	pod.Containers[0].Ports = []corev1.ContainerPort{{Name: "health", ContainerPort: operatorPort, HostPort: operatorPort, Protocol: corev1.ProtocolTCP}}
	pod.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Type: render.HostFilesType}
	addon.Critical(&pod)
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeNetworkUnavailable, "node.cilium.io/agent-not-ready"} {
		pod.Tolerations = append(pod.Tolerations, corev1.Toleration{Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
	}
	beforeNetwork(c, &pod)
	addon.Mount(&pod, corev1.VolumeMount{Name: "home", MountPath: "/home/gops"}, corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)})
	pod.Containers[0].Env = append(pod.Containers[0].Env, corev1.EnvVar{Name: "GOPS_CONFIG_DIR", Value: "/home/gops"})
	return pod
}
