// Package coredns renders the stack that gives a cluster its DNS.
package coredns

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// Name is the stack's name, and that of most of its objects.
const Name = "coredns"

// Labels are on the stack's pods. Other people's network policies select by them.
func Labels() map[string]string { return map[string]string{"k8s-app": "kube-dns"} }

// Render is the stack's StackFunc.
func Render(cluster render.StackContext) (map[string][]byte, error) {
	var given values
	if err := cluster.DecodeValues(&given); err != nil {
		return nil, err
	}
	corefile, err := given.corefile(cluster)
	if err != nil {
		return nil, err
	}
	dns := addon.Addon{Name: Name, Labels: Labels()}
	service := dns.Service("kube-dns", ports())
	service.Spec.ClusterIP = cluster.ClusterDNS
	deployment := dns.Deployment(pod(cluster), cluster.Versions.CoreDNS, corefile)
	// Without the value the number is left to Spread, and then to the user.
	if deployment.Spec.Replicas = given.Replicas; given.Replicas != nil {
		metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, spreadAnnotation, "true")
	}
	account := dns.Account("system:coredns", []rbacv1.PolicyRule{
		addon.Rule("", "services namespaces", "list watch"), addon.Rule("discovery.k8s.io", "endpointslices", "list watch"),
	})
	return addon.Files(append(account, &corev1.ConfigMap{ObjectMeta: dns.Meta(Name), Data: map[string]string{"Corefile": corefile}}, service, deployment)...)
}

func ports() []corev1.ContainerPort {
	return []corev1.ContainerPort{
		{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP},
		{Name: "dns-tcp", ContainerPort: 53, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", ContainerPort: 9153, Protocol: corev1.ProtocolTCP},
	}
}

func pod(cluster render.StackContext) corev1.PodSpec {
	pod := addon.Builtin(cluster.PayloadDir, corev1.Container{
		Name: Name, Args: []string{"-conf", "/etc/coredns/Corefile"}, Ports: ports(),
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
		},
		LivenessProbe:  &corev1.Probe{ProbeHandler: addon.Get("/health", 8080), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
		ReadinessProbe: &corev1.Probe{ProbeHandler: addon.Get("/ready", 8181), PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 10},
	})
	addon.Critical(&pod)
	addon.Mount(&pod, corev1.VolumeMount{Name: "config", MountPath: "/etc/coredns", ReadOnly: true}, addon.Config(Name))
	pod.DNSPolicy = corev1.DNSDefault
	pod.SecurityContext.Sysctls = []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "53"}}
	pod.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
			LabelSelector: &metav1.LabelSelector{MatchLabels: Labels()}, TopologyKey: corev1.LabelHostname,
			MatchLabelKeys: []string{appsv1.DefaultDeploymentUniqueLabelKey}, // not away from the pods that it replaces
		}}},
	}}
	return pod
}
