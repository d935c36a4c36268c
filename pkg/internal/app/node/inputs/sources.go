package inputs

import (
	"context"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// NoteBrought remembers the sources that a host has before it is a server of the cluster. They override nothing there.
func (in *Inputs) NoteBrought() error {
	brought := source.NewReader(in.Config).Digests()
	if len(brought) == 0 {
		return nil
	}
	return nodestate.SaveNote(in.Layout.Brought, brought)
}

// CheckSources warns of the manifests and local charts that a server could not use. A start does not wait for this.
func (in *Inputs) CheckSources(ctx context.Context) (problems health.Problems) {
	if !in.IsServer() {
		return nil
	}
	faults := source.NewReader(in.Config).Faults(ctx)
	for _, kind := range source.Kinds() {
		for _, fault := range faults[kind] {
			problems = append(problems, health.Problem{Code: health.SourceCode(kind), Severity: health.Warning, Message: fault.Error()})
		}
	}
	return problems
}
