package lbpool

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// kube-vip announces the addresses in the first annotation, and skips a Service that has the second annotation.
	addressesAnnotation = "kube-vip.io/loadbalancerIPs"
	ignoreAnnotation    = "kube-vip.io/ignore"
	kubeVIPClass        = "kube-vip.io/kube-vip-class"
	// givenAnnotation repeats the addresses that the pool has written, to distinguish them from addresses that a user has written. It
	// is empty if the pool has no address for the Service and has told kube-vip to ignore the Service.
	givenAnnotation = "keelson.dev/pool-addresses"
)

// announced reports whether kube-vip is responsible for the Service.
func announced(s *corev1.Service) bool {
	class := s.Spec.LoadBalancerClass
	return s.Spec.Type == corev1.ServiceTypeLoadBalancer && (class == nil || *class == kubeVIPClass) &&
		(s.Annotations[ignoreAnnotation] != "true" || parked(s))
}

func parked(s *corev1.Service) bool {
	given, marked := s.Annotations[givenAnnotation]
	return marked && given == ""
}

// pinned reports whether the user has written the Service's addresses.
func pinned(s *corev1.Service) bool {
	text := s.Annotations[addressesAnnotation]
	return text != "" && text != s.Annotations[givenAnnotation]
}

func parse(texts ...string) (addresses []netip.Addr) {
	for text := range strings.SplitSeq(strings.Join(texts, ","), ",") {
		if addr, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
			addresses = append(addresses, addr.Unmap())
		}
	}
	return addresses
}

func annotated(s *corev1.Service) []netip.Addr { return parse(s.Annotations[addressesAnnotation]) }

func shown(s *corev1.Service) (addresses []netip.Addr) {
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		addresses = append(addresses, parse(ingress.IP)...)
	}
	return addresses
}

// mentioned lists every outside address that a Service has or asks for.
func mentioned(s *corev1.Service) []netip.Addr {
	return slices.Concat(annotated(s), parse(s.Spec.LoadBalancerIP), shown(s), parse(s.Spec.ExternalIPs...))
}

// withoutOurs returns the Service's annotations, without those that the pool has written.
func withoutOurs(s *corev1.Service) map[string]string {
	annotations := map[string]string{}
	_, marked := s.Annotations[givenAnnotation]
	for key, value := range s.Annotations {
		if key == givenAnnotation || key == addressesAnnotation && marked && !pinned(s) || key == ignoreAnnotation && parked(s) {
			continue
		}
		annotations[key] = value
	}
	return annotations
}
