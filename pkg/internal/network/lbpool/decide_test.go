package lbpool

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

type option = func(*corev1.Service)

// service is older the earlier its name is in the alphabet.
func service(name string, options ...option) *corev1.Service {
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, UID: types.UID(name), ResourceVersion: "1", Annotations: map[string]string{},
			CreationTimestamp: metav1.NewTime(time.Unix(int64(name[0]), 0)),
		},
		Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeLoadBalancer, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol}},
	}
	for _, option := range options {
		option(s)
	}
	return s
}

func annotation(key, value string) option {
	return func(s *corev1.Service) { s.Annotations[key] = value }
}

func given(text string) option {
	return func(s *corev1.Service) {
		s.Annotations[addressesAnnotation], s.Annotations[givenAnnotation] = text, text
	}
}

func asks(text string) option { return func(s *corev1.Service) { s.Spec.LoadBalancerIP = text } }

func class(name string) option { return func(s *corev1.Service) { s.Spec.LoadBalancerClass = &name } }

func shows(text string) option {
	return func(s *corev1.Service) { s.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: text}} }
}

func dualStack(s *corev1.Service) {
	s.Spec.IPFamilies = []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}
}

func stateOf(t *testing.T, pool string, services ...*corev1.Service) state {
	t.Helper()
	in := state{services: services, reserved: map[netip.Addr]string{netip.MustParseAddr("10.0.0.9"): "the address of a node"}}
	for _, text := range strings.Fields(pool) {
		span, err := clusterinfo.ParseSpan(text)
		if err != nil {
			t.Fatal(err)
		}
		in.pool = append(in.pool, span)
	}
	return in
}

// outcome has a line for each update and warning.
func outcome(d decision) (lines []string) {
	for _, s := range d.updates {
		line := s.Name + "=" + s.Annotations[addressesAnnotation]
		if s.Annotations[ignoreAnnotation] != "" {
			line += "ignored"
		}
		lines = append(lines, line)
	}
	for _, w := range d.warnings {
		lines = append(lines, w.service.Name+": "+w.reason)
	}
	return lines
}

