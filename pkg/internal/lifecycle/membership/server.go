package membership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/secretsync"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Server is a server's entry in the cluster's store.
type Server struct {
	Store *store.Store
	Etcd  *etcd.Member
	// Own is the entry, without its member's id.
	Own store.Node
	// Epoch is that of the server's data, and View what the server knew of the cluster when it was planned.
	Epoch int64
	View  clusterinfo.View
	// Declaration holds the cluster-wide keys that the server's config sets.
	Declaration clusterinfo.Declaration
	Secrets     secretsync.Server
}

// Register tells the cluster of the server and of the tokens that its config has chosen. While a change of the config is on
// trial, its cluster-wide keys are only checked; Declare publishes them later.
func (s Server) Register(ctx context.Context, chosen []store.Token, onTrial bool) (err error) {
	own := s.Own
	if own.Member, _, err = s.Etcd.Self(ctx); err != nil {
		return err
	}
	_, err = s.Store.Update(ctx, func(c *store.Contents) error {
		if err := s.reopen(ctx, c, own); err != nil {
			return err
		} else if err := c.Register(own, chosen); err != nil {
			return err
		} else if !onTrial {
			return c.Declare(own.Name, s.Declaration)
		} else if err := c.CheckDeclaration(own.Name, s.Declaration); err != nil {
			return retry.GiveUp(err)
		}
		return nil
	})
	return err
}

// reopen is the first change to a store that this server has restored.
func (s Server) reopen(ctx context.Context, c *store.Contents, own store.Node) error {
	if c.Epoch >= s.Epoch {
		return nil
	} else if err := s.Etcd.ForgetAPIServers(ctx); err != nil {
		return err
	}
	c.Reopen(s.Epoch, own, s.View, time.Now().UTC())
	if err := s.Secrets.KeepInUse(c, s.View.Secrets); err != nil {
		return err
	}
	return s.Secrets.Publish(c)
}

// Declare publishes the server's cluster-wide keys, once it has been seen to work with these settings.
func (s Server) Declare(ctx context.Context, working clusterinfo.Settings) (clusterinfo.View, error) {
	contents, err := s.Store.Update(ctx, func(c *store.Contents) error {
		if c.Halt.Server == s.Own.Name && maps.Equal(c.Halt.Settings, working) {
			c.Halt = clusterinfo.Halt{}
		}
		return c.Declare(s.Own.Name, s.Declaration)
	})
	if err != nil {
		return clusterinfo.View{}, err
	}
	return contents.View(), nil
}

// Halt stops a change of the cluster's settings from going on to other nodes.
func (s Server) Halt(ctx context.Context, halt clusterinfo.Halt) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	_, err := s.Store.Update(ctx, func(c *store.Contents) error { c.Halt = halt; return nil })
	return err
}

// FetchView reads the view from the server's own etcd, or else from the other servers. current is false unless its own etcd
// has answered; a watch of the store then tells of the next change. The error is controller.ErrPending if nobody answers yet.
func (s Server) FetchView(ctx context.Context, others *nodeapi.Client) (view clusterinfo.View, current bool, err error) {
	reading, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	contents, err := s.Store.Read(reading)
	if err == nil && contents.Epoch < s.Epoch {
		return view, false, controller.ErrPending // the store is still the snapshot's, with the servers of that time
	} else if err == nil {
		if _, err = contents.Identify(s.Own.KeyID); err == nil {
			return contents.View(), true, nil
		}
	}
	// A server's own etcd says nothing once the server is removed. etcd's health check reports its other failures.
	if view, err = others.Follow(ctx, nil); errors.Is(err, nodeapi.ErrUnavailable) {
		err = controller.ErrPending
	}
	return view, false, err
}

// Problems lists what is wrong in the store: cluster-wide keys that no config sets, and nodes whose names or addresses clash.
func Problems(contents *store.Contents) (problems health.Problems) {
	view := contents.View()
	for _, key := range view.Orphans() {
		problems = append(problems, health.Problem{
			Code: health.CodeOrphaned, Severity: health.Warning, Message: fmt.Sprintf("no server's config sets %s, and the cluster keeps its value, %s", key, cmp.Or(view.Settings[key], "empty")),
			Fix: "set it again; or return it to its default with `keelson stack remove keys/" + key + "`",
		})
	}
	for _, name := range slices.Sorted(maps.Keys(contents.Nodes)) {
		node := contents.Nodes[name]
		if refusal, is := errors.AsType[*store.Refusal](contents.CheckServing(node, node.Hosts()...)); is {
			refusal.Severity = health.Warning
			problems = append(problems, refusal.Problem)
		}
	}
	return problems
}
