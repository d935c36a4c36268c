package trial

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// This file is a node's part in the rollout of NodeSettings.

// NodeSettings returns those that the node is to run with: the ones that it was given, unless they have broken it.
func (m *Memory) NodeSettings() []config.NodeSetting {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.has.Failure != "" {
		return m.has.Good.NodeSettings
	}
	return m.has.Given
}

// SettingsReport says how far the node has come with them.
func (m *Memory) SettingsReport() clusterinfo.SettingsReport {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.has.Good == nil {
		return clusterinfo.SettingsReport{}
	}
	return clusterinfo.SettingsReport{Given: config.RevisionsOf(m.has.Given), Has: config.RevisionsOf(m.has.Good.NodeSettings), Failure: m.has.Failure}
}

// SetAside takes back the NodeSettings that the node was given, without trying them. An empty why undoes that.
func (m *Memory) SetAside(why string) error { return m.change(func(r *remembered) { r.Failure = why }) }

func (m *Memory) settingsProblems() health.Problems {
	report := m.SettingsReport()
	if report.Failure == "" {
		return nil
	}
	return health.Problems{{
		Code: health.CodeNodeSettingTakenBack, Severity: health.Warning, Fix: "correct the NodeSetting; or remove the cause and run `keelson reload`, which tries it again",
		Message: fmt.Sprintf("the change of the NodeSetting %s was taken back: %s", strings.Join(report.Given.Changes(report.Has), " and "), report.Failure),
	}}
}

// Fetcher keeps a node and its cluster told of each other's NodeSettings. The zero value is ready for use, and says nothing in a
// cluster that has none.
type Fetcher struct {
	// told is the last report that the cluster took, in the epoch toldIn.
	told   clusterinfo.SettingsReport
	toldIn int64
}

// Source is the cluster, as a Fetcher needs it.
type Source struct {
	// Wanted is the digest of what the cluster wants of the node, or empty.
	Wanted string
	Epoch  int64
	// Exchange sends a report, and returns what the cluster wants. That is nil if it has not decided.
	Exchange func(context.Context, clusterinfo.SettingsReport) (*[]config.NodeSetting, error)
}

// Sync calls replan when the node has been given other settings. It returns controller.ErrPending while they are on trial.
func (f *Fetcher) Sync(ctx context.Context, m *Memory, from Source, replan func()) error {
	if good, _ := m.Recall(); good == nil {
		return controller.ErrPending // there would be nothing to go back to
	}
	report := m.SettingsReport()
	report.Failure = health.Shorten(report.Failure)
	if from.Epoch != f.toldIn && (from.Wanted != "" || len(report.Given) > 0) || !report.Equal(f.told) || from.Wanted != "" && from.Wanted != report.Given.Digest() {
		wanted, err := from.Exchange(ctx, report)
		if err != nil {
			return err
		}
		if f.told, f.toldIn = report, from.Epoch; wanted != nil && !maps.Equal(config.RevisionsOf(*wanted), report.Given) {
			defer replan()
			if err := m.change(func(r *remembered) { r.Given, r.Failure = *wanted, "" }); err != nil {
				return err
			}
			return controller.ErrPending
		}
	}
	if report.Failure == "" && !maps.Equal(report.Given, report.Has) {
		return controller.ErrPending
	}
	return nil
}