func TestDecide(t *testing.T) {
	const three = "10.0.0.1-10.0.0.3"
	type all = []*corev1.Service
	clusterIP := func(s *corev1.Service) { s.Spec.Type = corev1.ServiceTypeClusterIP }
	for _, c := range []struct {
		name, pool string
		services   all
		want       string
	}{
		{"the oldest first", three, all{service("b"), service("a")}, "a=10.0.0.1; b=10.0.0.2"},
		{"an address is kept", three, all{service("a"), service("b", given("10.0.0.1"))}, "a=10.0.0.2"},
		{"a reserved address is passed over", "10.0.0.9 10.0.0.20/31", all{service("a")}, "a=10.0.0.20"},
		{"one that has become reserved is replaced", "10.0.0.9-10.0.0.10", all{service("a", given("10.0.0.9"))}, "a=10.0.0.10"},
		{"one that has left the pool is replaced", three, all{service("a", given("10.0.1.1"))}, "a=10.0.0.1"},
		{"each family, in the Service's order", three + " fd00::/32", all{service("a", dualStack)}, "a=fd00::,10.0.0.1"},
		{"a family that the pool lacks", three, all{service("a", dualStack)}, "a=10.0.0.1; a: PoolExhausted"},
		{"exhausted", "10.0.0.1", all{service("a"), service("b")}, "a=10.0.0.1; b=ignored; b: PoolExhausted"},
		{"no longer exhausted", three, all{service("a", annotation(givenAnnotation, ""), annotation(ignoreAnnotation, "true"))}, "a=10.0.0.1"},
		{"a user names an address for a waiting Service", three,
			all{service("a", annotation(givenAnnotation, ""), annotation(ignoreAnnotation, "true"), annotation(addressesAnnotation, "10.0.0.2"))}, "a=10.0.0.2"},
		{"loadBalancerIP comes before an older Service", three, all{service("a"), service("b", asks("10.0.0.1"))}, "a=10.0.0.2; b=10.0.0.1"},
		{"loadBalancerIP, and a second family", three + " fd00::1", all{service("a", dualStack, asks("10.0.0.2"))}, "a=fd00::1,10.0.0.2"},
		{"loadBalancerIP outside the pool", three, all{service("a", asks("10.0.1.1"))}, "a=10.0.0.1; a: AddressOutsidePool"},
		{"loadBalancerIP has left the pool", three, all{service("a", given("10.0.1.1"), asks("10.0.1.1"))}, "a=10.0.0.1; a: AddressOutsidePool"},
		{"a user's annotation is outside the pool", three, all{service("a", annotation(addressesAnnotation, "10.0.0.1,10.0.1.1"))}, "a=10.0.0.1,10.0.1.1ignored; a: AddressOutsidePool"},
		{"a user's annotation names a host", three, all{service("a", annotation(addressesAnnotation, "gateway.lan"))}, "a=gateway.lanignored; a: AddressOutsidePool"},
		{"a user's annotation asks for DHCP", three, all{service("a", annotation(addressesAnnotation, "0.0.0.0"))}, "a=0.0.0.0ignored; a: AddressOutsidePool"},
		{"loadBalancerIP is set later", three, all{service("a", given("10.0.0.1"), asks("10.0.0.3"))}, "a=10.0.0.3"},
		{"loadBalancerIP is another's", three, all{service("a", asks("10.0.0.1")), service("b", given("10.0.0.1"))}, "a=10.0.0.2; a: AddressTaken"},
		{"loadBalancerIP is a node's", three, all{service("a", asks("10.0.0.9"))}, "a=10.0.0.1; a: AddressTaken"},
		{"two share on purpose", three, all{service("a", asks("10.0.0.2")), service("b", asks("10.0.0.2"))}, "a=10.0.0.2; b=10.0.0.2"},
		{"a user's annotation stays", three, all{service("a"), service("b", annotation(addressesAnnotation, "10.0.0.1, 10.0.0.2"))}, "a=10.0.0.3"},
		{"a user edits ours", three, all{service("a", given("10.0.0.1"), annotation(addressesAnnotation, "10.0.0.3"))}, "a=10.0.0.3"},
		{"a user's annotation names a node", "10.0.0.9", all{service("a", annotation(addressesAnnotation, "10.0.0.9"))}, "a=10.0.0.9ignored; a: AddressTaken"},
		{"a copied manifest", three, all{service("a", given("10.0.0.1")), service("b", given("10.0.0.1"))}, "b=10.0.0.2"},
		{"replaced without annotations", three, all{service("a"), service("b", shows("10.0.0.1"))}, "a=10.0.0.2; b=10.0.0.1"},
		{"classes", three, all{service("a", class("example.com/lb"), shows("10.0.0.1")), service("b", class(kubeVIPClass))}, "b=10.0.0.2"},
		{"ignored by the user", three, all{service("a", annotation(ignoreAnnotation, "true"))}, ""},
		{"no longer a LoadBalancer", three, all{service("a", clusterIP, given("10.0.0.1")), service("b", clusterIP)}, "a="},
		{"an external IP is in use", three, all{service("a"), service("b", clusterIP, func(s *corev1.Service) { s.Spec.ExternalIPs = []string{"10.0.0.1"} })}, "a=10.0.0.2"},
	} {
		t.Run(c.name, func(t *testing.T) {
			decided := decide(stateOf(t, c.pool, c.services...))
			if diff := cmp.Diff(c.want, strings.Join(outcome(decided), "; ")); diff != "" {
				t.Error(diff)
			}
			// The decision must also be the last: two that undo each other would write for ever.
			for _, update := range decided.updates {
				c.services[slices.IndexFunc(c.services, func(s *corev1.Service) bool { return s.UID == update.UID })] = update
			}
			if again := decide(stateOf(t, c.pool, c.services...)); len(again.updates) > 0 {
				t.Errorf("a second round decides %q", outcome(again))
			}
		})
	}
}

func TestAFormerLeadersWriteMayStillLand(t *testing.T) {
	const pool = "10.0.0.1-10.0.0.3"
	former := decide(stateOf(t, pool, service("b")))
	for _, c := range []struct {
		name     string
		services []*corev1.Service
		want     string
	}{
		{"while its Service is unchanged", []*corev1.Service{service("a"), service("b")}, "[a=10.0.0.2 b=10.0.0.1]"},
		{"but not once that has changed", []*corev1.Service{service("a"), service("b", func(s *corev1.Service) { s.ResourceVersion = "2" })}, "[a=10.0.0.1 b=10.0.0.2]"},
		{"or is gone", []*corev1.Service{service("a")}, "[a=10.0.0.1]"},
	} {
		in := stateOf(t, pool, c.services...)
		in.promised = former.promised
		if got := fmt.Sprint(outcome(decide(in))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
