package inputs

import (
	"context"
	"errors"
	"log/slog"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

// SaveIdentity stores what makes the host a node: its record, its key and a server's secrets.
func (p *Planned) SaveIdentity(state *nodestate.Live, log *slog.Logger) error {
	in := p.Inputs
	if err := in.DeleteJoinToken(); err != nil {
		log.Warn("the token that the node joined with stays on its disk", "error", err)
	}
	if err := state.SaveIdentity(in.Key); err != nil || !in.IsServer() {
		return err
	}
	if !in.Record.Created && !in.Record.Joins() {
		if err := nodestate.NoteNewCluster(in.Layout); err != nil {
			return err
		}
	}
	return nodestate.SaveSecrets(in.Layout, p.Desired.Input.Secrets)
}

// WriteFiles writes the files that the components read, and those that commands need while the supervisor is down.
func (p *Planned) WriteFiles(ctx context.Context) error {
	// Some of the files belong to this user.
	if user := p.Desired.Target.Processes[component.Etcd].User; user != "" {
		if err := sysuser.Ensure(ctx, user, facts.Find(p.Inputs.Facts.Path, "useradd")); err != nil {
			return err
		}
	}
	return errors.Join(p.saveMaintenanceSettings(), p.Desired.Target.WriteFiles())
}

func (p *Planned) saveMaintenanceSettings() error {
	in := p.Inputs
	maintenance := nodestate.Maintenance{Snapshots: in.Spec.Snapshots, Upgrades: in.Spec.Upgrades, MaxGracePeriod: in.Spec.MaxGracePeriod}
	if !in.IsServer() {
		return maintenance.Save(in.Layout)
	}
	for _, file := range p.Desired.Input.Profile().ConfigFiles {
		maintenance.ConfigFiles = append(maintenance.ConfigFiles, file.Name)
	}
	key, err := p.Desired.Input.Secrets.RecoveryKey()
	if err != nil {
		return err
	}
	return errors.Join(maintenance.Save(in.Layout), nodestate.SaveRecoveryKey(in.Layout, key))
}
