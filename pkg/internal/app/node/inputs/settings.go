package inputs

import (
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// How a node's config and its cluster are held together.

// fixedOfNewCluster returns what the first server fixes for good: its config's values, and else the build's defaults.
func fixedOfNewCluster(build Build, loaded *config.Loaded) (clusterinfo.Fixed, error) {
	spec, err := build.Defaults.WithFixed(loaded)
	fixed := nodestate.FixedBy(spec)
	fixed.BalancesByDefault = true
	if len(build.Defaults.Changeable) > 0 {
		fixed.Defaults = build.Defaults.Changeable
	}
	return fixed, err
}

// inherit works out the cluster-wide keys, and returns the cluster's fixed values.
func (in *Inputs) inherit(stored *nodestate.Record, role clusterinfo.Role, visit *nodeapi.Visit) clusterinfo.Fixed {
	fixed := nodestate.FixedBy(in.Config.Spec)
	switch {
	case visit != nil:
		// A manager changes the cluster's keys by replacing its servers.
		if fixed, in.View, in.Settings = visit.Fixed, visit.View, visit.View.Settings; visit.Managed && role == clusterinfo.Server {
			in.Settings = visit.View.Declare("", in.Config.Declaration())
		}
	case in.Outside:
		// The cluster has not been asked, so a range that is given for one key only cannot be judged.
		if !slices.Equal(fixed.PodCIDR.Families(), fixed.ServiceCIDR.Families()) {
			fixed.PodCIDR, fixed.ServiceCIDR = clusterinfo.MustRanges(config.DefaultPodCIDR), clusterinfo.MustRanges(config.DefaultServiceCIDR)
		}
		in.Spec, _ = in.Config.Inherit(fixed, in.Config.Declared())
		return fixed
	case stored == nil:
		var err error
		if fixed, err = fixedOfNewCluster(in.Build, in.Config); err != nil {
			in.Problems = append(in.Problems, health.Problem{
				Code: health.CodeSettingConflict, Severity: health.Error, Message: err.Error(), Fix: "set those keys in the config too",
			})
		}
		in.Settings = in.Config.Declared()
	default:
		fixed, in.Settings = stored.Fixed, in.SettingsIn(in.View, role, stored.NodeName)
	}
	var conflicts []config.Conflict
	in.Spec, conflicts = in.Config.Inherit(fixed, fixed.WithDefaults(in.Settings))
	for _, conflict := range conflicts {
		problem := health.Problem{
			Code: health.CodeSettingConflict, Severity: health.Error, Message: conflict.String(),
			Fix: "take " + conflict.Key + " out of this node's config, and it is inherited",
		}
		switch {
		case visit != nil && (conflict.Fixed || !visit.Managed):
		case conflict.Fixed:
			problem.Code, problem.Fix = health.CodeFixedAtFirstBoot, problem.Fix+"; or start a new, empty cluster after `keelson reset`"
			problem.Message = fmt.Sprintf("%s is %s, but it was %s at the cluster's first boot and cannot change", conflict.Key, conflict.Own, conflict.Cluster)
		default:
			// Another server has changed it since. That must not keep this node down.
			problem.Severity, problem.Message = health.Warning, problem.Message+", which applies"
		}
		in.Problems = append(in.Problems, problem)
	}
	return fixed
}

// SettingsIn returns the settings that the node goes by in a view. Those of a server include its own changes. A change that has
// broken this node or a server is left out.
func (in *Inputs) SettingsIn(view clusterinfo.View, role clusterinfo.Role, name string) clusterinfo.Settings {
	wanted := view.Settings
	if role == clusterinfo.Server {
		wanted = view.Declare(name, in.Config.Declaration())
	}
	return in.Memory.Settings(name, wanted, view)
}

// keepSnapshotKeys goes on with the former keys of snapshots if the config has lost them all. With the defaults, retention would
// delete most snapshots, and none would reach the bucket.
func keepSnapshotKeys(in *Inputs) {
	maintenance, _ := nodestate.LoadMaintenance(in.Layout)
	if in.IsServer() && maintenance.Snapshots != (v1.Snapshots{}) && !in.Config.Has(config.SnapshotKeys) && !in.Config.Dropped(config.SnapshotKeys) {
		in.Spec.Snapshots = maintenance.Snapshots
		in.warn(health.CodeOrphaned, "put them back; or set any key under snapshots, and the others return to their defaults",
			"the keys under snapshots are missing from the config, and keep the values that they had")
	}
}

// PlannedFor reports whether the node was planned with the settings, secrets and keys of a view. Secrets are only ever added.
func (in *Inputs) PlannedFor(view clusterinfo.View) bool {
	return maps.Equal(in.Settings, in.SettingsIn(view, in.Record.Role, in.Record.NodeName)) && len(in.Shared) >= len(view.Secrets) && in.keyring >= view.Keyring &&
		in.View.Unconfirmed == view.Unconfirmed
}

// checkTokens finds the keys server and token saying something else than the node is.
func checkTokens(in *Inputs, secrets *pki.Secrets) health.Problems {
	const joinFlags = "pass --server https://HOST:9345 and a token from `keelson token create` on that server"
	fail := func(fix, message string) health.Problems {
		return health.Problems{{Code: health.CodeJoinSettings, Severity: health.Error, Message: message, Fix: fix}}
	}
	given, err := in.Config.Token()
	_, agentErr := in.Config.AgentToken()
	// A token's file must not keep a node down that has run before. One that has joined has no more use for it.
	for _, unread := range []error{agentErr, err} {
		if unread != nil && !in.Record.Created && !in.Record.Join.Enrolled {
			return fail("", unread.Error())
		} else if unread != nil && (errors.Is(unread, agentErr) || !in.Record.Joins()) {
			in.warn(health.CodeTokenFile, "until it can be read, this server does not offer that token", unread.Error())
		}
	}
	ca := in.Record.CA()
	if secrets != nil {
		ca = secrets.CA()
	}
	switch {
	case in.Outside && in.Spec.Server == "" && in.IsServer():
		return fail(joinFlags+"; or run `keelson reset` to start a cluster here", "this host has begun to join a cluster, and will not start one of its own")
	case in.Outside && (in.Spec.Server == "" || given == nil):
		return fail(joinFlags, "to join, "+in.Record.Role.WithArticle()+" needs both a server and a token")
	case given == nil || given.Chosen() || in.Outside:
	case ca == nil:
		return fail("add --server https://HOST:9345; or, to start a cluster, leave the token out or choose your own", "the token is for joining a cluster, and no server is named")
	case given.Pin != token.Pin(ca):
		return fail("take the token out of the config; or, to join that cluster, first delete this node and its data with `keelson reset`",
			"the token is for another cluster than the one that this host is in")
	}
	if !in.Outside && !in.Record.Joins() && in.Spec.Server != "" && len(in.View.Servers) < 2 {
		in.warn(health.CodeOwnCluster, "to join, first delete this cluster with `keelson reset`; or take server out of the config",
			"server is set, and this host runs a cluster of its own")
	}
	return nil
}

// ChosenTokens are those that a server's config asks the cluster to accept.
func (in *Inputs) ChosenTokens(ca *x509.Certificate) ([]store.Token, error) {
	// A file that was deleted after the join holds none.
	forAgents, _ := in.Config.AgentToken()
	forAll, _ := in.Config.Token()
	var tokens []store.Token
	for _, chosen := range []struct {
		key   string
		role  clusterinfo.Role
		token *token.Token
	}{{"agentToken", clusterinfo.Agent, forAgents}, {"token", "", forAll}} {
		if chosen.token == nil || !chosen.token.Chosen() {
			continue
		}
		credential, err := chosen.token.Credential(token.Pin(ca))
		if err != nil {
			return nil, err
		}
		tokens = append(tokens, store.NewToken(credential, chosen.role, "the config key "+chosen.key, time.Now(), 0))
	}
	return tokens, nil
}

// Restarts reports whether a plan for a view would restart etcd or the API server. A new keyring does not.
func (in *Inputs) Restarts(view clusterinfo.View) bool {
	return !maps.Equal(in.Settings, in.SettingsIn(view, in.Record.Role, in.Record.NodeName)) || len(in.Shared) < len(view.Secrets)
}
