// Package metricsserver renders the stack of metrics-server, which `kubectl top` and autoscalers read.
package metricsserver

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	// Name is the name of the stack, of most of its objects, and of the program in the payload directory.
	Name = "metrics-server"
	// Port is where its pods answer the API servers.
	Port = 10250

	group, version = "metrics.k8s.io", "v1beta1"
)

// Labels are on the stack's pods.
func Labels() map[string]string { return map[string]string{"k8s-app": Name} }

// Controller moves the stack's pod off a node that has gone silent.
func Controller(env stack.ControllerEnv) stack.Controller {
	return addon.Rescue(env.Clientset, Labels())
}

// Render is the stack's StackFunc.
func Render(cluster stack.Context) (map[string][]byte, error) {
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
	return addon.Files(append(account, viewers, server.Service(Name, pod.Containers[0].Ports), server.Deployment(pod, cluster.BuildID), api)...)
}

func pod(cluster stack.Context, args []string) corev1.PodSpec {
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
		// /readyz would wait for two scrapes, and no namespace can be deleted while the metrics API is unavailable.
		ReadinessProbe: &corev1.Probe{ProbeHandler: get("/livez"), PeriodSeconds: 2, TimeoutSeconds: 5, FailureThreshold: 10},
	})
	addon.Critical(&pod)
	addon.Mount(&pod, corev1.VolumeMount{Name: "tmp", MountPath: "/tmp"}, corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)})
	// To keep the metrics API available, the pod prefers servers, which come and go less often than agents.
	pod.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{
		Weight: 100, Preference: corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "node-role.kubernetes.io/control-plane", Operator: corev1.NodeSelectorOpExists}},
		},
	}}}}
	return pod
}
