// Package coredns renders the stack that gives a cluster its DNS. The objects are in manifests/coredns.
package coredns

import (
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// Name is the stack's name, and that of most of its objects.
const Name = "coredns"

const placeholder = "# The files of the ConfigMap coredns-custom are imported beside this one.\n"

// Labels are on the stack's pods. Other people's network policies select by them.
func Labels() map[string]string { return map[string]string{"k8s-app": "kube-dns"} }

// Render is the stack's StackFunc.
func Render(cluster stack.Context) (map[string][]byte, error) {
	var given values
	if err := cluster.DecodeValues(&given); err != nil {
		return nil, err
	}
	corefile, err := given.corefile(cluster)
	if err != nil {
		return nil, err
	}
	var (
		role       rbacv1.ClusterRole
		config     corev1.ConfigMap
		service    corev1.Service
		deployment appsv1.Deployment
	)
	files, err := addon.Load(Name, addon.Objects{"02-clusterrole.yaml": &role, "04-configmap.yaml": &config, "05-service.yaml": &service, "06-deployment.yaml": &deployment})
	if err != nil {
		return nil, err
	}
	config.Data = map[string]string{"Corefile": corefile, "none.override": placeholder, "none.server": placeholder}
	if given.Pods == verified {
		role.Rules = append(role.Rules, addon.Rule("", "pods", "list watch"))
	}
	service.Spec.ClusterIP = cluster.ClusterDNS
	pod := &deployment.Spec.Template
	pod.Spec.Containers[0].Image = cluster.StubImage
	addon.SetHostPath(&pod.Spec, "executable", path.Join(cluster.PayloadDir, Name))
	addon.RestartOn(pod, cluster.Versions.CoreDNS, corefile)
	// Without the value replicas, the controller Spread raises the number once and then leaves it to the user.
	if deployment.Spec.Replicas = given.Replicas; given.Replicas != nil {
		metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, spreadAnnotation, "true")
	}
	return files.Render()
}

// Rescue is a controller that moves the stack's pods off nodes that have gone silent.
func Rescue(env stack.ControllerEnv) stack.Controller { return addon.Rescue(env.Clientset, Labels()) }
