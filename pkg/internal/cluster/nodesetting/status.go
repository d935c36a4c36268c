package nodesetting

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// The phases of a NodeSetting.
const (
	done        = "Done"
	progressing = "Progressing"
	halted      = "Halted"
	invalid     = "Invalid"
)

// progress is how far a setting has come.
type progress struct {
	Phase string `json:"phase"`
	// Nodes counts the nodes that it selects, and Updated those of them that run with its latest revision.
	Nodes   int    `json:"nodes"`
	Updated int    `json:"updated"`
	Message string `json:"message"`
}

func (r rollout) progressOf(name string) progress {
	p := progress{Phase: done}
	var waits []string
	for _, nodeName := range slices.Sorted(maps.Keys(r.Nodes)) {
		node := r.Nodes[nodeName]
		a, revision := r.AssignmentOf(node), r.desired(node, name)
		if revision != "" {
			p.Nodes++
		}
		if a.Has[name] == revision {
			p.Updated += min(len(revision), 1)
			continue
		}
		p.Phase = progressing
		if what := map[state]string{offered: "fetches it", absent: "does not answer", trying: "tries it"}[r.stateOf(a)]; what != "" && a.Wanted[name] == revision {
			waits = append(waits, nodeName+" "+what)
		}
	}
	p.Message = strings.Join(waits[:min(len(waits), 5)], ", ")
	for _, revision := range []string{"", r.settings[name].Revision} {
		if halt, stands := r.SettingHalts[store.SettingKey(name, revision)]; stands {
			p.Phase, p.Message = halted, fmt.Sprintf("%s has taken it back: %s", halt.Node, halt.Why)
		}
	}
	if fault := r.settings[name].fault; fault != nil {
		p.Phase, p.Message = invalid, fault.Error()
	}
	return p
}

// problems returns the first halt and the first fault, as errors that are of type health.Problems.
func (r rollout) problems() (halt, fault error) {
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(r.SettingHalts))) {
		name, _, _ := strings.Cut(key, "@")
		h := r.SettingHalts[key]
		halt = health.Problems{{
			Severity: health.Warning, Message: fmt.Sprintf("the change of the NodeSetting %s has broken %s, was taken back, and goes to no other node: %s", name, h.Node, h.Why),
			Fix: "correct the NodeSetting; or remove the cause, and run `keelson reload --node " + h.Node + "`",
		}}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(r.settings))) {
		if err := r.settings[name].fault; err != nil {
			fault = health.Problems{{Severity: health.Warning, Message: fmt.Sprintf("the NodeSetting %s is wrong, so its nodes keep what they have: %v", name, err), Fix: "correct it"}}
		}
	}
	return halt, fault
}
