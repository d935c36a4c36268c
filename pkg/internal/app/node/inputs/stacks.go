package inputs

import (
	"context"
	"slices"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// Stacks holds the objects that a config, and the files that it names, ask a cluster to have.
type Stacks struct {
	Input render.Input
	Units []engine.Unit
	// Faults are those of the sources that cannot be had.
	Faults []error
}

// StacksOf goes by the config alone, as for a new cluster, and needs no node.
func StacksOf(ctx context.Context, build Build, loaded *config.Loaded) (Stacks, error) {
	fixed, err := fixedOfNewCluster(build, loaded)
	if err != nil {
		return Stacks{}, err
	}
	spec, _ := loaded.Inherit(fixed, fixed.WithDefaults(loaded.Declared()))
	return desiredStacks(ctx, loaded, source.Server{}, nil, render.Input{
		Config: spec, Layout: layout.New(loaded.Spec.DataDir), Node: render.Node{Role: clusterinfo.Server, Fixed: fixed},
		Build: build.Info, Stacks: build.Stacks, Profiles: build.Profiles, Payload: build.PayloadFile,
	})
}

// Stacks lays a server's own sources over those that its cluster has.
func (in *Inputs) Stacks(ctx context.Context, stored []source.Source) (Stacks, error) {
	desired, err := in.Render()
	if err != nil {
		return Stacks{}, err
	}
	server := source.Server{Name: in.Record.NodeName, KeyID: in.Key.ID}
	server.Brought, _ = nodestate.LoadNote[map[string]string](in.Layout.Brought)
	for _, other := range stored {
		for id := range other.Holders {
			server.Members = append(server.Members, id)
		}
	}
	return desiredStacks(ctx, in.Config, server, stored, desired.Input)
}

// checkStackPods warns of what stands in the way of the stacks' static pods, and names those that this server must do without.
func checkStackPods(in *Inputs) (blocked []string) {
	if checkVIP(in) {
		blocked = append(blocked, component.KubeVIP)
	}
	for _, definition := range in.Build.Stacks {
		name := definition.Name
		if !in.IsServer() || definition.StaticPod == "" || name == component.KubeVIP || !in.Choices().HasStack(name) {
			continue
		}
		for _, file := range render.StackPodFiles(in.Layout, name) {
			if apply.IsUsers(file) {
				blocked = append(blocked, name)
				in.warn(health.CodeStackFailed, "move it away and run `keelson reload`; or disable the stack",
					file.Path+" is not Keelson's, so it is left alone and this server does not run the static pod of the stack "+name)
			}
		}
	}
	return blocked
}

// afterReload is what a supervisor would make of the sources that it lacks, once it had reloaded and their grace had run out.
type afterReload struct {
	loaded *config.Loaded
	stored []source.Source
}

func (afterReload) Unwatched(string) bool { return false }

func (a afterReload) Absence(name string) source.Absence {
	leaving := slices.ContainsFunc(a.stored, func(s source.Source) bool { return s.Name == name && s.Presence().State == source.Leaving })
	if leaving || source.Dropped(a.loaded, name) {
		return source.Absence{State: source.Deleted}
	}
	return source.Absence{State: source.Lost, Why: "it is missing"}
}

func desiredStacks(ctx context.Context, loaded *config.Loaded, server source.Server, sources []source.Source, input render.Input) (Stacks, error) {
	w, history := Stacks{Input: input}, afterReload{loaded, sources}
	for _, kind := range source.Kinds() {
		listing, err := source.NewReader(loaded).Read(kind)
		if err != nil {
			return w, err
		}
		change := server.Merge(ctx, kind, sources, listing.Local, history)
		sources, w.Faults = change.Result, append(w.Faults, change.Faults...)
	}
	w.Units = engine.Units(input, sources)
	return w, nil
}
