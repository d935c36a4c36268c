// Package coredns renders the stack that gives a cluster its DNS.
package coredns

import (
	"crypto/sha256"
	"fmt"
	"path"
	"strings"
	"text/template"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"keelson.dev/keelson/manifests"
	"keelson.dev/keelson/pkg/internal/render"
)

// Name is the stack's name, and that of most of its objects.
const Name = "coredns"

// Labels are on the stack's pods. Other people's network policies select by them.
func Labels() map[string]string { return map[string]string{"k8s-app": "kube-dns"} }

// Render is the stack's StackFunc.
func Render(cluster render.StackContext) (map[string][]byte, error) {
	source, err := template.ParseFS(manifests.FS, "coredns/Corefile")
	if err != nil {
		return nil, err
	}
	var corefile strings.Builder
	if err := source.Execute(&corefile, cluster); err != nil {
		return nil, err
	}
	const role = "system:coredns"
	watch := []string{"list", "watch"}
	return render.MarshalAll(map[string]any{
		"1-account.yaml": corev1.ServiceAccount{TypeMeta: kind("v1", "ServiceAccount"), ObjectMeta: named(Name)},
		"2-role.yaml": rbacv1.ClusterRole{
			TypeMeta: kind(rbacv1.SchemeGroupVersion.String(), "ClusterRole"), ObjectMeta: metav1.ObjectMeta{Name: role},
			Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{""}, Resources: []string{"services", "namespaces"}, Verbs: watch},
				{APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}, Verbs: watch},
			},
		},
		"3-binding.yaml": render.ClusterRoleBinding(role, role,
			rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: Name}),
		"4-config.yaml": corev1.ConfigMap{
			TypeMeta: kind("v1", "ConfigMap"), ObjectMeta: named(Name), Data: map[string]string{"Corefile": corefile.String()},
		},
		"5-service.yaml":    service(cluster),
		"6-deployment.yaml": deployment(cluster, corefile.String()),
	})
}

func kind(apiVersion, name string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: apiVersion, Kind: name}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: Labels()}
}

func ports() []corev1.ContainerPort {
	return []corev1.ContainerPort{
		{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP},
		{Name: "dns-tcp", ContainerPort: 53, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", ContainerPort: 9153, Protocol: corev1.ProtocolTCP},
	}
}

func service(cluster render.StackContext) corev1.Service {
	spec := corev1.ServiceSpec{ClusterIP: cluster.ClusterDNS, Selector: Labels()}
	for _, port := range ports() {
		spec.Ports = append(spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: port.Protocol, Port: port.ContainerPort, TargetPort: intstr.FromInt32(port.ContainerPort),
		})
	}
	return corev1.Service{TypeMeta: kind("v1", "Service"), ObjectMeta: named("kube-dns"), Spec: spec}
}

// deployment leaves the number of replicas to the operator. It starts at one.
func deployment(cluster render.StackContext, corefile string) appsv1.Deployment {
	const (
		nobody  = 65532
		program = "/usr/local/bin/coredns"
	)
	get := func(path string, port int32) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port)}}
	}
	container := corev1.Container{
		Name: Name, Image: cluster.StubImage, ImagePullPolicy: corev1.PullNever,
		Command: []string{program, "-conf", "/etc/coredns/Corefile"},
		Ports:   ports(),
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
		},
		LivenessProbe:  &corev1.Probe{ProbeHandler: get("/health", 8080), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
		ReadinessProbe: &corev1.Probe{ProbeHandler: get("/ready", 8181), PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 10},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "executable", MountPath: program, ReadOnly: true},
			{Name: "config", MountPath: "/etc/coredns", ReadOnly: true},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	pod := corev1.PodSpec{
		ServiceAccountName: Name,
		PriorityClassName:  "system-cluster-critical",
		DNSPolicy:          corev1.DNSDefault,
		NodeSelector:       map[string]string{corev1.LabelOSStable: "linux"},
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
				LabelSelector: &metav1.LabelSelector{MatchLabels: Labels()}, TopologyKey: corev1.LabelHostname,
				MatchLabelKeys: []string{appsv1.DefaultDeploymentUniqueLabelKey}, // not away from the pods that it replaces
			}}},
		}},
		Tolerations: []corev1.Toleration{
			{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists},
			{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule},
		},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			SELinuxOptions: &corev1.SELinuxOptions{Type: render.HostFilesType},
			Sysctls:        []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "53"}},
		},
		Containers: []corev1.Container{container},
		Volumes: []corev1.Volume{
			{Name: "executable", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: path.Join(cluster.PayloadDir, Name), Type: new(corev1.HostPathFile)},
			}},
			{Name: "config", VolumeSource: corev1.VolumeSource{
				ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: Name}},
			}},
		},
	}
	return appsv1.Deployment{
		TypeMeta: kind(appsv1.SchemeGroupVersion.String(), "Deployment"), ObjectMeta: named(Name),
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: Labels()},
			Template: corev1.PodTemplateSpec{
				// Neither shows in the pod's spec, and a change of either must replace the pods.
				ObjectMeta: metav1.ObjectMeta{Labels: Labels(), Annotations: map[string]string{
					"keelson.dev/version":  cluster.Versions.CoreDNS,
					"keelson.dev/corefile": fmt.Sprintf("%.12x", sha256.Sum256([]byte(corefile))),
				}},
				Spec: pod,
			},
		},
	}
}
