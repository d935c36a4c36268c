package store

import (
	"context"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Phase is the state of a rollout.
type Phase string

// The phases.
const (
	Running        Phase = "Running"
	Halted         Phase = "Halted"
	AwaitingCommit Phase = "AwaitingCommit"
	Done           Phase = "Done"
	Aborted        Phase = "Aborted"
	// RollingBack takes the nodes that run the rollout's build back, and ends as Aborted. It is a phase of its own so that a server
	// of an earlier release, which a rollback may lead to, leaves the rollout alone.
	RollingBack Phase = "RollingBack"
)

// Stage is the state of one node's upgrade.
type Stage string

// The stages, in their order.
const (
	Checking  Stage = "Checking"
	Draining  Stage = "Draining"
	Upgrading Stage = "Upgrading"
	Finishing Stage = "Finishing"
)

// Rollout is an upgrade of every node to one build.
type Rollout struct {
	Offer
	// Attempt changes each time that the rollout is started or resumed.
	Attempt string    `json:"attempt"`
	Started time.Time `json:"started"`
	// Batch is how many agents are upgraded at once.
	Batch int `json:"batch"`
	// Drain is how long draining a node may take. With 0, no node is drained.
	Drain time.Duration `json:"drain,omitempty"`
	// Commit lets the rollout continue past the first step of a minor upgrade.
	Commit bool `json:"commit,omitempty"`

	Phase Phase `json:"phase"`
	// Message says why the rollout has halted.
	Message string `json:"message,omitempty"`
	// Active holds the nodes that are being upgraded, by name.
	Active map[string]Step `json:"active,omitempty"`
}

// Offer is a build that the servers hand out.
type Offer struct {
	Build     clusterinfo.Build `json:"build"`
	SHA256    string            `json:"sha256"`
	Signature string            `json:"signature,omitempty"`
}

// Step is the progress of one node's upgrade.
type Step struct {
	Stage Stage     `json:"stage"`
	Since time.Time `json:"since"`
	// Commit is set for the second step of a server's minor upgrade.
	Commit bool `json:"commit,omitempty"`
	// Cordoned is set if the rollout has cordoned the node, and must uncordon it afterwards.
	Cordoned bool `json:"cordoned,omitempty"`
	// Waiting says what the step waits for.
	Waiting string `json:"waiting,omitempty"`
}

// Busy reports whether a rollout has started, and is neither done nor aborted.
func (r Rollout) Busy() bool { return r.Phase != "" && r.Phase != Done && r.Phase != Aborted }

// Moves reports whether nodes may be asked to change their builds.
func (r Rollout) Moves() bool { return r.Phase == Running || r.Phase == RollingBack }

// Report says which build a node runs. The node sends it once it has started.
type Report struct {
	Runs clusterinfo.Build `json:"runs,omitzero"`
	// Failed is the id of an UpgradeRequest that the node could not carry out, and Failure is the reason.
	Failed  string `json:"failed,omitempty"`
	Failure string `json:"failure,omitempty"`
}

// UpgradeRequest tells a node to upgrade. An UpgradeRequest without an id asks for nothing.
type UpgradeRequest struct {
	ID string `json:"id,omitempty"`
	Offer
	Commit bool `json:"commit,omitempty"`
	// Back asks the node to leave the offer's build, for the one that it ran before.
	Back bool `json:"back,omitempty"`
}

// RequestFor returns the upgrade request for a node that runs a build.
func (r Rollout) RequestFor(name string, runs clusterinfo.Build) UpgradeRequest {
	switch step := r.Active[name]; {
	case step.Stage != Upgrading:
	case r.Phase == Running:
		return UpgradeRequest{ID: r.Attempt, Offer: r.Offer, Commit: step.Commit}
	case r.Phase == RollingBack && runs.ID == r.Build.ID: // an earlier build would take it for an upgrade
		return UpgradeRequest{ID: r.Attempt, Offer: Offer{Build: r.Build}, Back: true}
	}
	return UpgradeRequest{}
}

// Report records which build a node runs, and returns the node's upgrade order. Reports of different nodes never conflict.
func (r *Store) Report(ctx context.Context, keyID string, report Report) (UpgradeRequest, error) {
	read, node, err := r.updateNode(ctx, keyID, func(node *Node) { node.Report = report })
	if err != nil {
		return UpgradeRequest{}, err
	}
	return read.Rollout.RequestFor(node.Name, report.Runs), nil
}
