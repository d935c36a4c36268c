package trial

import (
	"fmt"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Problems says which change the node runs without. wanted is the config as it was last loaded.
func (m *Memory) Problems(wanted *config.Loaded, view clusterinfo.View) health.Problems {
	return append(m.configProblems(wanted, view), m.settingsProblems()...)
}

func (m *Memory) configProblems(wanted *config.Loaded, view clusterinfo.View) health.Problems {
	if _, rejected := m.Recall(); rejected != nil && (rejected.Config == wanted.Fingerprint() || m.Refuses(view.Settings)) {
		return health.Problems{{
			Code: health.CodeConfigTakenBack, Severity: health.Warning, Fix: "correct it, and run `keelson reload`, which tries it again",
			Message: fmt.Sprintf("the change of %s was taken back, and the node runs with the config that last worked: %s", strings.Join(rejected.Keys, ", "), rejected.Why),
		}}
	} else if halt := view.Halt; halt.Server != "" {
		return health.Problems{{
			Code: health.CodeSettingsHalted, Severity: health.Warning,
			Message: fmt.Sprintf("the latest change of the cluster-wide keys has broken %s, and goes to no other node: %s", halt.Server, halt.Why),
			Fix:     "correct it where it was made; or remove the cause on " + halt.Server + ", and run `keelson reload` there",
		}}
	}
	return nil
}

// Halt returns what a server must tell the cluster if the cluster's settings have broken it, so that they go to no other node.
func (m *Memory) Halt(server string, view clusterinfo.View) (halt clusterinfo.Halt, owed bool) {
	_, rejected := m.Recall()
	if view.Halt.Server != "" || rejected == nil || !m.Refuses(view.Settings) {
		return halt, false
	}
	headline, _, _ := strings.Cut(rejected.Why, "; its last lines")
	return clusterinfo.Halt{Server: server, Settings: view.Settings, Why: fmt.Sprintf("%.300s", headline)}, true
}
