package clusterinfo

import (
	"slices"
	"time"
)

// Each restore gives a cluster a new epoch. This file holds the rules by which a server follows a restore, or refuses to.

const (
	randomBits = 20
	maxHistory = 32

	// Two restores count as simultaneous if they were requested within atOnce of each other. The restore with the lower epoch
	// gives way, unless it has accepted writes for longer than stillNew.
	atOnce   = 5 * time.Minute
	stillNew = 10 * time.Minute
)

// NextEpoch returns an epoch above all known epochs. An epoch is a time in seconds followed by a random id, so exactly one of
// several independent restores has the highest.
func NextEpoch(now time.Time, random uint32, known ...int64) int64 {
	return max(slices.Max(known)>>randomBits+1, now.Unix())<<randomBits | int64(random%(1<<randomBits))
}

// TimeOf is when an epoch was chosen.
func TimeOf(epoch int64) time.Time { return time.Unix(epoch>>randomBits, 0).UTC() }

// Restore is one restore of a snapshot, or one repair of the quorum.
type Restore struct {
	Epoch int64 `json:"epoch"`
	// Parent is the epoch that the server was in when the restore was ordered.
	Parent  int64     `json:"parent,omitempty"`
	Server  string    `json:"server,omitempty"`
	Ordered time.Time `json:"ordered"`
	// Started is when the restored cluster took its first write.
	Started time.Time `json:"started,omitzero"`
	// Peers lists the other servers at the time when the restore was requested. The snapshot may be too old to know them.
	Peers []Peer `json:"peers,omitempty"`
}

// Lineage is where a cluster's data comes from.
type Lineage struct {
	// Branch is the epoch in which the cluster was restored on a host that was no member, or 0. Clusters of different
	// branches share their keys, and nothing else.
	Branch int64 `json:"branch,omitempty"`
	// Unconfirmed is set after such a restore, until a person confirms that the former cluster is gone.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// History has the latest restores, the oldest first.
	History []Restore `json:"history,omitempty"`
	// Pending is a restore that a member has ordered, as the quorum has recorded it.
	Pending Restore `json:"pending,omitzero"`
}

// Latest is the restore that began the present epoch, if there was one.
func (l Lineage) Latest() Restore {
	if len(l.History) == 0 {
		return Restore{}
	}
	return l.History[len(l.History)-1]
}

// After is the lineage once a member has carried out a restore.
func (l Lineage) After(restore Restore) Lineage {
	history := slices.Clone(l.History[max(0, len(l.History)+1-maxHistory):])
	for i := range history {
		history[i].Peers = nil
	}
	return Lineage{Branch: l.Branch, Unconfirmed: l.Unconfirmed, History: append(history, restore)}
}

// NewBranch is the lineage of a cluster that is restored on a host that is no member.
func NewBranch(epoch int64, ordered time.Time) Lineage {
	return Lineage{Branch: epoch, Unconfirmed: true, History: []Restore{{Epoch: epoch, Ordered: ordered}}}
}

// Rivals lists the servers that may have been restored at the same time as the cluster.
func (l Lineage) Rivals(now time.Time) []Peer {
	if latest := l.Latest(); latest.Started.IsZero() || now.Sub(latest.Started) <= stillNew {
		return latest.Peers
	}
	return nil
}

// Standing is what a server says of its data.
type Standing struct {
	Server Peer  `json:"server"`
	Epoch  int64 `json:"epoch"`
	Lineage
	// Refused lists the epochs that it will not follow.
	Refused []int64 `json:"refused,omitempty"`
	// Ready is set once other servers can join it.
	Ready bool `json:"ready,omitempty"`
	// Now is its clock. Only ages are compared with it, so clocks need not agree.
	Now time.Time `json:"now"`
}

// Verdict is what a server does about another's standing.
type Verdict string

// The verdicts.
const (
	// Together: both are in the same epoch.
	Together Verdict = "together"
	// Apart: the other has nothing to follow. It is behind, or of another cluster.
	Apart Verdict = "apart"
	// Undecided: the other's restore has been overtaken by one that is still to come.
	Undecided Verdict = "undecided"
	Follow    Verdict = "follow"
	Refuse    Verdict = "refuse"
)

// Refuses reports whether this server has refused one of the restores in the other server's history.
func (s Standing) Refuses(theirs Standing) bool {
	return slices.ContainsFunc(theirs.History, func(r Restore) bool { return slices.Contains(s.Refused, r.Epoch) && r.Epoch > s.Epoch })
}

// Judge decides whether a server gives up its data for another's. asked is the member whose address the server has called:
// a copy of a member's disk at another address is never asked. lastWrite is when the server's etcd last took an entry.
func Judge(own Standing, lastWrite time.Time, asked Peer, theirs Standing) Verdict {
	switch {
	case theirs.Branch != own.Branch, theirs.Server.Name != asked.Name, theirs.Server.Address != asked.Address, theirs.Epoch < own.Epoch:
		return Apart
	case theirs.Epoch == own.Epoch:
		return Together
	case own.Refuses(theirs):
		return Refuse
	}
	// Find the restore by which the other server left this server's epoch. Later restores cannot make up for that one.
	if i := slices.IndexFunc(theirs.History, func(r Restore) bool { return r.Parent == own.Epoch }); i >= 0 {
		switch left := theirs.History[i]; {
		case left.Epoch == own.Pending.Epoch, own.Now.Sub(lastWrite) > theirs.Now.Sub(left.Ordered):
			return Follow
		case theirs.Epoch < own.Pending.Epoch:
			return Undecided
		}
		return Refuse
	}
	ours, other := own.Latest(), theirs.Latest()
	if ours.Epoch == own.Epoch && ours.Parent == other.Parent && ours.Ordered.Sub(other.Ordered).Abs() <= atOnce &&
		(ours.Started.IsZero() || lastWrite.Sub(ours.Started) <= stillNew) {
		return Follow
	}
	return Refuse
}

// Abandons reports whether a node that comes to this view from an epoch leaves a dead end. The revisions that it has seen
// there may be above the cluster's, and a watch from such a revision stays silent for ever.
func (v View) Abandons(epoch int64) bool {
	if v.Epoch <= epoch || len(v.History) == 0 {
		return v.Epoch < epoch
	}
	// A restore on a blank host has no server, and its revisions are above all earlier ones.
	return !slices.ContainsFunc(v.History, func(r Restore) bool { return r.Parent == epoch || r.Server == "" && r.Epoch > epoch })
}
