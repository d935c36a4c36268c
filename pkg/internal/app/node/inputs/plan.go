package inputs

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/preflight"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Choices is the renderer's input without the keys and secrets. It answers what the config, the record and the build decide.
func (in *Inputs) Choices() render.Input {
	r := in.Record
	return render.Input{
		Config: in.Spec, Registries: in.Config.Registries, ContainerdDropIns: in.Config.Containerd, Layout: in.Layout, Host: in.Facts, View: in.View,
		Build: in.Build.Info, Components: components.All(), Stacks: in.Build.Stacks, Profiles: in.Build.Profiles, Payload: in.Build.PayloadFile,
		Node: render.Node{
			Name: r.NodeName, Role: r.Role, Addresses: r.Addresses(), Bound: r.Bound, CgroupDriver: r.CgroupDriver, Fixed: r.Fixed,
			PodSubnet: r.PodSubnet, Joins: r.Joins(), EtcdPeers: r.Join.EtcdPeers,
		},
	}
}

// Caller is the node as a client of the node API.
func (in *Inputs) Caller() membership.Caller {
	return membership.Caller{Layout: in.Layout, Record: in.Record, Key: in.Key, Server: in.Spec.Server}
}

// Preflight returns the inputs' own problems and those of every check of the host.
func (in *Inputs) Preflight(ctx context.Context) health.Problems {
	// Records of children last from a start until `keelson stop` or the host's next boot.
	children, _ := supervise.Children(in.Layout.ChildrenDir)
	choices, proxyMode := in.Choices(), ""
	if choices.Runs(clusterinfo.KubeProxy) {
		proxyMode, _ = render.Value(choices.KubeProxyArgs(), "proxy-mode")
	}
	ports := choices.Ports()
	if in.IsServer() {
		ports = append(ports, render.Port{Number: layout.NodeAPIPort, FromNodes: true, Bindable: true, User: "the node API"})
	}
	return slices.Concat(in.Problems, preflight.Run(ctx, preflight.Subject{
		Layout: in.Layout, Facts: in.Facts, Record: in.Record, Now: time.Now(), Ports: ports,
		InstallSize: in.Build.Payload.InstalledSize(), Started: len(children) > 0, JustChecked: in.Build.JustChecked,
		SELinux: choices.SELinux(), EtcdUser: in.IsServer() && choices.Profile().EtcdUser,
		NoOverlay: in.Spec.Snapshotter == layout.Native || in.Spec.RuntimeEndpoint != "", ProxyMode: proxyMode,
	}))
}

// Render makes the plan, and asks nobody for anything. It fails if the inputs have an error.
func (in *Inputs) Render() (*apply.Desired, error) { return in.render(nil) }

// render has an agent's missing certificates made by sign.
func (in *Inputs) render(sign func(request []byte) ([]byte, error)) (*apply.Desired, error) {
	if errs := in.Problems.Only(health.Error); len(errs) > 0 {
		return nil, errs
	} else if in.Outside {
		return nil, errors.New("this host has not joined yet, and its plan depends on the cluster; `keelson check` works before that")
	}
	secrets, err := in.Secrets()
	if err != nil {
		return nil, err
	}
	var issuer pki.Issuer = pki.Requester{Authority: in.Record.CA(), Sign: sign, Terms: in.terms()}
	if in.IsServer() {
		issuer = secrets.On(in.terms())
	}
	input := in.Choices()
	input.Key, input.CA, input.Secrets, input.Shared = in.Key, pki.PEM(issuer.CA()), secrets, in.Shared
	input.BlockedPods, input.OIDCCA = in.blockedPods, in.oidcCA
	switch in.Origin.Committing {
	case "":
		input.Held = in.Held()
	case launcher.AllButEtcd:
		input.HeldEtcd = in.Origin.Held
	}
	return apply.Render(input, issuer, time.Now())
}

// Planned is a node that has passed preflight and has a plan.
type Planned struct {
	Inputs   *Inputs
	Desired  *apply.Desired
	Warnings health.Problems
}

// Plan runs preflight and renders the plan. An agent asks the servers for the certificates that it lacks.
func (in *Inputs) Plan(ctx context.Context) (*Planned, error) {
	if in.IsServer() && in.Record.Created && len(in.Problems.Only(health.Error)) == 0 {
		secrets, err := in.Secrets()
		if err == nil {
			err = in.Caller().CheckNotCloned(ctx, in.Facts.Network, secrets)
		}
		if err != nil {
			return nil, err
		}
	}
	// Making keys and probing the kernel each take a while, and neither needs the other.
	var (
		planned   = &Planned{Inputs: in}
		rendering sync.WaitGroup
		err       error
	)
	rendering.Go(func() { planned.Desired, err = in.render(in.Caller().Signer(ctx)) })
	planned.Warnings = in.Preflight(ctx)
	rendering.Wait()
	if len(planned.Warnings.Only(health.Error)) > 0 {
		return nil, planned.Warnings
	}
	return planned, err
}

// Applied is what a trial compares with the config that last worked.
func (p *Planned) Applied() trial.Applied {
	return trial.Applied{Config: p.Inputs.Own.WithoutJoinToken(p.Inputs.IsServer()), Settings: p.Inputs.Settings, NodeSettings: p.Inputs.NodeSettings}
}

// RenewalDue reports whether a new plan would have other certificates.
func (p *Planned) RenewalDue() bool {
	terms := p.Inputs.terms()
	terms.Rotate = nodestate.RotationRequested(p.Inputs.Layout)
	return slices.ContainsFunc(p.Desired.Target.Certificates, func(c *x509.Certificate) bool { return terms.Due(c, time.Now()) })
}
