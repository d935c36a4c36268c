package node

import (
	"cmp"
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

// inherit works out the cluster-wide keys.
func (s *Survey) inherit(stored *nodestate.Record, role clusterinfo.Role, visit *nodeapi.Visit) {
	fixed := nodestate.FixedBy(s.Config.Spec)
	switch {
	case visit != nil:
		// A manager changes the cluster's keys by replacing its servers.
		if fixed, s.view, s.settings = visit.Fixed, visit.View, visit.View.Settings; visit.Managed && role == clusterinfo.Server {
			s.settings = visit.View.Declare("", s.Config.Declaration())
		}
	case s.outside:
		// The cluster has not been asked, so a range that is given for one key only cannot be judged.
		if !slices.Equal(fixed.PodCIDR.Families(), fixed.ServiceCIDR.Families()) {
			fixed.PodCIDR, fixed.ServiceCIDR = clusterinfo.MustRanges(config.DefaultPodCIDR), clusterinfo.MustRanges(config.DefaultServiceCIDR)
		}
		s.spec, _ = s.Config.Inherit(fixed, s.Config.Declared())
		return
	case stored == nil:
		s.settings = s.Config.Declared()
	default:
		fixed, s.settings = stored.Fixed, s.settingsIn(s.view, role, stored.NodeName)
	}
	var conflicts []config.Conflict
	s.spec, conflicts = s.Config.Inherit(fixed, s.settings)
	for _, conflict := range conflicts {
		problem := health.Problem{
			Code: nodestate.CodeConflict, Severity: health.Error, Message: conflict.String(),
			Fix: "take " + conflict.Key + " out of this node's config, and it is inherited",
		}
		switch {
		case visit != nil && (conflict.Fixed || !visit.Managed):
		case conflict.Fixed:
			problem.Code, problem.Fix = nodestate.CodeFixedSetting, problem.Fix+"; or start a new, empty cluster after `keelson reset`"
			problem.Message = fmt.Sprintf("%s is %s, but it was %s at the cluster's first boot and cannot change", conflict.Key, conflict.Own, conflict.Cluster)
		default:
			// Another server has changed it since. That must not keep this node down.
			problem.Severity, problem.Message = health.Warning, problem.Message+", which applies"
		}
		s.Problems = append(s.Problems, problem)
	}
}

// settingsIn returns the settings that the node goes by in a view. Those of a server include its own changes. A change that has
// broken this node or a server is left out.
func (s *Survey) settingsIn(view clusterinfo.View, role clusterinfo.Role, name string) clusterinfo.Settings {
	wanted := view.Settings
	if role == clusterinfo.Server {
		wanted = view.Declare(name, s.Config.Declaration())
	}
	return s.memory.Settings(name, wanted, view)
}

// keepSnapshotKeys goes on with the former keys of snapshots if the config has lost them all. With the defaults, retention would
// delete most snapshots, and none would reach the bucket.
func (s *Survey) keepSnapshotKeys() {
	upkeep, _ := nodestate.LoadUpkeep(s.Layout)
	if s.isServer() && upkeep.Snapshots != (v1.Snapshots{}) && !s.Config.Has(config.SnapshotKeys) && !s.Config.Dropped(config.SnapshotKeys) {
		s.spec.Snapshots = upkeep.Snapshots
		s.warn(CodeOrphaned, "put them back; or set any key under snapshots, and the others return to their defaults",
			"the keys under snapshots are missing from the config, and keep the values that they had")
	}
}

// orphanedKeys warns of the cluster-wide keys that no server's config sets.
func orphanedKeys(view clusterinfo.View) (problems health.Problems) {
	for _, key := range view.Orphans() {
		problems = append(problems, health.Problem{
			Code: CodeOrphaned, Severity: health.Warning, Message: fmt.Sprintf("no server's config sets %s, and the cluster keeps its value, %s", key, cmp.Or(view.Settings[key], "empty")),
			Fix: "set it again; or return it to its default with `keelson stack remove keys/" + key + "`",
		})
	}
	return problems
}

// plannedFor reports whether the node was planned with the settings, secrets and keys of a view. Secrets are only ever added.
func (s *Survey) plannedFor(view clusterinfo.View) bool {
	return maps.Equal(s.settings, s.settingsIn(view, s.record.Role, s.record.NodeName)) && len(s.shared) >= len(view.Secrets) && s.keyring >= view.Keyring &&
		s.view.Unconfirmed == view.Unconfirmed
}

// checkTokens finds the keys server and token saying something else than the node is.
func (s *Survey) checkTokens(secrets *pki.Secrets) health.Problems {
	const joinFlags = "pass --server https://HOST:9345 and a token from `keelson token create` on that server"
	fail := func(fix, message string) health.Problems {
		return health.Problems{{Code: nodestate.CodeJoin, Severity: health.Error, Message: message, Fix: fix}}
	}
	given, err := s.Config.Token()
	_, agentErr := s.Config.AgentToken()
	// A token's file must not keep a node down that has run before. One that has joined has no more use for it.
	for _, unread := range []error{agentErr, err} {
		if unread != nil && !s.record.Created && !s.record.Join.Enrolled {
			return fail("", unread.Error())
		} else if unread != nil && (errors.Is(unread, agentErr) || !s.record.Joins()) {
			s.warn("token-file", "until it can be read, this server does not offer that token", unread.Error())
		}
	}
	ca := s.record.CA()
	if secrets != nil {
		ca = secrets.CA()
	}
	switch {
	case s.outside && s.spec.Server == "" && s.isServer():
		return fail(joinFlags+"; or run `keelson reset` to start a cluster here", "this host has begun to join a cluster, and will not start one of its own")
	case s.outside && (s.spec.Server == "" || given == nil):
		return fail(joinFlags, "to join, "+s.record.Role.WithArticle()+" needs both a server and a token")
	case given == nil || given.Chosen() || s.outside:
	case ca == nil:
		return fail("add --server https://HOST:9345; or, to start a cluster, leave the token out or choose your own", "the token is for joining a cluster, and no server is named")
	case given.Pin != token.Pin(ca):
		return fail("take the token out of the config; or, to join that cluster, first delete this node and its data with `keelson reset`",
			"the token is for another cluster than the one that this host is in")
	}
	if !s.outside && !s.record.Joins() && s.spec.Server != "" && len(s.view.Servers) < 2 {
		s.warn("own-cluster", "to join, first delete this cluster with `keelson reset`; or take server out of the config",
			"server is set, and this host runs a cluster of its own")
	}
	return nil
}

// chosenTokens are those that a server's config asks the cluster to accept.
func (s *Survey) chosenTokens(ca *x509.Certificate) ([]store.Token, error) {
	// A file that was deleted after the join holds none.
	forAgents, _ := s.Config.AgentToken()
	forAll, _ := s.Config.Token()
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
