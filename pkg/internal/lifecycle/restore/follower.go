package restore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	askTimeout   = 5 * time.Second
	writeTimeout = 30 * time.Second
)

// Follower is how a server learns that its cluster was restored on another server. It asks the servers that it knows, at the
// addresses that it knows, and listens to no caller. clusterinfo.Judge decides.
type Follower struct {
	Layout layout.Layout
	Own    clusterinfo.Peer
	Epoch  int64
	// Ready is set once the server has its place in the cluster.
	Ready bool
	// Ask asks another server where it stands.
	Ask func(context.Context, netip.Addr) (clusterinfo.Standing, error)
	// ReadOwnData reads the store in this server's own etcd, without a quorum. LastWrite is when that etcd last wrote.
	ReadOwnData func(context.Context) (*store.Contents, error)
	LastWrite   func() (time.Time, error)
	// Store is nil while the server may not change it.
	Store *store.Store
	// Rejoin has the server's next start set its data aside, and join the restored cluster through another server.
	Rejoin func(ctx context.Context, through netip.Addr, epoch int64) error
	Board  *health.Board
	Log    *slog.Logger
}

// refusal is a restore that this server will not follow.
type refusal struct {
	Epoch int64            `json:"epoch"`
	From  clusterinfo.Peer `json:"from"`
}

// answer is what another server has said, and what this one makes of it.
type answer struct {
	asked    clusterinfo.Peer
	standing clusterinfo.Standing
	verdict  clusterinfo.Verdict
}

func (f Follower) refusals() []refusal {
	refusals, _ := nodestate.LoadNote[[]refusal](f.Layout.Refusals)
	return refusals
}

// Standing is this server's answer to the others.
func (f Follower) Standing() clusterinfo.Standing {
	own := clusterinfo.Standing{Server: f.Own, Epoch: f.Epoch, Lineage: nodestate.LoadView(f.Layout).Lineage, Ready: f.Ready, Now: time.Now()}
	for _, refused := range f.refusals() {
		own.Refused = append(own.Refused, refused.Epoch)
	}
	return own
}

// askPeers returns the answers of the other servers that give one.
func (f Follower) askPeers(ctx context.Context) []answer {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	view := nodestate.LoadView(f.Layout)
	peers := view.Others(f.Own.Name)
	for _, rival := range view.Rivals(time.Now()) {
		if _, known := view.Find(rival.Name); !known && rival.Name != f.Own.Name {
			peers = append(peers, rival)
		}
	}
	// These are read only if there has been a restore. etcd may have committed a pending one that the view still lacks.
	ownData := sync.OnceValues(func() (clusterinfo.Restore, time.Time) {
		pending := view.Pending
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		if contents, err := f.ReadOwnData(ctx); err == nil && contents.Epoch == f.Epoch {
			pending = contents.Lineage.Pending
		}
		lastWrite, err := f.LastWrite()
		if err != nil {
			lastWrite = time.Now()
		}
		return pending, lastWrite
	})
	answers := make([]answer, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		asking.Go(func() {
			theirs, err := f.Ask(ctx, peer.Address)
			if err != nil {
				return // etcd's status shows a server that is down
			}
			own, lastWrite := f.Standing(), time.Now()
			if theirs.Epoch > own.Epoch && theirs.Branch == own.Branch && !slices.Contains(own.Refused, theirs.Epoch) {
				own.Pending, lastWrite = ownData()
			}
			answers[i] = answer{peer, theirs, clusterinfo.Judge(own, lastWrite, peer, theirs)}
		})
	}
	asking.Wait()
	// A server that was off has committed nothing. It stays with its cluster if that has gone on without it.
	for i, a := range answers {
		if a.verdict == clusterinfo.Follow && slices.ContainsFunc(answers, func(own answer) bool { return own.verdict == clusterinfo.Together && own.standing.Refuses(a.standing) }) {
			answers[i].verdict = clusterinfo.Refuse
		}
	}
	return slices.DeleteFunc(answers, func(a answer) bool { return a.verdict == "" })
}

// toFollow picks the server with the highest restore that is to be followed, and among those one that is ready.
func toFollow(answers []answer) (best answer, found bool) {
	for _, a := range answers {
		if a.verdict == clusterinfo.Follow && (!found || a.standing.Epoch > best.standing.Epoch || a.standing.Epoch == best.standing.Epoch && a.standing.Ready) {
			best, found = a, true
		}
	}
	return best, found
}

