package main

import (
	"bytes"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"
)

// components is all that installs a provider: its CRDs and its ClusterRole, which are generated into dir, and its manager.
func components(dir, provider, image string) ([]byte, error) {
	name := "keelson-" + provider
	namespace, labels := name+"-system", map[string]string{"cluster.x-k8s.io/provider": provider + "-keelson"}
	own := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}
	rbac := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}}

	var documents [][]byte
	for _, object := range []any{
		corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: labels}},
		corev1.ServiceAccount{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"}, ObjectMeta: own},
		rbacv1.ClusterRoleBinding{
			TypeMeta: rbac("ClusterRoleBinding"), ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
			Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
		},
		rbacv1.Role{TypeMeta: rbac("Role"), ObjectMeta: own, Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"get", "create", "update"}},
			{APIGroups: []string{"", "events.k8s.io"}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
		}},
		rbacv1.RoleBinding{TypeMeta: rbac("RoleBinding"), ObjectMeta: own, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: name}},
		deployment(own, provider, image),
	} {
		content, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		documents = append(documents, content)
	}
	generated, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range generated {
		content, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			return nil, err
		}
		documents = append(documents, bytes.TrimPrefix(content, []byte("---\n")))
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

func deployment(own metav1.ObjectMeta, provider, image string) appsv1.Deployment {
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{TimeoutSeconds: 5, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(9440)}}}
	}
	return appsv1.Deployment{TypeMeta: metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"}, ObjectMeta: own, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: own.Labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: own.Labels}, Spec: corev1.PodSpec{
			ServiceAccountName: own.Name,
			Tolerations:        []corev1.Toleration{{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule}},
			SecurityContext:    &corev1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
			Containers: []corev1.Container{{
				Name: "manager", Image: "${KEELSON_CAPI_IMAGE:=" + image + "}", Args: []string{provider, "--leader-elect"},
				LivenessProbe: probe("/healthz"), ReadinessProbe: probe("/readyz"), TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
					corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("32Mi"),
				}},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		}},
	}}
}
