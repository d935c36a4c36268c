package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Stack is a rendered stack.
type Stack struct {
	Name    string
	Objects []manifest.Object
	// Pod is the stack's static pod, if it has one. It is not among Objects.
	Pod *corev1.Pod
	// PodFailed is set if the stack has a static pod that cannot be rendered. Err says why.
	PodFailed bool
	// Disabled is set if the stack's objects are to be removed.
	Disabled bool
	// Replaceable is copied from the stack's definition.
	Replaceable bool
	// Retired lists objects that the stack may have had and must no longer have.
	Retired []manifest.Object
	// Unused names the patches that found no object.
	Unused []string
	// Err is set if the stack cannot be rendered.
	Err error
}

// Stack returns one of a server's planned stacks, or the zero Stack.
func (p *Plan) Stack(name string) Stack {
	if i := slices.IndexFunc(p.Stacks, func(s Stack) bool { return s.Name == name }); i >= 0 {
		return p.Stacks[i]
	}
	return Stack{}
}

// HasStack reports whether this build has a stack and the cluster is to get it. It needs only Config and Stacks.
func (in Input) HasStack(name string) bool {
	return slices.ContainsFunc(in.Stacks, func(d stack.Definition) bool { return d.Name == name && d.Wanted(in.stackSettings(), in.Config.Enable) })
}

func (in Input) stackSettings() stack.Settings {
	return stack.Settings{
		Profile: cmp.Or(in.Config.Profile, profile.Default), PodNetwork: cmp.Or(in.Config.CNI, clusterinfo.Flannel),
		VIPAddress: in.Config.VIP.Address, VIPPool: slices.Clone(in.Config.VIP.Pool), Disabled: slices.Clone(in.Config.Disable),
	}
}

// RenderStacks renders the engine's own stacks, and the build's stacks with the given values and patches.
func (in Input) RenderStacks(given map[string]v1.Stack) []Stack {
	stacks := []Stack{in.renderStack(stack.Definition{Name: AccessStack, Render: access}, v1.Stack{})}
	for _, definition := range in.Stacks {
		rendered := Stack{Name: definition.Name, Disabled: true}
		if in.HasStack(definition.Name) {
			rendered = in.renderStack(definition, given[definition.Name])
		}
		stacks = append(stacks, rendered)
	}
	return append(stacks, in.profileStack())
}

// CheckStack checks values and patches by rendering the stack for a made-up cluster with the default config.
func CheckStack(definition stack.Definition, given v1.Stack) error {
	anyCluster := clusterinfo.Fixed{
		ClusterDomain: "cluster.local", ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16"), PodCIDR: clusterinfo.MustRanges("10.42.0.0/16"),
	}
	in := Input{Node: Node{Fixed: anyCluster}, Layout: layout.New("/"), Build: version.Of(version.Release(), nil)}
	return in.renderStack(definition, given).Err
}

// StackContext returns the context for the stack with this name, without values.
func (in Input) StackContext(name string) stack.Context {
	l, settings := in.Layout, in.stackSettings()
	c := stack.Context{
		ClusterDomain:     in.Node.ClusterDomain,
		ServiceCIDR:       in.Node.ServiceCIDR.String(),
		PodCIDR:           in.Node.PodCIDR.String(),
		PodNetwork:        settings.PodNetwork,
		Profile:           settings.Profile,
		KubernetesVersion: in.Base().Kubernetes,
		ClusterDNS:        in.Node.DNS().String(),
		SystemRegistry:    in.Config.Registries.System,
		Disabled:          settings.Disabled,
		VIPAddress:        settings.VIPAddress,
		VIPPool:           settings.VIPPool,
		VIPImage:          in.Config.VIP.Image,
		VIPPoolCIDRs:      poolCIDRs(settings.VIPPool),
		Versions:          in.Base().Components(),
		BuildID:           in.Build.Build,
		StubImage:         stack.StubImage,
		PayloadDir:        l.SharedBinDir,
		ReadPayload:       in.Payload,
		Paths:             stack.Paths{VolumesDir: l.SharedVolumesDir, CNIBinDir: l.UsualCNIBinDir, CNIConfDir: l.UsualCNIConfDir, PodKubeconfig: l.PodKubeconfig},
		Server:            in.stackServer(name),
	}
	if c.ReadPayload == nil {
		c.ReadPayload = func(string) ([]byte, error) { return nil, nil }
	}
	for _, server := range in.Host.Resolver.Upstreams(in.Node.ServiceCIDR) {
		c.UpstreamDNS = append(c.UpstreamDNS, server.String())
	}
	return c
}

func poolCIDRs(pool []string) (cidrs []string) {
	for _, text := range pool {
		span, _ := clusterinfo.ParseSpan(text) // the config package has validated it
		for _, prefix := range netipx.IPRangeFrom(span.First, span.Last).Prefixes() {
			cidrs = append(cidrs, prefix.String())
		}
	}
	return cidrs
}

func (in Input) renderStack(definition stack.Definition, given v1.Stack) Stack {
	rendered := Stack{Name: definition.Name, Replaceable: definition.Replaceable}
	files, err := stack.Call(definition.Render, in.StackContext(definition.Name), given.Values)
	if err == nil && definition.StaticPod != "" {
		rendered.Pod, err = parseStackPod(definition, files[definition.StaticPod])
		files = maps.Clone(files) // the stack may keep its map
		delete(files, definition.StaticPod)
	}
	if err == nil {
		rendered.Objects, err = parseAll(files)
	}
	if err == nil {
		rendered.Objects, rendered.Unused, err = manifest.Patch(rendered.Objects, given.Patches)
	}
	rendered.Err, rendered.PodFailed = err, definition.StaticPod != "" && rendered.Pod == nil
	return rendered
}

func parseAll(files map[string][]byte) (all []manifest.Object, err error) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		objects, err := manifest.ParseGenerated(name, files[name])
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// MarshalAll turns typed objects, by file name, into the result of a stack's function.
func MarshalAll(objects map[string]any) (map[string][]byte, error) {
	files := map[string][]byte{}
	for name, object := range objects {
		var err error
		if files[name], err = yaml.Marshal(object); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return files, nil
}
