// Package inputs gathers what a node's plan is made from: its config, its host's facts, its stored state and its cluster's
// settings. It checks them against each other, and renders the plan. Gathering writes nothing.
package inputs

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/defaults"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Build is the running executable, and what it carries.
type Build struct {
	Info     version.Info
	Payload  *payload.File
	Stacks   []stack.Definition
	Profiles []profile.Profile
	// Defaults are the distribution's config defaults. Only a new cluster takes them.
	Defaults defaults.Defaults
	// JustChecked is set if this process has replaced one that had just passed preflight.
	JustChecked bool
	// Warnings are about how this build came to run.
	Warnings health.Problems
}

// PayloadFile returns a file of the payload.
func (b Build) PayloadFile(name string) ([]byte, error) {
	var content bytes.Buffer
	err := b.Payload.Extract(name, &content)
	return content.Bytes(), err
}

// Inputs is all that a node's plan is made from, as it was when it was gathered. Nothing in it changes afterwards:
// the record and the view of a running node are in nodestate.Live.
type Inputs struct {
	// Own is the node's own config, with the origin of each value. Config is that over the NodeSettings. Spec is Config with the
	// cluster-wide keys, and is what the node goes by.
	Own, Config  *config.Loaded
	NodeSettings []config.NodeSetting
	Spec         v1.Spec
	Layout       layout.Layout
	// Problems holds what is wrong between the config, the host and the stored state.
	Problems health.Problems

	Build Build
	// Origin says how the build stands to the one before it.
	Origin launcher.Metadata
	Facts  facts.Facts
	Record nodestate.Record
	Key    *pki.NodeKey
	View   clusterinfo.View
	Memory *trial.Memory
	// Settings are the cluster-wide keys in Spec.
	Settings clusterinfo.Settings
	// Shared holds the profiles' secrets that are in use.
	Shared map[string][]byte
	// Secrets returns a server's stored secrets or, before a cluster's first boot, new ones.
	Secrets func() (*pki.Secrets, error)
	// Outside is set until a node that is to join has been let in.
	Outside bool
	// Rotating is set when every certificate is to be replaced, and renewing when one is due.
	Rotating, renewing bool

	// keyring is the stored keyring's revision.
	keyring int
	// blockedPods names the stacks whose static pod the server must do without.
	blockedPods []string
	oidcCA      []byte
}

// Preview looks at the host, as a reload with this config would, or a start if no supervisor runs.
func Preview(build Build, role clusterinfo.Role, loaded *config.Loaded) (*Inputs, error) {
	l := layout.New(loaded.Spec.DataDir)
	memory := trial.Open(l.LastGood)
	if good, _ := memory.Recall(); good != nil {
		loaded.Succeed(good.Config, control.At(l).Supervised())
	}
	return Gather(build, role, loaded, memory, nil)
}

