// Package operator runs the controllers that look after a cluster, on one server at a time. It approves kubelets'
// serving certificates, keeps default service accounts as the profile wants them, steers upgrades, and removes abandoned node shells.
package operator

import (
	"context"
	"log/slog"

	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/election"
)

// Lease is the name of the Lease in kube-system that the leader holds.
const Lease = "keelson-operator"

// Operator runs the controllers while its server holds the Lease.
type Operator struct {
	Node  string
	API   kubernetes.Interface
	Store *store.Store
	// DisableDefaultTokens is the profile's setting of that name.
	DisableDefaultTokens bool
	// Upgrades steers rollouts, and Shells removes abandoned node shells.
	Upgrades, Shells controller.Loop
	// Report is called with the result of each run of a controller.
	Report func(job string, err error)
	Log    *slog.Logger
}

// Run takes part in the leader election, and runs the controllers while it leads, until ctx ends.
func (o *Operator) Run(ctx context.Context) {
	lead := func(ctx context.Context) {
		controller.Run(ctx, o.Report, o.certificates(), o.accounts(), o.Upgrades, o.Shells)
	}
	election.Candidate{API: o.API, Lease: Lease, Node: o.Node, Lead: lead}.Run(ctx)
}
