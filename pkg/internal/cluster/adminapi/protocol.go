// Package adminapi is the part of the node API by which a program manages a cluster from outside: it lists the nodes, grants
// tokens and removes nodes. The caller shows a certificate of the cluster's CA for Group, which only a holder of the
// CA's key can make: Kubernetes refuses to sign one.
//
// Requests are POSTs. They and their answers are JSON, and a failure is a health.Problem.
package adminapi

import (
	"net/netip"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Group is the group that a caller's certificate must have.
const Group = "system:masters"

// The routes. Each is idempotent.
const (
	Routes        = "/v1/admin/"
	CensusRoute   = Routes + "census"
	GrantRoute    = Routes + "grant"
	RemovalRoute  = Routes + "removal"
	RecoveryRoute = Routes + "recovery-key"
)

// Recovery holds the key that decrypts the cluster's snapshots.
type Recovery struct {
	Key string `json:"key"`
}

// Census lists the cluster's servers and their current health.
type Census struct {
	Servers []Server      `json:"servers"`
	Etcd    health.Quorum `json:"etcd"`
	// Fixed has the keys that cannot change, and Settings the other cluster-wide ones.
	Fixed    clusterinfo.Settings `json:"fixed,omitempty"`
	Settings clusterinfo.Settings `json:"settings,omitempty"`
}

// Server is one server in a Census.
type Server struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	// Token is the id of the token that the server joined with. The first server has none.
	Token string `json:"token,omitempty"`
	// Votes is set if the server has a vote in etcd, Healthy if its member answers and has a leader, and Serves if its API server is ready.
	Votes   bool `json:"votes"`
	Healthy bool `json:"healthy"`
	Serves  bool `json:"serves"`
}

// Grant makes a token last for Seconds from now, or revokes it if that is 0. With a Digest it makes or replaces the token.
type Grant struct {
	ID          string           `json:"id"`
	Seconds     int              `json:"seconds"`
	Digest      string           `json:"digest,omitempty"`
	Role        clusterinfo.Role `json:"role,omitempty"`
	Description string           `json:"description,omitempty"`
}

// Removal revokes a token, and removes the node that joined with it. If there is none, it removes the server with this
// name that joined without a token. A missing node is no error. The node is not drained, and the quorum is never put at risk.
type Removal struct {
	Token string `json:"token,omitempty"`
	Name  string `json:"name,omitempty"`
	// Dropped names the cluster-wide keys that the manager set on this server, and no longer sets on any server.
	// Each key returns to its default once no server sets it.
	Dropped []string `json:"dropped,omitempty"`
}
