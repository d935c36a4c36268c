package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Mover moves this host's node, or its whole cluster, to another build, for a caller.
type Mover struct {
	control.Caller
}

// Request is an upgrade as a person asks for it.
type Request struct {
	// From is the new build's file or URL, and SHA256 its checksum, if that is not beside it.
	From, SHA256       string
	DryRun, NoSnapshot bool
	// Rollout, if it is set, upgrades every node on its terms.
	Rollout *store.Rollout
}

// checkIdle refuses to move a node that is being moved.
func (m Mover) checkIdle(ctx context.Context) error {
	l := m.Layout
	// An agent asks the servers every five seconds, so it may not know yet that the cluster's upgrade has ended.
	upgrading := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 12*time.Second, true, func(context.Context) (bool, error) {
		return !nodestate.LoadView(l).Upgrading || !m.Supervised(), nil
	}) != nil
	switch trial := launcher.Latest(l); {
	case launcher.Committed(l) == "":
		return errors.New("this node has never started; start it with the binary that you want")
	case trial.Pending() && m.Supervised():
		return fmt.Errorf("the build %s is being tried; wait for the outcome, which `keelson status` shows", trial.Candidate)
	case launcher.Current(l).Committing != "":
		return errors.New("an upgrade's commit is being tried, or waits for the node's next start; see `keelson status`")
	case backup.IsPending(l):
		return errors.New("a restore or repair is under way, or waits for the node's next start")
	case upgrading:
		return errors.New("the whole cluster is being upgraded; see `keelson upgrade status` on a server, or end that with `keelson upgrade abort`")
	}
	return nil
}

func (r Request) check() error {
	switch {
	case r.Rollout != nil && r.NoSnapshot:
		return control.WrongInput("--no-snapshot is for one node")
	case r.SHA256 != "" && !regexp.MustCompile(`^[0-9a-fA-F]{64}$`).MatchString(r.SHA256):
		return control.WrongInput("--sha256 must be 64 hexadecimal digits, as sha256sum prints them")
	}
	return nil
}

// Upgrade fetches and checks a build, shows what it would change, and moves to it.
func (m Mover) Upgrade(ctx context.Context, r Request) error {
	if err := r.check(); err != nil {
		return err
	}
	record, err := m.Record()
	if err != nil {
		return err
	} else if err := m.checkIdle(ctx); err != nil {
		return err
	} else if r.Rollout != nil && record.Role != clusterinfo.Server {
		return control.ErrNoServer
	}
	taken, err := m.take(ctx, r)
	if err != nil {
		return err
	} else if taken.Build == launcher.Committed(m.Layout) && r.Rollout == nil {
		m.Log.Info("The node runs " + Describe(taken.Info) + " already.")
		return nil
	}
	question := "upgrades this node"
	if r.DryRun {
		question = ""
	} else if r.Rollout != nil {
		question = "upgrades every node"
	}
	if err := m.propose(ctx, taken.Info, question); err != nil || r.DryRun {
		if err == nil {
			m.Log.Info("The binary has passed this node's checks. Nothing was changed.")
		}
		return errors.Join(err, taken.Discard(m.Layout))
	} else if r.Rollout == nil {
		return m.move(ctx, taken.Info, launcher.Terms{NoSnapshot: r.NoSnapshot})
	}
	admin, err := membership.OpenAdmin(m.Layout)
	if err != nil {
		return err
	}
	defer admin.Close()
	rollout := *r.Rollout
	rollout.Offer = taken.Offer
	return m.Steer(ctx, admin, func(contents *store.Contents, now time.Time) error { return Start(contents, rollout, now) })
}

func (m Mover) take(ctx context.Context, r Request) (taken Taken, err error) {
	delivery, err := Open(ctx, r.From, r.SHA256)
	if err == nil {
		taken, err = Take(ctx, m.Layout, delivery)
	}
	if err != nil {
		return taken, fmt.Errorf("%s: %w. Nothing was changed", WithoutSecrets(r.From), err)
	}
	return taken, nil
}

// WithoutSecrets cuts a URL down to what may be shown. Its user and its query may be credentials.
func WithoutSecrets(from string) string {
	if address, err := url.Parse(from); err == nil && address.Host != "" {
		return address.Scheme + "://" + address.Host + address.Path
	}
	return from
}

