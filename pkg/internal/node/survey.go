package node

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/apply"
	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/host"
	"keelson.dev/keelson/pkg/internal/launcher"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/payload"
	"keelson.dev/keelson/pkg/internal/pki"
	"keelson.dev/keelson/pkg/internal/preflight"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/state"
	"keelson.dev/keelson/pkg/internal/supervise"
	"keelson.dev/keelson/pkg/internal/version"
)

// Build is the running executable, and what it carries.
type Build struct {
	Info    version.Info
	Payload *payload.File
	Stacks  []render.NamedStack
}

// Survey is a config, and what the host and the stored state have to say to it. Taking one writes nothing.
type Survey struct {
	Config *config.Loaded
	Layout layout.Layout
	// Problems holds what is wrong between the config, the host and the stored state.
	Problems health.Problems

	build  Build
	facts  host.Facts
	record state.Record
	// secrets returns the stored ones or, before the first boot, new ones.
	secrets func() (*pki.Secrets, error)
}

// NewSurvey looks at the host.
func NewSurvey(build Build, loaded *config.Loaded) (*Survey, error) {
	s := &Survey{Config: loaded, Layout: layout.New(loaded.Spec.DataDir), build: build}
	for _, warning := range loaded.Warnings {
		s.Problems = append(s.Problems, health.Problem{Code: "config", Severity: health.Warning, Message: warning})
	}
	var err error
	if s.facts, err = host.Gather(s.Layout, loaded.Spec.ResolvConf); err != nil {
		return nil, err
	}
	stored, recordErr := state.LoadRecord(s.Layout)
	secrets, secretsErr := state.LoadSecrets(s.Layout, stored)
	for _, err := range []error{recordErr, secretsErr, state.CheckEtcd(s.Layout, stored)} {
		var problems health.Problems
		if err != nil && !errors.As(err, &problems) {
			return nil, err
		}
		s.Problems = append(s.Problems, problems...)
	}
	var problems health.Problems
	s.record, problems = state.Settle(stored, loaded.Spec, s.facts)
	s.Problems = slices.Concat(s.Problems, problems, launcher.Problems(s.Layout))
	s.secrets = sync.OnceValues(func() (*pki.Secrets, error) {
		if secrets != nil {
			return secrets, nil
		}
		return pki.NewSecrets(time.Now())
	})
	return s, nil
}

// Preflight returns the survey's problems and those of every check.
func (s *Survey) Preflight(ctx context.Context) health.Problems {
	// Records of children last from a start until `keelson stop` or the host's next boot.
	children, _ := supervise.Children(s.Layout.ChildrenDir)
	return slices.Concat(s.Problems, preflight.Run(ctx, preflight.Subject{
		Layout: s.Layout, Facts: s.facts, Record: s.record, Now: time.Now(),
		InstallSize: s.build.Payload.InstalledSize(), Started: len(children) > 0,
	}))
}

// Desired is what the node is to be.
type Desired struct {
	Plan   *render.Plan
	Target *apply.Target

	input render.Input
}

// Render makes the plan. It fails if the survey found an error.
func (s *Survey) Render() (*Desired, error) {
	if errs := s.Problems.Only(health.Error); len(errs) > 0 {
		return nil, errs
	}
	secrets, err := s.secrets()
	if err != nil {
		return nil, err
	}
	r := s.record
	d := &Desired{input: render.Input{
		Config: s.Config.Spec, Layout: s.Layout, Host: s.facts, Build: s.build.Info, Secrets: secrets, Stacks: s.build.Stacks,
		Node: render.Node{
			Name: r.NodeName, Address: r.Address, CgroupDriver: r.CgroupDriver, ClusterDomain: r.ClusterDomain,
			ServiceCIDR: r.ServiceCIDR, PodCIDR: r.PodCIDR, PodSubnet: r.PodSubnet,
		},
	}}
	if d.Plan, err = render.Server(d.input); err != nil {
		return nil, err
	}
	d.Target, err = apply.Resolve(d.Plan, secrets, time.Now())
	return d, err
}

// prepared is a node that has passed preflight.
type prepared struct {
	*Survey
	*Desired
	warnings health.Problems
}

func prepare(ctx context.Context, build Build, loaded *config.Loaded) (*prepared, error) {
	survey, err := NewSurvey(build, loaded)
	if err != nil {
		return nil, err
	}
	// Making keys and probing the kernel each take a while, and neither needs the other.
	p := &prepared{Survey: survey}
	var rendering sync.WaitGroup
	rendering.Go(func() { p.Desired, err = survey.Render() })
	problems := survey.Preflight(ctx)
	rendering.Wait()
	if len(problems.Only(health.Error)) > 0 {
		return nil, problems
	}
	p.warnings = problems
	return p, err
}
