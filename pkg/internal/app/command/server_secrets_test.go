package command

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSecretFlagsLeaveTheCommandLine(t *testing.T) {
	for line, want := range map[string]string{
		"server --token s --profile cis":                "[server --profile cis] map[KEELSON_TOKEN:s]",
		"server -token=s --agent-token=a":               "[server] map[KEELSON_AGENT_TOKEN:a KEELSON_TOKEN:s]",
		"agent --proxy-http http://u:p@h --node-name s": "[agent --node-name s] map[KEELSON_PROXY_HTTP:http://u:p@h]",
		"agent --token-file /t":                         "[agent --token-file /t] map[]",
		"agent --token s --token t":                     "[agent --token s --token t] map[]",
	} {
		args, given := strings.Fields(line), map[string][]string{}
		for pair := range slices.Chunk(strings.Fields(strings.ReplaceAll(line, "=", " "))[1:], 2) {
			name := strings.TrimLeft(pair[0], "-")
			given[name] = append(given[name], pair[1])
		}
		if got := fmt.Sprint(withoutSecretFlags(args, given)); got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}
