package clusterinfo

import (
	"cmp"

	utilversion "k8s.io/apimachinery/pkg/util/version"
)

// Build is what a node runs.
type Build struct {
	ID         string `json:"id"`
	Version    string `json:"version"`
	Kubernetes string `json:"kubernetes"`
	Platform   string `json:"platform"`
	// Held is the Kubernetes version of the previous build, which runs everything but the control plane until the upgrade is committed.
	Held string `json:"held,omitempty"`
}

// Skew holds the oldest minor versions of Kubernetes in a cluster. An unknown version is 0.
type Skew struct {
	// API is the oldest version that a server offers. Installed is the oldest that a server would offer after a commit.
	API       int `json:"api,omitempty"`
	Installed int `json:"installed,omitempty"`
	Kubelet   int `json:"kubelet,omitempty"`
}

// With returns the skew with one more node.
func (s Skew) With(role Role, build Build) Skew {
	lower := func(oldest *int, version string) {
		if minor := Minor(version); minor != 0 && (*oldest == 0 || minor < *oldest) {
			*oldest = minor
		}
	}
	if lower(&s.Kubelet, cmp.Or(build.Held, build.Kubernetes)); role == Server {
		lower(&s.API, cmp.Or(build.Held, build.Kubernetes))
		lower(&s.Installed, build.Kubernetes)
	}
	return s
}

// Minor returns 37 for v1.37.2, and 0 for text that is not a version.
func Minor(version string) int {
	parsed, err := utilversion.ParseGeneric(version)
	if err != nil {
		return 0
	}
	return int(parsed.Minor())
}
