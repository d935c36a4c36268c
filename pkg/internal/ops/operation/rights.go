package operation

import (
	authorizationv1 "k8s.io/api/authorization/v1"

	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Verb returns a tier's name, which is also its verb in RBAC.
func Verb(tier Tier) string { return TierNames()[tier-Read] }

// Rights lists what RBAC must allow a user who has a server run an operation or a command. tool is its name as a tool. A destructive
// one on a host also needs a cluster administrator's rights, because it can run any program as root or replace all of the cluster's data.
func Rights(tool string, tier Tier, onHost bool) []authorizationv1.ResourceAttributes {
	rights := []authorizationv1.ResourceAttributes{{Group: render.RightsGroup, Resource: render.OperateRight, Name: tool, Verb: Verb(tier)}}
	if onHost && tier == Destructive {
		rights = append(rights, authorizationv1.ResourceAttributes{Group: "*", Resource: "*", Verb: "*"})
	}
	return rights
}
