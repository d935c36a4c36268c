// Package learner takes a joining server into etcd: first as a learner, which has no vote, and as a voter once it has caught up.
// This is the joining server's side; package nodeapi has the cluster's.
package learner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// askAgainAfter keeps a server that waits well within the node API's limits.
	askAgainAfter = 500 * time.Millisecond
	// afterEviction lets other joining servers have the one place for a learner.
	afterEviction = 10 * time.Second
)

// Cluster is the node API of the other servers.
type Cluster interface {
	AddLearner(context.Context) (nodeapi.Membership, error)
	Promote(context.Context) error
}

// Member is the joining server's own etcd.
type Member interface {
	// Resume starts it with the data and the peers that it has.
	Resume(context.Context) error
	// StartEmpty sets its data aside, and starts it as a new member among these peers.
	StartEmpty(ctx context.Context, peers string) error
	Stop(context.Context) error
	// Explain adds to an error how the process has failed, if it has.
	Explain(error) error
}

// Joiner makes one server a voter.
type Joiner struct {
	Cluster Cluster
	Member  Member
	// Begun is set if an earlier start got as far as running a learner.
	Begun bool
	// Await calls try until it succeeds or gives up, and shows what is waited for.
	Await func(ctx context.Context, what string, try func(context.Context) error) error
	Log   *slog.Logger
}

// Join returns once the member runs and is a voter. If the cluster evicts it as a learner, it starts over.
func (j Joiner) Join(ctx context.Context) error {
	// A promotion may have succeeded without its answer arriving. The cluster may then need this vote in order to answer at all.
	if j.Begun {
		if err := j.Member.Resume(ctx); err != nil {
			return err
		}
	}
	for {
		if err := j.attempt(ctx); nodeapi.Refused(err) != health.CodeLearnerEvicted {
			return err
		}
		j.Log.Info("this server stalled as a learner, and was evicted from etcd; trying again in " + afterEviction.String())
		if err := j.Member.Stop(ctx); err != nil {
			return err
		} else if err := retry.Sleep(ctx, afterEviction); err != nil {
			return err
		}
	}
}

func (j Joiner) attempt(ctx context.Context) error {
	var place nodeapi.Membership
	if err := j.ask(ctx, "etcd to take this server as a learner", func(ctx context.Context) (err error) {
		place, err = j.Cluster.AddLearner(ctx)
		return err
	}); err != nil {
		return err
	} else if place.Voter {
		return j.Member.Resume(ctx)
	} else if err := j.Member.StartEmpty(ctx, place.Peers); err != nil {
		return err
	}
	return j.ask(ctx, "this server to become a voter in etcd", func(ctx context.Context) error {
		err := j.Cluster.Promote(ctx)
		if errors.Is(err, nodeapi.ErrUnavailable) {
			return j.Member.Explain(err)
		}
		return err
	})
}

// ask repeats a request until the cluster grants or refuses it.
func (j Joiner) ask(ctx context.Context, what string, request func(context.Context) error) error {
	return j.Await(ctx, what, func(ctx context.Context) error {
		err := request(ctx)
		if nodeapi.Refused(err) != "" {
			return retry.GiveUp(err)
		} else if err != nil {
			retry.Pause(ctx, askAgainAfter)
		}
		return err
	})
}
