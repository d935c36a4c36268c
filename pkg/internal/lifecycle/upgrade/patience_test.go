package upgrade

import (
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

func TestAnAgentWaitsToHearOfACommit(t *testing.T) {
	runs := version.Info{Build: "old", Kubernetes: "v1.36.0"}
	for name, test := range map[string]struct {
		to           string
		heard, takes time.Duration
		refused      bool
	}{
		"it has heard":       {"v1.37.0", 0, 0, false},
		"it hears late":      {"v1.37.0", 7 * time.Second, 7 * time.Second, false},
		"nobody commits":     {"v1.37.0", time.Hour, skewPatience, true},
		"no news would help": {"v1.38.0", time.Hour, 0, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			err := checkWithPatience(t.Context(), func() Node {
				node := Node{Role: clusterinfo.Agent, Runs: runs, Base: runs, Skew: clusterinfo.Skew{API: 36}}
				if time.Since(began) >= test.heard {
					node.Skew.API = 37
				}
				return node
			}, version.Info{Kubernetes: test.to})
			if took := time.Since(began); (err != nil) != test.refused || took != test.takes {
				t.Errorf("%s: got %v after %s, want refused %t after %s", name, err, took, test.refused, test.takes)
			}
		})
	}
}
