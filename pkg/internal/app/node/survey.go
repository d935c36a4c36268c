package node

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/preflight"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// Build is the running executable, and what it carries.
type Build struct {
	Info     version.Info
	Payload  *payload.File
	Stacks   []render.NamedStack
	Profiles []profile.Profile
	// Name, Operations and Checks are the distribution's, for the dashboard.
	Name       string
	Operations []operation.Operation
	Checks     []audit.Check
	// Warnings are about how this build came to run.
	Warnings health.Problems
}

func (b Build) payloadFile(name string) ([]byte, error) {
	var content bytes.Buffer
	err := b.Payload.Extract(name, &content)
	return content.Bytes(), err
}

// Survey is a config, and what the host and the stored state have to say to it. Taking one writes nothing.
type Survey struct {
	Config *config.Loaded
	Layout layout.Layout
	// Problems holds what is wrong between the config, the host and the stored state.
	Problems health.Problems

	build Build
	// origin is how the build stands to the one before.
	origin launcher.Note
	facts  facts.Facts
	record nodestate.Record
	key    *pki.NodeKey
	view   clusterinfo.View
	memory *trial.Memory
	// spec is the config with the cluster's settings.
	spec     v1.Spec
	settings clusterinfo.Settings
	// shared holds the profiles' secrets that are in use, and keyring is the stored keyring's revision.
	shared  map[string][]byte
	keyring int
	// outside is set until a node that is to join has been let in.
	outside bool
	// vipBlocked is set when the server must do without kube-vip.
	vipBlocked bool
	oidcCA     []byte
	// rotating is set when every certificate is to be replaced, and renewing when one is due.
	rotating, renewing bool
	// secrets returns a server's stored ones or, before a cluster's first boot, new ones.
	secrets func() (*pki.Secrets, error)
}

// NewSurvey looks at the host, as a reload with this config would, or a start if no supervisor runs.
func NewSurvey(build Build, role clusterinfo.Role, loaded *config.Loaded) (*Survey, error) {
	l := layout.New(loaded.Spec.DataDir)
	memory := trial.Open(l.LastGood)
	if good, _ := memory.Recall(); good != nil {
		loaded.Succeed(good.Config, Supervised(l))
	}
	return newSurvey(build, role, loaded, memory, nil)
}

// newSurvey takes the cluster's settings from a visit to it, if there is one, and else from the node's memory.
func newSurvey(build Build, role clusterinfo.Role, loaded *config.Loaded, memory *trial.Memory, visit *nodeapi.Visit) (*Survey, error) {
	s := &Survey{Config: loaded, Layout: layout.New(loaded.Spec.DataDir), build: build, memory: memory}
	for _, warning := range loaded.Warnings {
		s.Problems = append(s.Problems, health.Problem{Code: "config", Severity: health.Warning, Message: warning})
	}
	var err error
	if s.facts, err = facts.Gather(s.Layout, loaded.Spec.ResolvConf); err != nil {
		return nil, err
	}
	// The view first: a server stores secrets before the view that names them.
	s.view = nodestate.LoadView(s.Layout)
	s.shared = nodestate.LoadShared(s.Layout, s.view.Secrets)
	stored, recordErr := nodestate.LoadRecord(s.Layout)
	secrets, secretsErr := nodestate.LoadSecrets(s.Layout, stored)
	key, keyErr := nodestate.LoadNodeKey(s.Layout, stored)
	for _, err := range []error{recordErr, secretsErr, keyErr, nodestate.CheckEtcd(s.Layout, stored)} {
		var problems health.Problems
		if err != nil && !errors.As(err, &problems) {
			return nil, err
		}
		s.Problems = append(s.Problems, problems...)
	}
	if s.key = key; secrets != nil {
		s.keyring = secrets.Keyring.Revision
	}
	s.outside = recordErr == nil && (stored == nil && (role == clusterinfo.Agent || loaded.Spec.Server != "") || stored != nil && stored.Tentative())

	s.inherit(stored, role, visit)
	var problems health.Problems
	s.record, problems = nodestate.Settle(stored, role, s.spec, s.facts)
	if visit != nil {
		s.record.Join = nodestate.Join{CA: string(pki.PEM(visit.CA))}
	}
	problems = append(problems, s.checkTokens(secrets)...)
	s.Problems = slices.Concat(s.Problems, problems, launcher.Problems(s.Layout), build.Warnings)
	if s.origin = launcher.NoteFor(s.Layout, build.Info, role); s.origin.CommitFailed != "" {
		s.warn("commit-taken-back", "remove the cause, and run `keelson upgrade commit` again", "the upgrade's commit was taken back, because "+s.origin.CommitFailed)
	}
	if s.origin.Held != "" && s.origin.Committing == "" {
		s.warn("upgrade-uncommitted", "once every server has this build, run `keelson upgrade commit`; or go back with `keelson rollback`",
			"only the control plane runs "+upgrade.Describe(build.Info)+"; it and all else still work as "+upgrade.Describe(s.held()))
	}
	if s.view.Unconfirmed {
		s.warn("restored-copy", "if it replaces the former cluster, and that one is gone, run `keelson snapshot confirm`",
			"this cluster was restored on a host that was no member, so it is a cluster of its own: it calls no former server, and announces no floating address")
	}
	s.keepSnapshotKeys()
	s.checkProfile()
	s.checkRegistries()
	s.checkOptions()
	s.Problems = append(s.Problems, s.exposedCredentials()...)
	if !s.choices().OwnsAuthorization() {
		s.warn("own-authorization", "remove those arguments, unless your authorizer does that",
			"apiServer.extraArgs configure authorization, so this server does not lock removed nodes out")
	}
	s.vipBlocked = s.checkVIP()
	s.secrets = sync.OnceValues(func() (*pki.Secrets, error) {
		if secrets != nil || s.record.Joins() {
			return secrets, nil
		}
		return s.newSecrets()
	})
	s.checkOwnCA(secrets)
	s.rotating = nodestate.RotationOrdered(s.Layout)
	s.renewing = slices.ContainsFunc(nodestate.Certificates(s.Layout), func(c nodestate.Certificate) bool { return !c.Authority && time.Now().After(c.Renews) })
	return s, nil
}