// Gather looks at the host. It takes the cluster's settings from a visit to the cluster, if there is one, and else from the stored view.
func Gather(build Build, role clusterinfo.Role, loaded *config.Loaded, memory *trial.Memory, visit *nodeapi.Visit) (*Inputs, error) {
	in := &Inputs{Own: loaded, NodeSettings: memory.NodeSettings(), Layout: layout.New(loaded.Spec.DataDir), Build: build, Memory: memory}
	in.Config = loaded.Over(in.NodeSettings)
	for _, warning := range loaded.Warnings {
		in.Problems = append(in.Problems, health.Problem{Code: health.CodeConfig, Severity: health.Warning, Message: warning})
	}
	var err error
	if in.Facts, err = facts.Gather(in.Layout, loaded.Spec.ResolvConf); err != nil {
		return nil, err
	}
	// The view first: a server stores secrets before the view that names them.
	in.View = nodestate.LoadView(in.Layout)
	in.Shared = nodestate.LoadShared(in.Layout, in.View.Secrets)
	stored, recordErr := nodestate.LoadRecord(in.Layout)
	secrets, secretsErr := nodestate.LoadSecrets(in.Layout, stored)
	key, keyErr := nodestate.LoadNodeKey(in.Layout, stored)
	for _, err := range []error{recordErr, secretsErr, keyErr, nodestate.CheckEtcd(in.Layout, stored)} {
		var problems health.Problems
		if err != nil && !errors.As(err, &problems) {
			return nil, err
		}
		in.Problems = append(in.Problems, problems...)
	}
	if in.Key = key; secrets != nil {
		in.keyring = secrets.Keyring.Revision
	}
	in.Outside = recordErr == nil && (stored == nil && (role == clusterinfo.Agent || loaded.Spec.Server != "") || stored != nil && stored.Tentative())

	fixed := in.inherit(stored, role, visit)
	var problems health.Problems
	in.Record, problems = nodestate.Settle(stored, role, in.Spec, in.Facts)
	in.Record.Defaults, in.Record.BalancesByDefault = fixed.Defaults, fixed.BalancesByDefault
	if visit != nil {
		in.Record.Join = nodestate.Join{CA: string(pki.PEM(visit.CA))}
	}
	problems = append(problems, checkTokens(in, secrets)...)
	in.Problems = slices.Concat(in.Problems, problems, launcher.Problems(in.Layout), build.Warnings)
	if in.Origin = launcher.MetadataFor(in.Layout, build.Info, role); in.Origin.CommitFailed != "" {
		in.warn(health.CodeCommitTakenBack, "remove the cause, and run `keelson upgrade commit` again", "the upgrade's commit was taken back, because "+in.Origin.CommitFailed)
	}
	if in.Origin.Held != "" && in.Origin.Committing == "" {
		in.warn(health.CodeUpgradeUncommitted, "once every server has this build, run `keelson upgrade commit`; or go back with `keelson rollback`",
			"the upgrade is not committed: the control plane runs "+upgrade.Describe(build.Info)+" and emulates the earlier Kubernetes; the other components run "+upgrade.Describe(in.Held()))
	}
	if in.View.Unconfirmed {
		in.warn(health.CodeRestoredCopy, "if it replaces the former cluster, and that one is gone, run `keelson snapshot confirm`",
			"this cluster was restored on a host that was no member, so it is a cluster of its own: it calls no former server, and announces no floating address")
	}
	keepSnapshotKeys(in)
	checkProfile(in)
	checkRegistries(in)
	checkOptions(in)
	in.Problems = append(in.Problems, exposedCredentials(in)...)
	if !in.Choices().OwnsAuthorization() {
		in.warn(health.CodeOwnAuthorization, "remove those arguments, unless your authorizer does that",
			"apiServer.extraArgs configure authorization, so this server does not lock removed nodes out")
	}
	in.blockedPods = checkStackPods(in)
	in.Secrets = sync.OnceValues(func() (*pki.Secrets, error) {
		if secrets != nil || in.Record.Joins() {
			return secrets, nil
		}
		return in.newSecrets()
	})
	checkOwnCA(in, secrets)
	in.Rotating = nodestate.RotationRequested(in.Layout)
	in.renewing = slices.ContainsFunc(nodestate.Certificates(in.Layout), func(c nodestate.Certificate) bool { return !c.Authority && time.Now().After(c.Renews) })
	return in, nil
}

func (in *Inputs) warn(code health.Code, fix, message string) {
	in.Problems = append(in.Problems, health.Problem{Code: code, Severity: health.Warning, Message: message, Fix: fix})
}

// Held is the earlier build that runs all but the control plane until an upgrade is committed. Otherwise it is zero.
func (in *Inputs) Held() version.Info {
	if in.Origin.Held == "" {
		return version.Info{}
	}
	return launcher.MetadataOf(in.Layout, in.Origin.Held).Info
}

// IsServer reports whether the node is a server.
func (in *Inputs) IsServer() bool { return in.Record.Role == clusterinfo.Server }
