// Package addon holds what the stock stacks have in common: reading their YAML, and building the usual objects. Like those
// stacks, it uses only what package cli makes public.
package addon

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/distribution/reference"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"keelson.dev/keelson/pkg/internal/model/stack"
)

// Addon is one program in kube-system, with its service account.
type Addon struct {
	Name   string
	Labels map[string]string
}

// Meta returns the metadata for one of the addon's objects.
func (a Addon) Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: a.Labels}
}

// Rule builds an RBAC rule. resources and verbs are lists with spaces between their items.
func Rule(group, resources, verbs string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs), ResourceNames: names}
}

// Read lists the verbs that change nothing.
const Read = "get list watch"

// Account returns the addon's service account, with the rules everywhere for the whole cluster and here for kube-system.
func (a Addon) Account(role string, everywhere []rbacv1.PolicyRule, here ...rbacv1.PolicyRule) []runtime.Object {
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: a.Name}}
	objects := []runtime.Object{
		&corev1.ServiceAccount{ObjectMeta: a.Meta(a.Name)},
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: role}, Rules: everywhere},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: role}, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}, Subjects: subjects,
		},
	}
	if len(here) == 0 {
		return objects
	}
	return append(objects, &rbacv1.Role{ObjectMeta: a.Meta(role), Rules: here}, &rbacv1.RoleBinding{
		ObjectMeta: a.Meta(role), RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role}, Subjects: subjects,
	})
}

// Service returns a Service that exposes each container port under the same number.
func (a Addon) Service(name string, ports []corev1.ContainerPort) *corev1.Service {
	service := &corev1.Service{ObjectMeta: a.Meta(name), Spec: corev1.ServiceSpec{Selector: a.Labels}}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Protocol: port.Protocol, Port: port.ContainerPort, TargetPort: intstr.FromInt32(port.ContainerPort),
		})
	}
	return service
}

// Deployment returns a Deployment of the pod. See RestartOn for inputs.
func (a Addon) Deployment(pod corev1.PodSpec, inputs ...any) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: a.Meta(a.Name), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: a.Labels}, Template: a.template(pod, inputs),
	}}
}

// DaemonSet returns a DaemonSet of the pod. See RestartOn for inputs.
func (a Addon) DaemonSet(pod corev1.PodSpec, inputs ...any) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: a.Meta(a.Name), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: a.Labels}, Template: a.template(pod, inputs),
	}}
}

func (a Addon) template(pod corev1.PodSpec, inputs []any) corev1.PodTemplateSpec {
	pod.ServiceAccountName, pod.NodeSelector = a.Name, map[string]string{corev1.LabelOSStable: "linux"}
	for i := range pod.Containers {
		pod.Containers[i].TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	}
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: a.Labels}, Spec: pod}
	if len(inputs) > 0 {
		RestartOn(&template, inputs...)
	}
	return template
}

// RestartOn makes a workload replace its pods when inputs change. Inputs are what the pod depends on and its spec does not
// show, such as the content of a ConfigMap.
func RestartOn(template *corev1.PodTemplateSpec, inputs ...any) {
	text, _ := json.Marshal(inputs) // inputs are strings, or maps of strings
	metav1.SetMetaDataAnnotation(&template.ObjectMeta, "keelson.dev/inputs", fmt.Sprintf("%.12x", sha256.Sum256(text)))
}

// Mount gives the first container of a pod a volume.
func Mount(pod *corev1.PodSpec, mount corev1.VolumeMount, source corev1.VolumeSource) {
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source})
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, mount)
}

// OnHost returns a hostPath volume.
func OnHost(path string, kind corev1.HostPathType) corev1.VolumeSource {
	return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}}
}

// Confined returns a pod of one container with no privilege at all.
func Confined(container corev1.Container) corev1.PodSpec {
	const nobody = int64(65532)
	container.SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	return corev1.PodSpec{Containers: []corev1.Container{container}, SecurityContext: &corev1.PodSecurityContext{
		RunAsNonRoot: new(true), RunAsUser: new(nobody), RunAsGroup: new(nobody),
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}}
}

// Builtin returns a confined pod that runs a program from the node's directory dir. The container has the program's name.
func Builtin(dir string, container corev1.Container) corev1.PodSpec {
	program := "/usr/local/bin/" + container.Name
	container.Image, container.ImagePullPolicy, container.Command = stack.StubImage, corev1.PullNever, []string{program}
	pod := Confined(container)
	Mount(&pod, corev1.VolumeMount{Name: "executable", MountPath: program, ReadOnly: true}, OnHost(path.Join(dir, container.Name), corev1.HostPathFile))
	return pod
}

// Critical lets a pod that the cluster needs run on nodes that take no workloads, or still wait for their cloud.
func Critical(pod *corev1.PodSpec) {
	pod.PriorityClassName = "system-cluster-critical"
	pod.Tolerations = append(pod.Tolerations,
		corev1.Toleration{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists},
		corev1.Toleration{Key: "node-role.kubernetes.io/control-plane", Effect: corev1.TaintEffectNoSchedule},
		corev1.Toleration{Key: "node.cloudprovider.kubernetes.io/uninitialized", Operator: corev1.TolerationOpExists})
}

// Get returns the handler of an HTTP probe.
func Get(path string, port int32) corev1.ProbeHandler {
	return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port)}}
}

// CheckImage checks an image name that the user gave. value names the stack's value, for the error.
func CheckImage(value, image string) error {
	if _, err := reference.ParseDockerRef(image); err != nil {
		return fmt.Errorf("the value %s is not an image's name; write REGISTRY/PATH:TAG", value)
	}
	return nil
}

func isBuiltin(pod corev1.PodSpec) bool { return pod.Containers[0].Image == stack.StubImage }

// IsHelper reports whether a pod does one short job for Keelson on its node, as a node shell does. A drain leaves it alone.
func IsHelper(pod corev1.Pod) bool { return isBuiltin(pod.Spec) && metav1.GetControllerOf(&pod) == nil }

// HasEmptyDirData reports whether evicting a pod could lose data. Keelson's own pods keep none.
func HasEmptyDirData(pod corev1.PodSpec) bool {
	return !isBuiltin(pod) && slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil })
}
