// Package lbpool gives LoadBalancer Services addresses from vip.pool, which kube-vip then announces. It
// writes Services' annotations, Events, and one ConfigMap.
package lbpool

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// The reasons of Events.
const (
	reasonExhausted = "PoolExhausted"
	reasonTaken     = "AddressTaken"
	reasonOutside   = "AddressOutsidePool"
)

// state is all that a decision depends on.
type state struct {
	pool []clusterinfo.Span
	// reserved holds the addresses that no Service may have, each with a description of its use.
	reserved map[netip.Addr]string
	services []*corev1.Service
	// promised holds the addresses that a server may be about to write, each with the version of the Service
	// that the write is conditional on.
	promised map[netip.Addr]string
}

type warning struct {
	service         *corev1.Service
	reason, message string
}

type decision struct {
	// updates are copies of Services, with changed annotations.
	updates  []*corev1.Service
	warnings []warning
	// promised replaces state.promised. It must be stored before any update is sent.
	promised map[netip.Addr]string
}

func versionOf(s *corev1.Service) string { return string(s.UID) + "/" + s.ResourceVersion }

func nameOf(s *corev1.Service) string { return s.Namespace + "/" + s.Name }

// round holds the working state of decide.
type round struct {
	state
	decision
	// owner maps an address to the Service that the pool gave it to. users maps an address to all Services that mention it.
	owner map[netip.Addr]*corev1.Service
	users map[netip.Addr][]*corev1.Service
}

// decide assigns addresses to Services, oldest Service first. It is pure.
func decide(in state) decision {
	services := slices.SortedFunc(slices.Values(in.services), func(a, b *corev1.Service) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(nameOf(a), nameOf(b)))
	})
	r := round{state: in, owner: map[netip.Addr]*corev1.Service{}, users: map[netip.Addr][]*corev1.Service{}}
	r.decision.promised = map[netip.Addr]string{}
	byVersion := map[string]*corev1.Service{}
	for _, s := range services {
		byVersion[versionOf(s)] = s
		for _, addr := range mentioned(s) {
			r.users[addr] = append(r.users[addr], s)
		}
		for _, addr := range annotated(s) {
			// The oldest Service owns the address. A second Service with the same address is a copy of the first Service's manifest.
			if announced(s) && !pinned(s) && r.owner[addr] == nil && !slices.Contains(parse(s.Spec.LoadBalancerIP), addr) {
				r.owner[addr] = s
			}
		}
	}
	// Drop a promise once its Service has another version: the write has then either been made and is visible, or can never succeed.
	for addr, version := range in.promised {
		if s := byVersion[version]; s != nil {
			r.decision.promised[addr], r.users[addr] = version, append(r.users[addr], s)
		}
	}

	for _, s := range services {
		annotations := withoutOurs(s)
		switch {
		case !announced(s):
		case pinned(s):
			if !r.allowsPinned(s) {
				annotations[givenAnnotation], annotations[ignoreAnnotation] = "", "true"
			}
		default:
			given := clusterinfo.Join(r.addressesFor(s))
			annotations[givenAnnotation] = given
			if given != "" {
				annotations[addressesAnnotation] = given
			} else {
				// kube-vip waits half a minute for a Service's address, and announces no other meanwhile.
				annotations[ignoreAnnotation] = "true"
			}
		}
		if !maps.Equal(annotations, s.Annotations) {
			update := s.DeepCopy()
			update.Annotations = annotations
			r.updates = append(r.updates, update)
			for _, addr := range annotated(update) {
				r.decision.promised[addr] = versionOf(s)
			}
		}
	}
	return r.decision
}

func (r *round) warn(s *corev1.Service, reason, format string, args ...any) {
	r.warnings = append(r.warnings, warning{s, reason, fmt.Sprintf(format, args...)})
}

func (r *round) inPool(addr netip.Addr) bool {
	return slices.ContainsFunc(r.pool, func(span clusterinfo.Span) bool { return span.Contains(addr) })
}

// allowsPinned checks the addresses that a user has written into the annotation. The check is strict, because kube-vip would also
// accept a host name, and would ask DHCP for 0.0.0.0.
func (r *round) allowsPinned(s *corev1.Service) (allowed bool) {
	allowed = true
	for text := range strings.SplitSeq(s.Annotations[addressesAnnotation], ",") {
		addr := cmp.Or(parse(text)...)
		if what := r.takenBy(addr, s); what != "" {
			r.warn(s, reasonTaken, "%s names %s, which is %s; take the annotation off, or name a free address", addressesAnnotation, addr, what)
		} else if !r.inPool(addr) {
			r.warn(s, reasonOutside, "%s names %.60q, which is not an address of vip.pool; add it there, or take the annotation off", addressesAnnotation, strings.TrimSpace(text))
		}
		allowed = allowed && r.inPool(addr) && r.reserved[addr] == ""
	}
	return allowed
}

// takenBy says why a Service cannot have an address that it asks for, or returns "". Services that all ask for the same address share
// it.
func (r *round) takenBy(addr netip.Addr, s *corev1.Service) string {
	if owner := r.owner[addr]; owner != nil && owner != s {
		return "the address of another Service" // not named: the reader may not see its namespace
	}
	return r.reserved[addr]
}

func (r *round) addressesFor(s *corev1.Service) (addresses []netip.Addr) {
	asked := parse(s.Spec.LoadBalancerIP)
	for _, ipFamily := range s.Spec.IPFamilies {
		family := clusterinfo.Family(ipFamily)
		if len(asked) > 0 && clusterinfo.FamilyOf(asked[0]) == family {
			// A refused address needs the pool's annotation in its place, or kube-vip would announce spec.loadBalancerIP anyway.
			if what := r.takenBy(asked[0], s); what != "" {
				r.warn(s, reasonTaken, "spec.loadBalancerIP is %s, which is %s, so the pool's choice applies; name a free address, or none", asked[0], what)
			} else if !r.inPool(asked[0]) {
				r.warn(s, reasonOutside, "spec.loadBalancerIP is %s, which is not in vip.pool, so the pool's choice applies; add it there, or name none", asked[0])
			} else {
				addresses = append(addresses, asked[0])
				continue
			}
		}
		if addr, found := r.pick(s, family); found {
			r.owner[addr], r.users[addr] = s, append(r.users[addr], s)
			addresses = append(addresses, addr)
		} else {
			r.warn(s, reasonExhausted, "vip.pool has no free %s address; add some to it, or delete a LoadBalancer Service", family)
		}
	}
	return addresses
}

// pick prefers the address that the Service had before, and otherwise takes the first free address.
func (r *round) pick(s *corev1.Service, family clusterinfo.Family) (netip.Addr, bool) {
	free := func(addr netip.Addr) bool {
		return r.reserved[addr] == "" && (r.owner[addr] == s || !slices.ContainsFunc(r.users[addr], func(user *corev1.Service) bool { return user != s }))
	}
	// The status remembers an address when `kubectl replace` has dropped the annotations.
	for _, addr := range slices.Concat(annotated(s), shown(s)) {
		if clusterinfo.FamilyOf(addr) == family && free(addr) && r.inPool(addr) {
			return addr, true
		}
	}
	for _, span := range r.pool {
		for addr := span.First; clusterinfo.FamilyOf(span.First) == family && span.Contains(addr); addr = addr.Next() {
			if free(addr) {
				return addr, true
			}
		}
	}
	return netip.Addr{}, false
}