// propose shows what a build would change, and asks the question if there is one.
func (m Mover) propose(ctx context.Context, to version.Info, question string) error {
	what := fmt.Sprintf("from %s to %s", Describe(launcher.Current(m.Layout).Info), Describe(to))
	fmt.Fprintf(m.Out, "Going %s.\n", what)
	if err := Preview(ctx, m.Layout, to.Build, m.Out); err != nil || question == "" {
		return err
	}
	return m.Ask(question + " " + what)
}

// move has the launcher try a build, and reports the outcome.
func (m Mover) move(ctx context.Context, to version.Info, terms launcher.Terms) error {
	l := m.Layout
	if err := launcher.Try(l, to.Build, terms); err != nil {
		return err
	} else if !m.Supervised() {
		m.Log.Info("The node is not running. Its next start tries the build: run `" + m.StartCommand() + "`.")
		return nil
	}
	err := m.Await(ctx, m.Restart, func() bool { return !launcher.Latest(l).Pending() })
	switch note := launcher.Current(l); {
	case err != nil:
		return err
	case note.Build != to.Build:
		return fmt.Errorf("the build %s was given up, because %s. The node is healthy, and runs %s",
			to.Build, cmp.Or(launcher.Latest(l).Rejected, "of what `keelson logs` shows"), Describe(note.Info))
	case note.Held != "":
		fmt.Fprintf(m.Out, "The control plane runs %s, as Kubernetes %s. Once every server does, run `keelson upgrade commit`; `keelson rollback` works until then.\n",
			Describe(to), launcher.Base(l).Kubernetes)
	default:
		fmt.Fprintf(m.Out, "The node is healthy, and runs %s.\n", Describe(to))
	}
	return nil
}

// Commit takes the second step of a minor upgrade: on every server if the cluster is being upgraded, and otherwise on this one.
func (m Mover) Commit(ctx context.Context, admin membership.Admin, noSnapshot bool) error {
	const final = ", after which only a snapshot leads back"
	l := m.Layout
	// It goes on without etcd, since it can be the way out when the held build is damaged.
	contents, _ := admin.Read(ctx)
	if contents != nil && contents.Rollout.Busy() && !noSnapshot {
		if err := m.Ask("moves every node to Kubernetes " + contents.Rollout.Build.Kubernetes + final); err != nil {
			return err
		}
		return m.Steer(ctx, admin, Commit)
	}
	here := Here(l)
	if contents != nil {
		// This server's own report may still be on its way.
		nodes := maps.Clone(contents.Nodes)
		own := nodes[admin.Record.NodeName]
		own.Runs = BuildOf(here.Runs, here.Base)
		nodes[admin.Record.NodeName] = own
		here.Skew = (&store.Contents{Nodes: nodes}).View().Skew
	}
	if err := m.checkIdle(ctx); err != nil {
		return err
	} else if err := here.CheckCommit(); err != nil {
		return err
	} else if err := m.Ask("moves all of this server to Kubernetes " + here.Runs.Kubernetes + final); err != nil {
		return err
	} else if err := BeginCommit(ctx, l, here, launcher.Terms{NoSnapshot: noSnapshot}, m.Log); err != nil {
		return err
	} else if !m.Supervised() {
		m.Log.Info("The node is not running. Its next start does it: run `" + m.StartCommand() + "`.")
		return nil
	}
	if err := m.Await(ctx, m.Restart, func() bool {
		children, _ := supervise.Children(l.ChildrenDir)
		note := launcher.Current(l)
		return note.Committing == "" && strings.HasPrefix(children[component.Etcd].Spec.Path, l.VersionDir(cmp.Or(note.Held, note.Build)))
	}); err != nil {
		return err
	} else if why := launcher.Current(l).CommitFailed; why != "" {
		return fmt.Errorf("the commit was taken back, and the server is healthy as it was before, because %s", why)
	}
	fmt.Fprintf(m.Out, "All of this server runs %s. Commit any other servers, and then upgrade the agents.\n", Describe(here.Runs))
	return nil
}
