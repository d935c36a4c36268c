package cis

import (
	"slices"

	"keelson.dev/keelson/pkg/internal/security/audit"
)

// Checks lists every control of the benchmark, in its order.
func Checks() []audit.Check {
	checks := slices.Concat(
		onServers(slices.Concat(controlPlaneFiles(), apiServer(), controllers(), etcd(), users())...),
		nodeFiles(), kubelet(),
		onServers(slices.Concat(access(), podSecurity(), workloads())...))
	for i := range checks {
		checks[i].Benchmark = "CIS Kubernetes Benchmark 1.12"
	}
	return checks
}
