// Package ingress renders the stack that serves Ingresses and Gateways, with Traefik.
package ingress

import (
	"cmp"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	// Name is the stack's name, and that of most of its objects.
	Name = "ingress"

	class = "traefik"
	// addressService has in its status the nodes on which Traefik has its host ports. Keelson fills that in for hostPortsClass.
	addressService = Name + "-addresses"
	hostPortsClass = "keelson.dev/host-ports"
)

// Labels are on the stack's pods.
func Labels() map[string]string { return map[string]string{"k8s-app": "keelson-ingress"} }

type values struct {
	Image        string   `json:"image"`
	HostPorts    bool     `json:"hostPorts"`
	LoadBalancer bool     `json:"loadBalancer"`
	Args         []string `json:"args"`
}

// Render is the stack's StackFunc.
func Render(cluster stack.Context) (map[string][]byte, error) {
	given := values{Image: cmp.Or(cluster.SystemRegistry, "docker.io") + "/library/traefik:" + cluster.Versions.Traefik, HostPorts: true}
	if err := errors.Join(cluster.DecodeValues(&given), addon.CheckImage("image", given.Image)); err != nil {
		return nil, err
	}
	proxy := addon.Addon{Name: Name, Labels: Labels()}
	pod := given.pod()
	service := proxy.Service(Name, pod.Containers[0].Ports)
	if given.LoadBalancer {
		service.Spec.Type = corev1.ServiceTypeLoadBalancer
	}
	account := proxy.Account("keelson:"+Name, []rbacv1.PolicyRule{
		addon.Rule("", "namespaces nodes services secrets configmaps", addon.Read), addon.Rule("", "pods", "get"),
		addon.Rule("discovery.k8s.io", "endpointslices", addon.Read),
		addon.Rule(networkingv1.GroupName, "ingresses ingressclasses", addon.Read), addon.Rule(networkingv1.GroupName, "ingresses/status", "update"),
		addon.Rule(gatewayv1.GroupName, "gatewayclasses gateways httproutes grpcroutes tlsroutes referencegrants backendtlspolicies", addon.Read),
		addon.Rule(gatewayv1.GroupName, "gatewayclasses/status gateways/status httproutes/status grpcroutes/status tlsroutes/status backendtlspolicies/status", "update"),
		addon.Rule("traefik.io", "ingressroutes ingressroutetcps ingressrouteudps middlewares middlewaretcps serverstransports serverstransporttcps tlsoptions tlsstores traefikservices", addon.Read),
	})
	if given.published() == addressService {
		addresses := proxy.Service(addressService, pod.Containers[0].Ports)
		addresses.Spec.Type, addresses.Spec.LoadBalancerClass, addresses.Spec.AllocateLoadBalancerNodePorts = corev1.ServiceTypeLoadBalancer, new(hostPortsClass), new(false)
		addresses.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack)
		account = append(account, addresses)
	}
	files, err := addon.Files(append(account, service, proxy.DaemonSet(pod),
		&networkingv1.IngressClass{
			ObjectMeta: metav1.ObjectMeta{Name: class, Annotations: map[string]string{networkingv1.AnnotationIsDefaultIngressClass: "true"}},
			Spec:       networkingv1.IngressClassSpec{Controller: "traefik.io/ingress-controller"},
		},
		&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": gatewayv1.GroupVersion.String(), "kind": "GatewayClass", "metadata": map[string]any{"name": class},
			"spec": map[string]any{"controllerName": "traefik.io/gateway-controller"},
		}})...)
	for _, crds := range []string{"gateway-api.yaml", "traefik.yaml"} {
		if err == nil {
			files[crds], err = cluster.ReadPayload(crds)
		}
	}
	return files, err
}

// published names the Service whose addresses go into the status of Ingresses and Gateways. It is empty if nothing outside the
// cluster reaches Traefik.
func (v values) published() string {
	if v.LoadBalancer {
		return Name
	} else if v.HostPorts {
		return addressService
	}
	return ""
}

func (v values) pod() corev1.PodSpec {
	const health = 8082
	ports := []corev1.ContainerPort{{Name: "web", ContainerPort: 80, Protocol: corev1.ProtocolTCP}, {Name: "websecure", ContainerPort: 443, Protocol: corev1.ProtocolTCP}}
	if v.HostPorts {
		ports[0].HostPort, ports[1].HostPort = 80, 443
	}
	args := []string{
		"--entrypoints.web.address=:80", "--entrypoints.websecure.address=:443", "--entrypoints.websecure.http.tls=true",
		"--entrypoints.health.address=:8082", "--ping.entrypoint=health", "--entrypoints.web.asdefault=true", "--entrypoints.websecure.asdefault=true",
		"--providers.kubernetesingress=true", "--providers.kubernetesgateway=true", "--providers.kubernetescrd=true",
		"--global.checknewversion=false", "--global.sendanonymoususage=false",
	}
	if service := v.published(); service != "" {
		args = append(args, "--providers.kubernetesingress.ingressendpoint.publishedservice=kube-system/"+service,
			"--providers.kubernetesgateway.statusaddress.service.namespace=kube-system", "--providers.kubernetesgateway.statusaddress.service.name="+service)
	}
	pod := addon.Confined(corev1.Container{
		Name: Name, Image: v.Image, ImagePullPolicy: corev1.PullIfNotPresent, Args: slices.Concat(args, v.Args), Ports: ports,
		Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi")},
		},
		LivenessProbe:  &corev1.Probe{ProbeHandler: addon.Get("/ping", health), InitialDelaySeconds: 60, TimeoutSeconds: 5, FailureThreshold: 5},
		ReadinessProbe: &corev1.Probe{ProbeHandler: addon.Get("/ping", health), PeriodSeconds: 2, TimeoutSeconds: 5},
	})
	// ACME and plugins write files.
	pod.Containers[0].WorkingDir = "/data"
	for _, dir := range []string{"data", "tmp"} {
		addon.Mount(&pod, corev1.VolumeMount{Name: dir, MountPath: "/" + dir}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	}
	pod.PriorityClassName = "system-cluster-critical"
	pod.SecurityContext.Sysctls = []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "80"}}
	return pod
}