// MayStartEtcd fails while a server that was off has a restore to follow. Two such servers would otherwise form a quorum,
// commit, and then have to refuse the restore.
func (f Follower) MayStartEtcd(ctx context.Context) error {
	if restored, found := toFollow(f.askPeers(ctx)); found {
		retry.Pause(ctx, 500*time.Millisecond) // to stay within the node API's limits
		return errors.New("it was, on " + restored.standing.Latest().Server + "; this server is about to join it")
	}
	return nil
}

// Sync gives up the server's data for a restore that it is to follow, and then returns true: the supervisor must start again.
// Otherwise it keeps the two sides of a refused restore apart.
func (f Follower) Sync(ctx context.Context) (restart bool, err error) {
	if backup.IsPending(f.Layout) {
		return false, nil
	}
	answers := f.askPeers(ctx)
	if restored, found := toFollow(answers); found {
		if !restored.standing.Ready {
			return false, nil
		}
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		if err := f.Rejoin(ctx, restored.asked.Address, restored.standing.Epoch); err != nil {
			return false, err
		}
		f.Log.Info("the cluster was restored on " + restored.standing.Latest().Server + "; this server sets its data aside, and joins it")
		return true, nil
	}
	refusals, err := f.noteRefusals(answers)
	f.Board.Note(health.Problem{Code: health.CodeRestoreRefused}, "", f.explainRefusal(refusals, answers))
	return false, errors.Join(err, f.keepApart(ctx, answers))
}

// noteRefusals stores each refusal, so that it lasts. A refusal is forgotten when the server that it was about is back in this epoch.
func (f Follower) noteRefusals(answers []answer) ([]refusal, error) {
	before := f.refusals()
	refusals := slices.DeleteFunc(slices.Clone(before), func(r refusal) bool {
		return r.Epoch <= f.Epoch || slices.ContainsFunc(answers, func(a answer) bool { return a.asked.Name == r.From.Name && a.verdict == clusterinfo.Together })
	})
	for _, a := range answers {
		if a.verdict == clusterinfo.Refuse && !slices.ContainsFunc(refusals, func(r refusal) bool { return r.Epoch == a.standing.Epoch }) {
			refusals = append(refusals, refusal{a.standing.Epoch, clusterinfo.Peer{Name: a.asked.Name, Address: a.asked.Address}})
		}
	}
	if reflect.DeepEqual(refusals, before) {
		return refusals, nil
	}
	return refusals, nodestate.SaveNote(f.Layout.Refusals, refusals)
}

// explainRefusal names the two ways to make one cluster again, on either side of a refusal.
func (f Follower) explainRefusal(refusals []refusal, answers []answer) error {
	explain := func(other clusterinfo.Peer, message string) error {
		return health.Problems{{Severity: health.Warning, Message: message, Fix: fmt.Sprintf(
			"to keep this server's data, run `keelson repair etcd --from %s` on %s; to set it aside and take the data of %[2]s, run `keelson repair etcd --from %s` here",
			f.Own.Address, other.Name, other.Address)}}
	}
	view := nodestate.LoadView(f.Layout)
	for _, r := range slices.Backward(refusals) {
		if _, known := view.Find(r.From.Name); known {
			return explain(r.From, r.From.Name+" runs a restored cluster. This server does not follow, since its quorum has not recorded that restore and it has committed data since")
		}
	}
	for _, a := range answers {
		if slices.Contains(a.standing.Refused, f.Epoch) {
			return explain(a.asked, a.asked.Name+" does not follow this cluster's restore, since it has committed data after the restore was requested")
		}
	}
	return nil
}

// keepApart takes servers that have other data off the list that nodes go by, and puts this server back on it.
func (f Follower) keepApart(ctx context.Context, answers []answer) error {
	view, away := nodestate.LoadView(f.Layout), map[string]bool{}
	listed := func(name string) bool {
		return slices.ContainsFunc(view.Servers, func(server clusterinfo.Peer) bool { return server.Name == name })
	}
	for _, a := range answers {
		if a.standing.Epoch != f.Epoch && (a.verdict == clusterinfo.Refuse || a.verdict == clusterinfo.Apart) && listed(a.asked.Name) {
			away[a.asked.Name] = true
		}
	}
	if !listed(f.Own.Name) {
		away[f.Own.Name] = false
	}
	if len(away) == 0 || f.Store == nil {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := f.Store.Read(reading); err != nil {
		return nil // etcd's status shows a lost quorum
	}
	ctx, cancel = context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := f.Store.Update(ctx, func(c *store.Contents) error {
		for name, is := range away {
			c.SetAway(name, is)
		}
		return nil
	})
	return err
}
