package trial

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// Applied is what a node runs with.
type Applied struct {
	Config *config.Loaded `json:"config"`
	// Settings are the cluster-wide keys.
	Settings clusterinfo.Settings `json:"settings,omitempty"`
	// NodeSettings lie under Config.
	NodeSettings []config.NodeSetting `json:"nodeSettings,omitempty"`
}

// Risks names the keys in which it differs from another, and that could break a component.
func (a Applied) Risks(other Applied) []string {
	keys := a.Config.Risks(other.Config)
	for _, settings := range []clusterinfo.Settings{a.Settings, other.Settings} {
		for key := range settings {
			if a.Settings[key] != other.Settings[key] {
				keys = append(keys, key)
			}
		}
	}
	for _, name := range config.RevisionsOf(a.NodeSettings).Changes(config.RevisionsOf(other.NodeSettings)) {
		keys = append(keys, config.NodeSettingPrefix+name)
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// Rejection is a change that was taken back.
type Rejection struct {
	// Config is the fingerprint of the node's config, if that was part of the change.
	Config string `json:"config,omitempty"`
	// OfCluster is set if the change was, or included, the cluster's Settings.
	OfCluster bool                 `json:"ofCluster,omitempty"`
	Settings  clusterinfo.Settings `json:"settings,omitempty"`
	Keys      []string             `json:"keys"`
	Why       string               `json:"why"`
}

type remembered struct {
	Good     *Applied   `json:"good,omitempty"`
	Rejected *Rejection `json:"rejected,omitempty"`
	// Given holds the NodeSettings that the cluster last gave the node. Failure says why they were taken back, if they were.
	Given   []config.NodeSetting `json:"given,omitempty"`
	Failure string               `json:"failure,omitempty"`
}

// Memory holds what last worked, and what was taken back since. A failure to store it loses neither for as long as the
// supervisor runs. It is safe for concurrent use.
type Memory struct {
	path string
	mu   sync.Mutex
	has  remembered
}

// Open reads it from a file, which need not exist.
func Open(path string) *Memory {
	has, _ := nodestate.LoadNote[remembered](path)
	if has.Good == nil || has.Good.Config == nil {
		has = remembered{}
	}
	return &Memory{path: path, has: has}
}

// Recall returns both. Either may be nil.
func (m *Memory) Recall() (good *Applied, rejected *Rejection) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.has.Good, m.has.Rejected
}

func (m *Memory) change(change func(*remembered)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.has)
	return nodestate.SaveNote(m.path, m.has)
}

// Keep notes what works.
func (m *Memory) Keep(good Applied) error { return m.change(func(r *remembered) { r.Good = &good }) }

// Reject goes back to what worked before a change. cluster has the settings that the cluster has now.
func (m *Memory) Reject(tried, before Applied, cluster clusterinfo.Settings, why string) error {
	rejected := &Rejection{Keys: tried.Risks(before), Why: why}
	if len(tried.Config.Risks(before.Config)) > 0 {
		rejected.Config = tried.Config.Fingerprint()
	}
	// What this server's own config has changed goes back with that config.
	if ownChange := !maps.Equal(tried.Config.Declared(), before.Config.Declared()); !ownChange && !maps.Equal(tried.Settings, before.Settings) {
		rejected.OfCluster, rejected.Settings = true, cluster
	}
	return m.change(func(r *remembered) {
		if revisions := config.RevisionsOf(tried.NodeSettings); !maps.Equal(revisions, config.RevisionsOf(before.NodeSettings)) {
			if maps.Equal(revisions, config.RevisionsOf(r.Given)) { // or it has been given others since
				r.Failure = why
			}
			if r.Good = &before; rejected.Config == "" && !rejected.OfCluster {
				return
			}
		}
		if r.Rejected != nil { // the node may still be without an earlier change
			rejected.Config = cmp.Or(rejected.Config, r.Rejected.Config)
		}
		r.Good, r.Rejected = &before, rejected
	})
}

// Forgive lets a change that was taken back be tried again.
func (m *Memory) Forgive() error {
	if _, rejected := m.Recall(); rejected == nil && m.SettingsReport().Failure == "" {
		return nil
	}
	return m.change(func(r *remembered) { r.Rejected, r.Failure = nil, "" })
}

// Config returns what the node is to run with when its files say wanted.
func (m *Memory) Config(wanted *config.Loaded) *config.Loaded {
	if good, rejected := m.Recall(); rejected != nil && rejected.Config == wanted.Fingerprint() {
		return wanted.TakenBackTo(good.Config)
	}
	return wanted
}

// Refuses reports whether these settings of the cluster have broken this node.
func (m *Memory) Refuses(settings clusterinfo.Settings) bool {
	_, rejected := m.Recall()
	return rejected != nil && rejected.OfCluster && maps.Equal(rejected.Settings, settings)
}

// Settings returns the cluster-wide keys that a node is to run with: the wanted ones, unless those have broken it or another server.
func (m *Memory) Settings(node string, wanted clusterinfo.Settings, view clusterinfo.View) clusterinfo.Settings {
	halted := view.Halt.Server != "" && view.Halt.Server != node && maps.Equal(view.Halt.Settings, wanted)
	if good, _ := m.Recall(); good != nil && (halted || m.Refuses(wanted)) {
		return good.Settings
	}
	return wanted
}
