// Package metricsserver renders the stack of metrics-server, which `kubectl top` and autoscalers read.
package metricsserver

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	// Name is the stack's name, and that of most of its objects.
	Name = component.MetricsServer
	// Port is where its pods answer the API servers.
	Port = 10250

	group, version = "metrics.k8s.io", "v1beta1"
)

// Labels are on the stack's pods.
func Labels() map[string]string { return map[string]string{"k8s-app": Name} }

// Render is the stack's StackFunc.
func Render(cluster render.StackContext) (map[string][]byte, error) {
	var given struct {
		Args []string `json:"args"`
	}
	if err := cluster.DecodeValues(&given); err != nil {
		return nil, err
	}
	server := addon.Addon{Name: Name, Labels: Labels()}
	pod := pod(cluster, given.Args)
	account := server.Account("system:"+Name, []rbacv1.PolicyRule{
		addon.Rule("", "nodes pods", addon.Read), addon.Rule("", "nodes/metrics", "get"),
		addon.Rule("authentication.k8s.io", "tokenreviews", "create"), addon.Rule("authorization.k8s.io", "subjectaccessreviews", "create"),
	}, addon.Rule("", "configmaps", addon.Read, "extension-apiserver-authentication"))
	viewers := &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: "system:aggregated-metrics-reader", Labels: map[string]string{"rbac.authorization.k8s.io/aggregate-to-view": "true"}},
		Rules:      []rbacv1.PolicyRule{addon.Rule(group, "nodes pods", addon.Read)},
	}
	api := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": map[string]any{"name": version + "." + group},
		"spec": map[string]any{
			"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
			"service":               map[string]any{"namespace": metav1.NamespaceSystem, "name": Name, "port": Port},
			"insecureSkipTLSVerify": true, // each pod makes its own certificate
		},
	}}
	return addon.Files(append(account, viewers, server.Service(Name, pod.Containers[0].Ports), server.Deployment(pod, render.BuildOf(cluster).Build), api)...)
}

func pod(cluster render.StackContext, args []string) corev1.PodSpec {
	get := func(path string) corev1.ProbeHandler {
		handler := addon.Get(path, Port)
		handler.HTTPGet.Scheme = corev1.URISchemeHTTPS
		return handler
	}
	pod := addon.Builtin(cluster.PayloadDir, corev1.Container{
		Name: Name,
		Args: append([]string{
			"--cert-dir=/tmp", "--secure-port=10250", "--metric-resolution=15s", "--kubelet-preferred-address-types=InternalIP", "--kubelet-use-node-status-port",
		}, args...),
		Ports: []corev1.ContainerPort{{Name: "https", ContainerPort: Port, Protocol: corev1.ProtocolTCP}},
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
		},
		LivenessProbe: &corev1.Probe{ProbeHandler: get("/livez"), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
		// Not /readyz, which waits for two rounds of figures. While the API is away no namespace can be deleted.
		ReadinessProbe: &corev1.Probe{ProbeHandler: get("/livez"), PeriodSeconds: 2, TimeoutSeconds: 5, FailureThreshold: 10},
	})
	addon.Critical(&pod)
	addon.Mount(&pod, corev1.VolumeMount{Name: "tmp", MountPath: "/tmp"}, corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)})
	// For the same reason it prefers the nodes that stay.
	pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
		Weight: 100, Preference: corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.NodeSelectorOpExists}},
		},
	}}}}
	return pod
}
