package preflight

import (
	"fmt"
	"strings"
	"testing"
)

func TestAProxyModeNeedsItsPrograms(t *testing.T) {
	for mode, want := range map[string]int{"": 0, "nftables": 0, "iptables": 1, "ipvs": 2} {
		said := fmt.Sprint(checkPrograms(t.Context(), Subject{ProxyMode: mode}))
		if got := strings.Count(said, "which kube-proxy needs in "+mode+" mode"); got != want {
			t.Errorf("%q: %s", mode, said)
		}
	}
}
