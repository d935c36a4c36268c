package config

import (
	"strings"
	"testing"
)

func TestVetRefusesAConfigThatIsTooLarge(t *testing.T) {
	largest := header + "#" + strings.Repeat("x", maxFileSize-len(header)-2) + "\n"
	if _, err := Vet([]byte(largest), false); err != nil {
		t.Errorf("a config of the largest size: %v", err)
	}
	const want = "it is larger than 1 MiB; move what is large into files"
	if _, err := Vet([]byte(largest+"\n"), false); err == nil || err.Error() != want {
		t.Errorf("got %v, want %q", err, want)
	}
}

// A fault in one key must not hide those that only show across keys.
func TestVetListsAllFaults(t *testing.T) {
	_, err := Vet([]byte(header+"  clusterDomian: example.com\n  cni: none\n  flannel: {backend: host-gw}\n"), false)
	if err == nil {
		t.Fatal("the config was accepted")
	}
	faults := strings.Split(err.Error(), "\n")
	if len(faults) != 2 || !strings.Contains(faults[0], "clusterDomian") || !strings.HasPrefix(faults[1], "flannel.backend has no effect with cni none") {
		t.Errorf("got %q", faults)
	}
}
