package node

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// How a server learns that its cluster was restored on another server. It asks the servers that it knows, at the addresses
// that it knows, and listens to no caller. cluster.Judge decides.

// refusal is a restore that this server will not follow.
type refusal struct {
	Epoch int64            `json:"epoch"`
	From  clusterinfo.Peer `json:"from"`
}

// heard is another server's answer, and what this one makes of it.
type heard struct {
	asked    clusterinfo.Peer
	standing clusterinfo.Standing
	verdict  clusterinfo.Verdict
}

func loadRefusals(l layout.Layout) []refusal {
	refusals, _ := nodestate.LoadNote[[]refusal](l.Refusals)
	return refusals
}

func (p *pass) ownStanding() clusterinfo.Standing {
	own := clusterinfo.Standing{
		Server: clusterinfo.Peer{Name: p.record.NodeName, Address: p.record.Address}, Epoch: p.record.Epoch,
		Lineage: nodestate.LoadView(p.Layout).Lineage, Ready: p.reached(membershipStep), Now: time.Now(),
	}
	for _, refused := range loadRefusals(p.Layout) {
		own.Refused = append(own.Refused, refused.Epoch)
	}
	return own
}

// askPeers returns the answers of the other servers that give one.
func (p *pass) askPeers(ctx context.Context) []heard {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	view := nodestate.LoadView(p.Layout)
	peers := view.Others(p.record.NodeName)
	for _, rival := range view.Rivals(time.Now()) {
		if _, known := view.Find(rival.Name); !known && rival.Name != p.record.NodeName {
			peers = append(peers, rival)
		}
	}
	// Only a restore makes it worth reading the log, and what the member has committed but the view may lack.
	ownData := sync.OnceValues(func() (clusterinfo.Restore, time.Time) {
		pending := view.Pending
		ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
		defer cancel()
		if contents, err := store.New(p.clients.roster.Etcd.Local()).Read(ctx); err == nil && contents.Epoch == p.record.Epoch {
			pending = contents.Lineage.Pending
		}
		lastWrite, err := etcdlog.LastWrite(p.Layout.EtcdDataDir)
		if err != nil {
			lastWrite = time.Now()
		}
		return pending, lastWrite
	})
	answers := make([]heard, len(peers))
	var asking sync.WaitGroup
	for i, peer := range peers {
		asking.Go(func() {
			theirs, err := p.clients.nodeAPI.Standing(ctx, peer.Address, p.input.Secrets)
			if err != nil {
				return // one that is away shows in etcd's status
			}
			own, lastWrite := p.ownStanding(), time.Now()
			if theirs.Epoch > own.Epoch && theirs.Branch == own.Branch && !slices.Contains(own.Refused, theirs.Epoch) {
				own.Pending, lastWrite = ownData()
			}
			answers[i] = heard{peer, theirs, clusterinfo.Judge(own, lastWrite, peer, theirs)}
		})
	}
	asking.Wait()
	// A server that was off has committed nothing. It stays with its cluster if that has gone on without it.
	for i, h := range answers {
		if h.verdict == clusterinfo.Follow && slices.ContainsFunc(answers, func(own heard) bool { return own.verdict == clusterinfo.Together && own.standing.Refuses(h.standing) }) {
			answers[i].verdict = clusterinfo.Refuse
		}
	}
	return slices.DeleteFunc(answers, func(h heard) bool { return h.verdict == "" })
}

// toFollow picks the server with the highest restore that is to be followed, and among those one that is ready.
func toFollow(answers []heard) (best heard, found bool) {
	for _, h := range answers {
		if h.verdict == clusterinfo.Follow && (!found || h.standing.Epoch > best.standing.Epoch || h.standing.Epoch == best.standing.Epoch && h.standing.Ready) {
			best, found = h, true
		}
	}
	return best, found
}

// holdForRestore keeps a server that was off from starting etcd while it has a restore to follow. Two such servers would
// otherwise form a quorum, commit, and then have to refuse.
func (p *pass) holdForRestore(ctx context.Context, progress *supervise.Progress) error {
	if !p.record.Created || p.children.State(component.Etcd).PID != 0 {
		return nil
	}
	return progress.Await(ctx, "the other servers to say whether the cluster was restored", func(ctx context.Context) error {
		if restored, found := toFollow(p.askPeers(ctx)); found {
			retry.Pause(ctx, askAgainAfter)
			return errors.New("it was, on " + restored.standing.Latest().Server + "; this server is about to join it")
		}
		return nil
	})
}

// followEpoch gives up the server's data for a restore that it is to follow, and otherwise keeps the two sides apart.
func (s *supervisor) followEpoch(ctx context.Context, p *pass) error {
	if backup.Ordered(p.Layout) {
		return nil
	}
	answers := p.askPeers(ctx)
	if restored, found := toFollow(answers); found {
		return s.joinRestored(ctx, p, restored)
	}
	refusals, err := p.noteRefusals(answers)
	s.note(health.Problem{Code: "restore-refused"}, "", p.explainRefusal(refusals, answers))
	return errors.Join(err, p.keepApart(ctx, answers))
}

