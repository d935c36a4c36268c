package flagcheck

import (
	"fmt"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/profile"
)

func TestFlagsAreHeldToTheirComponent(t *testing.T) {
	flag := func(name, value string) []profile.Flag { return []profile.Flag{{Name: name, Value: value}} }
	for want, p := range map[string]profile.Profile{
		"": {APIServerFlags: flag("--profiling", "false"), EtcdFlags: flag("--quota-backend-bytes", "1"), KubeletFlags: flag("--node-labels", "")},
		"APIServerFlags[0].Name: kube-apiserver has no flag --audit-log-maxag":                    {APIServerFlags: flag("--audit-log-maxag", "1")},
		"SchedulerFlags[0].Name: kube-scheduler has no flag --audit-log-maxage":                   {SchedulerFlags: flag("--audit-log-maxage", "1")},
		`APIServerFlags[0].Value: --profiling needs a value; write "true" to turn it on`:          {APIServerFlags: flag("--profiling", "")},
		"EtcdFlags: --initial-cluster would replace a setting that the node relies on; remove it": {EtcdFlags: flag("--initial-cluster", "a")},
	} {
		p.Name = "mine"
		if want == "" {
			want = "<nil>"
		} else {
			want = `profile "mine": ` + want
		}
		if got := fmt.Sprint(Check([]profile.Profile{p})); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
