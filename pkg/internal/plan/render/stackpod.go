package render

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/stack"
)

// stackCredential returns the path of the kubeconfig for a stack's static pod, and the user in it.
func stackCredential(l layout.Layout, name string) (path, user string) {
	// Released builds have these names in kube-vip's pod and role bindings.
	if name == component.KubeVIP {
		return l.Kubeconfig(name), KubeVIPUser
	}
	return l.PKI("stack-" + name + ".conf"), "keelson:stack:" + name
}

// StackPodFiles returns the manifest and the kubeconfig of a stack's static pod. A user may have own files at these paths.
func StackPodFiles(l layout.Layout, name string) []MarkedFile {
	kubeconfig, user := stackCredential(l, name)
	return []MarkedFile{
		{Path: filepath.Join(l.StaticPodDir, name+".yaml"), Mark: RevisionAnnotation, Pod: name},
		{Path: kubeconfig, Mark: user},
	}
}

func (in Input) stackServer(name string) stack.Server {
	server := stack.Server{Name: in.Node.Name, VIPLink: in.Config.VIP.Interface, SELinux: in.SELinux()}
	server.Kubeconfig, server.User = stackCredential(in.Layout, name)
	// Some commands render stacks on a host that is no node.
	if len(in.Node.Addresses) > 0 {
		server.Address, server.VIPLink = in.Node.Address().String(), cmp.Or(server.VIPLink, in.link().Link)
	}
	return server
}

// parseStackPod reads a stack's static pod, and gives it the namespace and the label by which the node finds it.
func parseStackPod(definition stack.Definition, content []byte) (*corev1.Pod, error) {
	file := definition.StaticPod
	objects, err := manifest.ParseGenerated(file, content)
	if err != nil {
		return nil, err
	} else if len(objects) != 1 || objects[0].GetAPIVersion() != "v1" || objects[0].GetKind() != "Pod" {
		return nil, fmt.Errorf("%s must hold one Pod, and nothing else", file)
	}
	pod := new(corev1.Pod)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[0].Object, pod, true); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(pod.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%s: the static pod has no container", file)
	} else if pod.Namespace = cmp.Or(pod.Namespace, metav1.NamespaceSystem); pod.Name != definition.Name || pod.Namespace != metav1.NamespaceSystem {
		return nil, fmt.Errorf("%s: the static pod must be named %s, in the namespace %s", file, definition.Name, metav1.NamespaceSystem)
	}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, "component", definition.Name)
	return pod, nil
}

// addStackPods adds the stacks' static pods to a server's plan, and the removal of those that the server is not to run.
// The plan must have its Stacks. If a stack fails to render, the server keeps the pod that it has.
func (in Input) addStackPods(plan *Plan) {
	for _, definition := range in.Stacks {
		name := definition.Name
		if slices.ContainsFunc(in.Components, func(c Component) bool { return c.Name == name }) {
			continue // the manifest at that path belongs to the component
		}
		files := StackPodFiles(in.Layout, name)
		if definition.StaticPod == "" || !in.HasStack(name) || slices.Contains(in.BlockedPods, name) {
			plan.Absent = append(plan.Absent, files...)
			continue
		}
		// The pod does not go through the balancer. For example, kube-vip must lose its election when its own API server stops.
		path, user := stackCredential(in.Layout, name)
		plan.Kubeconfigs = append(plan.Kubeconfigs, Kubeconfig{
			Path: path, Mode: 0o600, Server: layout.URL(in.LocalAPI(), layout.APIPort), Identity: in.ownClient(user),
		})
		if rendered := plan.Stack(name); rendered.Pod != nil {
			plan.StaticPods = append(plan.StaticPods, StaticPod{Path: files[0].Path, Pod: rendered.Pod, Inputs: []string{path}})
		}
	}
}

// PodImage returns the image of a planned static pod's first container, or "" if the plan has no such pod.
func (p *Plan) PodImage(name string) string {
	if i := slices.IndexFunc(p.StaticPods, func(pod StaticPod) bool { return pod.Pod.Name == name }); i >= 0 {
		return p.StaticPods[i].Pod.Spec.Containers[0].Image
	}
	return ""
}
