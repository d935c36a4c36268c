package control

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/openrc"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Caller is whoever has asked for work on this host's node: a command, a form of the dashboard, or an MCP tool.
type Caller struct {
	Client
	// Out takes results, and Log progress.
	Out io.Writer
	Log *slog.Logger
	// Confirm must agree before anything is destroyed. Ask is the same for a change that can be taken back, which a script may
	// make without --yes. Both are given the words that follow "This".
	Confirm, Ask func(consequence string) error
	// Timeout is how long to wait for the supervisor, whose work goes on regardless.
	Timeout time.Duration
}

// WrongInput is a fault in what the caller has given. A command exits 2 for it.
type WrongInput string

func (w WrongInput) Error() string { return string(w) }

// ErrNoServer refuses work that only a server can do.
var ErrNoServer = errors.New("this host is not a server of a cluster; run this on one")

// Record returns the record of the node on this host, and fails if there is no node or it was removed.
func (c Client) Record() (nodestate.Record, error) {
	switch record, err := nodestate.LoadRecord(c.Layout); {
	case err != nil:
		return nodestate.Record{}, err
	case record == nil || record.Tentative():
		return nodestate.Record{}, errors.New("there is no node on this host; run this on one")
	case record.Removed:
		return *record, health.Problems{nodestate.Removal(record.NodeName)}
	default:
		return *record, nil
	}
}

// ServerRecord is Record for work that needs etcd's data.
func (c Client) ServerRecord() (nodestate.Record, error) {
	record, err := c.Record()
	if err == nil && (record.Role != clusterinfo.Server || !record.Created) {
		err = ErrNoServer
	}
	return record, err
}

// StartCommand is what a person types to start this node.
func (c Client) StartCommand() string {
	if systemd.Enabled() {
		return "systemctl start keelson"
	} else if openrc.Enabled() {
		return "rc-service keelson start"
	}
	return "keelson " + string(cmp.Or(nodestate.Installed(c.Layout).Role, clusterinfo.Server))
}

// Show logs an event of the supervisor as the caller's progress.
func (c Caller) Show(event Event) { c.Log.Info("  " + strings.ReplaceAll(event.Text, "\n", "\n  ")) }

// Await calls request, and then shows the supervisor's progress until done returns true and the node is healthy.
func (c Caller) Await(ctx context.Context, request func(context.Context) error, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	return c.Follow(ctx, c.Show, func() error { return request(ctx) }, func() bool { return done() && c.Healthy(ctx) })
}
