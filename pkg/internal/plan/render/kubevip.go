package render

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Names that kube-vip's pod and its stack share. The Leases, in kube-system, do not have kube-vip's default
// names, so that a kube-vip of the user's own holds elections of its own.
const (
	KubeVIPUser      = "keelson:kube-vip"
	VIPAPILease      = "keelson-vip-api"
	VIPServicesLease = "keelson-vip-services"
)

// The timing of kube-vip's elections, in seconds. A holder whose API server hangs pauses once, tries to renew,
// and then tries as long again to resign, before it lets go. The lease outlasts that, so two never hold at once.
const (
	vipRetrySeconds = 1
	vipRenewSeconds = 3
	VIPLeaseSeconds = vipRetrySeconds + 2*vipRenewSeconds + 1
)

// VIP is what a server's kube-vip may put on the host.
type VIP struct {
	Link    string
	Address string
	Pool    []string
}

// WantsVIP reports whether the config asks for floating addresses.
func WantsVIP(spec v1.Spec) bool { return spec.VIP.Address != "" || len(spec.VIP.Pool) > 0 }

// ClusterHasVIP reports whether the cluster's servers are to run kube-vip.
func (in Input) ClusterHasVIP() bool { return WantsVIP(in.Config) && in.HasStack(component.KubeVIP) }

// KubeVIPFiles are kube-vip's manifest and credential. Its own guides have people write files of these names.
func KubeVIPFiles(l layout.Layout) []MarkedFile {
	return []MarkedFile{
		{Path: filepath.Join(l.StaticPodDir, component.KubeVIP+".yaml"), Mark: RevisionAnnotation, Pod: component.KubeVIP},
		{Path: l.Kubeconfig(component.KubeVIP), Mark: KubeVIPUser},
	}
}

// KubeVIPImage is the image that kube-vip runs from.
func (in Input) KubeVIPImage() string {
	return cmp.Or(in.Config.VIP.Image, cmp.Or(in.Config.Registries.System, "ghcr.io")+"/kube-vip/kube-vip:"+version.KubeVIP)
}

// addKubeVIP adds kube-vip to a server's plan, or else its removal.
func (in Input) addKubeVIP(plan *Plan) {
	if !in.ClusterHasVIP() || in.VIPBlocked {
		plan.Absent = append(plan.Absent, KubeVIPFiles(in.Layout)...)
		return
	}
	config := in.Config.VIP
	plan.VIP = VIP{Link: cmp.Or(config.Interface, in.link().Link), Address: config.Address, Pool: config.Pool}
	// Not the balancer: a server whose own API server has stopped must lose the election.
	credential := Kubeconfig{Path: in.Layout.Kubeconfig(component.KubeVIP), Mode: 0o600, Server: layout.URL(in.LocalAPI(), layout.APIPort), Identity: in.ownClient(KubeVIPUser)}
	plan.Kubeconfigs = append(plan.Kubeconfigs, credential)
	plan.StaticPods = append(plan.StaticPods, in.kubeVIP(plan.VIP, credential.Path))
}

func (in Input) kubeVIP(vip VIP, kubeconfig string) StaticPod {
	settings := map[string]string{
		"k8s_config_file":    kubeconfig,
		"vip_nodename":       in.Node.Name,
		"vip_interface":      vip.Link,
		"vip_arp":            "true", // NDP too
		"vip_subnet":         "32,128",
		"vip_leaderelection": "true",
		"vip_leaseduration":  strconv.Itoa(VIPLeaseSeconds),
		"vip_renewdeadline":  strconv.Itoa(vipRenewSeconds),
		"vip_retryperiod":    strconv.Itoa(vipRetrySeconds),
		"cp_namespace":       "kube-system",
	}
	if vip.Address != "" {
		maps.Copy(settings, map[string]string{"cp_enable": "true", "address": vip.Address, "port": strconv.Itoa(layout.APIPort), "vip_leasename": VIPAPILease})
	}
	if len(vip.Pool) > 0 {
		maps.Copy(settings, map[string]string{"svc_enable": "true", "svc_leasename": VIPServicesLease})
	}
	container := corev1.Container{
		Name:            component.KubeVIP,
		Image:           in.KubeVIPImage(),
		ImagePullPolicy: corev1.PullIfNotPresent,
		// By default it serves metrics to anyone, on every address of the host.
		Args:      []string{"manager", "--prometheusHTTPServer="},
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m")}},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                new(int64(0)), // only root can read the kubeconfig, or keeps the capabilities
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}},
		},
		VolumeMounts:             []corev1.VolumeMount{{Name: "kubeconfig", MountPath: kubeconfig, ReadOnly: true}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: settings[name]})
	}
	pod := in.hostPod(container, []corev1.Volume{{Name: "kubeconfig", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: kubeconfig, Type: new(corev1.HostPathFile)},
	}}}, []string{kubeconfig})
	// Time enough to resign. One that hangs beyond that only keeps the addresses from moving.
	pod.Pod.Spec.TerminationGracePeriodSeconds = new(int64(vipRenewSeconds + 2))
	return pod
}
