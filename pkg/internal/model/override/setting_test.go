package override

import (
	"encoding/json"
	"testing"
)

func TestSettings(t *testing.T) {
	for _, c := range [][3]string{
		{"maxPods", "42", `{"maxPods":42}`},
		{"podPidsLimit", "9007199254740993", `{"podPidsLimit":9007199254740993}`},
		{"providerID", "1.10", `{"providerID":"1.10"}`},
		{"syncFrequency", "5m", `{"syncFrequency":"5m"}`},
		{"tlsCipherSuites", "[a, b]", `{"tlsCipherSuites":["a","b"]}`},
		{"authentication.anonymous.enabled", "false", `{"authentication":{"anonymous":{"enabled":false}}}`},
		{"evictionHard.memory.available", "5%", `{"evictionHard":{"memory.available":"5%"}}`},
		{"featureGates", "{A: true}", `{"featureGates":{"A":true}}`},
	} {
		tree, err := ParseSetting(c[0], c[1])
		if got, _ := json.Marshal(tree); string(got) != c[2] {
			t.Errorf("%s: got %s, %v", c[0], got, err)
		}
	}
}