func (s *Survey) warn(code, fix, message string) {
	s.Problems = append(s.Problems, health.Problem{Code: code, Severity: health.Warning, Message: message, Fix: fix})
}

func (s *Survey) held() version.Info {
	if s.origin.Held == "" {
		return version.Info{}
	}
	return launcher.NoteOf(s.Layout, s.origin.Held).Info
}

func (s *Survey) isServer() bool { return s.record.Role == clusterinfo.Server }

// Preflight returns the survey's problems and those of every check.
func (s *Survey) Preflight(ctx context.Context) health.Problems {
	// Records of children last from a start until `keelson stop` or the host's next boot.
	children, _ := supervise.Children(s.Layout.ChildrenDir)
	proxyMode, _ := render.Value(s.spec.KubeProxy.ExtraArgs, "proxy-mode")
	return slices.Concat(s.Problems, preflight.Run(ctx, preflight.Subject{
		Layout: s.Layout, Facts: s.facts, Record: s.record, Now: time.Now(),
		InstallSize: s.build.Payload.InstalledSize(), Started: len(children) > 0,
		SELinux: s.choices().SELinux(), EtcdUser: s.isServer() && s.choices().Profile().EtcdUser,
		Relay: s.choices().HasRelay(), EtcdMetrics: s.choices().EtcdMetrics(), BalancerPort: s.spec.BalancerPort,
		Share: s.choices().SharesImages(), NoProxy: !s.choices().Runs(clusterinfo.KubeProxy), NoScheduler: !s.choices().Runs(clusterinfo.Scheduler),
		NoOverlay: s.spec.Snapshotter == layout.Native || s.spec.RuntimeEndpoint != "", ProxyMode: proxyMode,
	}))
}

// Desired is what the node is to be.
type Desired struct {
	Plan   *render.Plan
	Target *apply.Target

	input render.Input
}

// Render makes the plan, and asks nobody for anything. It fails if the survey found an error.
func (s *Survey) Render() (*Desired, error) { return s.render(nil) }

// render has an agent's missing certificates made by sign.
func (s *Survey) render(sign func(request []byte) ([]byte, error)) (*Desired, error) {
	if errs := s.Problems.Only(health.Error); len(errs) > 0 {
		return nil, errs
	} else if s.outside {
		return nil, errors.New("this host has not joined yet, and its plan depends on the cluster; `keelson check` works before that")
	}
	secrets, err := s.secrets()
	if err != nil {
		return nil, err
	}
	var issuer pki.Issuer = pki.Requester{Authority: s.record.CA(), Sign: sign, Terms: s.terms()}
	if s.isServer() {
		issuer = secrets.On(s.terms())
	}
	r := s.record
	d := &Desired{input: render.Input{
		Config: s.spec, Registries: s.Config.Registries, Layout: s.Layout, Host: s.facts, Build: s.build.Info, Stacks: s.build.Stacks,
		Profiles: s.build.Profiles, Shared: s.shared, View: s.view, Key: s.key, CA: pki.PEM(issuer.CA()), Secrets: secrets, VIPBlocked: s.vipBlocked,
		Payload: s.build.payloadFile, OIDCCA: s.oidcCA,
		Node: render.Node{
			Name: r.NodeName, Role: r.Role, Addresses: r.Addresses(), Bound: r.Bound, CgroupDriver: r.CgroupDriver, Fixed: r.Fixed,
			PodSubnet: r.PodSubnet, Joins: r.Joins(), EtcdPeers: r.Join.EtcdPeers,
		},
	}}
	switch s.origin.Committing {
	case "":
		d.input.Held = s.held()
	case launcher.AllButEtcd:
		d.input.HeldEtcd = s.origin.Held
	}
	if d.Plan, err = d.input.Plan(); err != nil {
		return nil, err
	}
	d.Target, err = apply.Resolve(d.Plan, issuer, time.Now())
	return d, err
}

// prepared is a node that has passed preflight.
type prepared struct {
	*Survey
	*Desired
	warnings health.Problems
}

func (s *Survey) prepare(ctx context.Context) (*prepared, error) {
	// Making keys and probing the kernel each take a while, and neither needs the other.
	p := &prepared{Survey: s}
	var (
		rendering sync.WaitGroup
		err       error
	)
	rendering.Go(func() { p.Desired, err = s.render(s.signer(ctx)) })
	problems := s.Preflight(ctx)
	rendering.Wait()
	if len(problems.Only(health.Error)) > 0 {
		return nil, problems
	}
	p.warnings = problems
	return p, err
}
