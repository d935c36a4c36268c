// Package nodelb serves LoadBalancer Services on the nodes' own addresses. It forwards no packet: it writes the addresses into a
// Service's status, and kube-proxy does the rest.
//
// kube-proxy takes a port at such an address whether or not the host uses it. So each node reports which ports are free, in two
// annotations of its Node, and one server publishes only what is free. An admission policy refuses to add a used port to a
// Service that is already published.
package nodelb

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/platform/controller"
)

const (
	// HostPortsClass is the loadBalancerClass of a Service whose pods have host ports. Its status lists the nodes of those pods,
	// and kube-proxy forwards nothing for it.
	HostPortsClass = "keelson.dev/host-ports"

	// conditionType marks the Services whose status is ours, and says why a Service has no address.
	conditionType = "keelson.dev/OnNodes"
	manager       = "keelson-load-balancer"

	// freeAnnotation lists the Services' ports that no program and no host port of the node uses. usedAnnotation lists the ports
	// that are in use on the node, also by Services.
	freeAnnotation = "keelson.dev/free-ports"
	usedAnnotation = "keelson.dev/used-ports"
)

// port is a number and a protocol, as in "80/TCP".
type port = string

func portOf(number int32, protocol corev1.Protocol) port {
	return fmt.Sprintf("%d/%s", number, protocol)
}

func portsOf(s *corev1.Service) (ports []port) {
	for _, p := range s.Spec.Ports {
		ports = append(ports, portOf(p.Port, p.Protocol))
	}
	return ports
}

func listed(node *corev1.Node, annotation string) []port {
	return strings.FieldsFunc(node.Annotations[annotation], func(c rune) bool { return c == ',' })
}

func nameOf(s *corev1.Service) string { return s.Namespace + "/" + s.Name }

// shown lists what a Service's status has for addresses.
func shown(s *corev1.Service) (addresses []string) {
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		addresses = append(addresses, ingress.IP+ingress.Hostname)
	}
	return addresses
}

// forwarded lists the addresses outside the cluster at which kube-proxy takes a Service's ports.
func forwarded(s *corev1.Service) []string {
	addresses := slices.Clone(s.Spec.ExternalIPs)
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		if ingress.IPMode == nil || *ingress.IPMode == corev1.LoadBalancerIPModeVIP {
			addresses = append(addresses, ingress.IP)
		}
	}
	return addresses
}

// checksum ends the message of a true condition. If it does not fit the status, another controller has written the addresses.
func checksum(addresses []string) string {
	return fmt.Sprintf("(checksum %.4x)", sha256.Sum256([]byte(strings.Join(addresses, ","))))
}

func conditionOf(s *corev1.Service) metav1.Condition {
	if found := meta.FindStatusCondition(s.Status.Conditions, conditionType); found != nil {
		return *found
	}
	return metav1.Condition{}
}

// published reports whether the Service's status has addresses that we wrote.
func published(s *corev1.Service) bool {
	c := conditionOf(s)
	return c.Status == metav1.ConditionTrue && strings.HasSuffix(c.Message, checksum(shown(s)))
}

func onHostPorts(s *corev1.Service) bool {
	return s.Spec.LoadBalancerClass != nil && *s.Spec.LoadBalancerClass == HostPortsClass
}

func loadBalancers(api kubernetes.Interface, changed *controller.Signal) *controller.Cache[*corev1.Service] {
	return &controller.Cache[*corev1.Service]{Changed: changed, Source: controller.Source{
		Client: api.CoreV1().RESTClient(), Resource: "services", Example: new(corev1.Service), Fields: "spec.type=" + string(corev1.ServiceTypeLoadBalancer),
	}}
}