func (s *supervisor) joinRestored(ctx context.Context, p *pass, restored heard) error {
	if !restored.standing.Ready {
		return nil
	}
	through, err := p.clients.roster.Etcd.At(restored.asked.Address)
	if err != nil {
		return err
	}
	defer through.Close()
	err = bounded(func(ctx context.Context) error {
		return Backups(p.Layout, p.stored(), s.Build.Info, p.logf).OrderRejoin(ctx, p.input.Secrets, through, restored.standing.Epoch)
	})(ctx)
	if refusal := new(store.Refusal); errors.As(err, &refusal) && refusal.Code == store.CodeRemoved {
		signal(s.removed)
	} else if err == nil {
		p.logf("the cluster was restored on %s; this server sets its data aside, and joins it", restored.standing.Latest().Server)
		signal(s.restarting)
	}
	return err
}

// noteRefusals makes each refusal last. One is forgotten when the server that it was about is back in this epoch.
func (p *pass) noteRefusals(answers []heard) ([]refusal, error) {
	before := loadRefusals(p.Layout)
	refusals := slices.DeleteFunc(slices.Clone(before), func(r refusal) bool {
		return r.Epoch <= p.record.Epoch || slices.ContainsFunc(answers, func(h heard) bool { return h.asked.Name == r.From.Name && h.verdict == clusterinfo.Together })
	})
	for _, h := range answers {
		if h.verdict == clusterinfo.Refuse && !slices.ContainsFunc(refusals, func(r refusal) bool { return r.Epoch == h.standing.Epoch }) {
			refusals = append(refusals, refusal{h.standing.Epoch, clusterinfo.Peer{Name: h.asked.Name, Address: h.asked.Address}})
		}
	}
	if reflect.DeepEqual(refusals, before) {
		return refusals, nil
	}
	return refusals, nodestate.SaveNote(p.Layout.Refusals, refusals)
}

// explainRefusal names the two ways to make one cluster again, on either side of a refusal.
func (p *pass) explainRefusal(refusals []refusal, answers []heard) error {
	explain := func(other clusterinfo.Peer, message string) error {
		return health.Problems{{Severity: health.Warning, Message: message, Fix: fmt.Sprintf(
			"to keep this server's data, run `keelson repair etcd --from %s` on %s; to set it aside and take the data of %[2]s, run `keelson repair etcd --from %s` here",
			p.record.Address, other.Name, other.Address)}}
	}
	view := nodestate.LoadView(p.Layout)
	for _, r := range slices.Backward(refusals) {
		if _, known := view.Find(r.From.Name); known {
			return explain(r.From, r.From.Name+" runs a restored cluster. This server does not follow, since its quorum has not recorded that restore and it has committed data since")
		}
	}
	for _, h := range answers {
		if slices.Contains(h.standing.Refused, p.record.Epoch) {
			return explain(h.asked, h.asked.Name+" does not follow this cluster's restore, since it has committed data after that was ordered")
		}
	}
	return nil
}

// keepApart takes servers that have other data off the list that nodes go by, and puts this one back on it.
func (p *pass) keepApart(ctx context.Context, answers []heard) error {
	view, away := nodestate.LoadView(p.Layout), map[string]bool{}
	listed := func(name string) bool {
		return slices.ContainsFunc(view.Servers, func(server clusterinfo.Peer) bool { return server.Name == name })
	}
	for _, h := range answers {
		if h.standing.Epoch != p.record.Epoch && (h.verdict == clusterinfo.Refuse || h.verdict == clusterinfo.Apart) && listed(h.asked.Name) {
			away[h.asked.Name] = true
		}
	}
	if !listed(p.record.NodeName) {
		away[p.record.NodeName] = false
	}
	if len(away) == 0 || !p.isDone(membershipStep) || p.contents(ctx) == nil {
		return nil
	}
	return bounded(func(ctx context.Context) error {
		_, err := p.clients.roster.Registry.Update(ctx, func(c *store.Contents) error {
			for name, is := range away {
				c.SetAway(name, is)
			}
			return nil
		})
		return err
	})(ctx)
}

const codeCloned = "cloned-server"

// checkNotCloned keeps a copy of a server's disk from taking the place of that server, which still runs at its old address.
func (s *Survey) checkNotCloned(ctx context.Context) error {
	known, found := s.view.Find(s.record.NodeName)
	if !s.isServer() || !s.record.Created || !found || len(s.Problems.Only(health.Error)) > 0 {
		return nil
	} else if _, here := s.facts.Network.Lookup(known.Address); here {
		return nil
	}
	secrets, err := s.secrets()
	if err != nil {
		return err
	}
	client, err := s.nodeAPI(secrets.CA())
	if err != nil {
		return err
	}
	defer client.Close()
	if theirs, err := client.Standing(ctx, known.Address, secrets); err != nil || theirs.Server.Name != known.Name || theirs.Branch != s.view.Branch {
		return nil
	}
	return health.Problems{{
		Code: codeCloned, Severity: health.Error, Message: fmt.Sprintf("this host has a copy of the disk of %s, which still runs at %s", known.Name, known.Address),
		Fix: "delete the copy with `keelson reset`; or make it a cluster of its own with `keelson repair quorum`",
	}}
}
