// Package nodeapi is the node API, both ends of it: how a node enters a cluster, gets its certificates and
// follows the cluster afterwards.
//
// A node presents a token only to join. From then on it is identified by its own key, which it proves in the
// TLS handshake. It recognizes a server by a certificate of the cluster CA for clusterinfo.NodeAPIName.
//
// Requests and answers are JSON. A refusal is a health.Problem, with status 503 or 429 if asking again may help.
package nodeapi

import (
	"fmt"
	"net/netip"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// The routes.
const (
	clusterRoute     = "/v1/cluster"
	joinRoute        = "/v1/join"
	nodeRoute        = "/v1/node"
	certificateRoute = "/v1/certificate"
	learnerRoute     = "/v1/etcd/learner"
	promotionRoute   = "/v1/etcd/promotion"
	epochRoute       = "/v1/epoch"
	reportRoute      = "/v1/report"
	channelRoute     = "/v1/channel"
	settingsRoute    = "/v1/node-settings"
	buildsRoute      = "/v1/builds/"
	installRoute     = "/install.sh"
	binaryRoute      = "/keelson"
)

// application is a node's description of itself. The cluster route needs only Role, and the node route only Addresses.
type application struct {
	Role      clusterinfo.Role `json:"role,omitempty"`
	Name      string           `json:"name,omitempty"`
	Addresses []netip.Addr     `json:"addresses,omitempty"`
}

// Description is what the holder of a token learns of a cluster before it joins.
type Description struct {
	Kubernetes string            `json:"kubernetes"`
	Fixed      clusterinfo.Fixed `json:"fixed"`
	View       clusterinfo.View  `json:"view"`
	// CA is the cluster's CA certificate, in PEM.
	CA string `json:"ca,omitempty"`
	// Proof shows the joining node that the cluster knows its chosen token.
	Proof string `json:"proof,omitempty"`
	// Managed is set if the token is from a manager, which upgrades a cluster by replacing its servers.
	Managed bool `json:"managed,omitempty"`
}

// Bundle is what a server is given when it joins.
type Bundle struct {
	Secrets *pki.Secrets
	Shared  map[string][]byte
}

// admission holds, for a server, the cluster's secrets by file name.
type admission struct {
	Secrets map[string][]byte `json:"secrets,omitempty"`
	// Shared holds the profiles' shared secrets.
	Shared map[string][]byte `json:"shared,omitempty"`
}

// pemMessage is a certificate request, or the certificate.
type pemMessage struct {
	PEM string `json:"pem"`
}

// Membership is a joining server's state in etcd.
type Membership struct {
	// Voter is set once the server has a vote. Until then its etcd data can be discarded.
	Voter bool `json:"voter"`
	// Peers is etcd's initial-cluster for a learner that has just been added.
	Peers string `json:"peers,omitempty"`
}

// InstallLine is the command that makes a blank host a node. The shell exits with 1 if the script does
// not arrive whole, which a plain `| sh` would take for success.
func InstallLine(server netip.Addr, key *pki.NodeKey, checksum string, t token.Token) string {
	url := layout.URL(server, layout.NodeAPIPort)
	return fmt.Sprintf("curl -fsSkg --noproxy '*' --pinnedpubkey '%[1]s' '%[2]s%[3]s' | KEELSON_TOKEN=%[4]s sh -c '. /dev/stdin; exit 1' install "+
		"--role %[5]s --server '%[2]s' --pin '%[1]s' --sha256 %[6]s --start", key.CurlPin(), url, installRoute, t.Text(), t.Role, checksum)
}
