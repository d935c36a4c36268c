package engine

import (
	"time"

	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// fate is what becomes of a recorded object that its unit no longer has.
type fate string

const (
	// stay: its whole unit is orphaned, and may come back.
	stay fate = "stay"
	// hold: it is deleted later, if nothing changes.
	hold fate = "hold"
	// orphan: it is kept, and listed.
	orphan fate = "orphan"
	// prune: it is deleted, unless it holds data or owns a claim.
	prune fate = "prune"
	// remove: it is deleted unless it holds data, even if it owns a claim.
	remove fate = "remove"
)

// departure holds all the facts that decide a fate.
type departure struct {
	// ofFile is set for an object of a manifest, which only the engine deletes. ofUser is set for an object of a manifest or a
	// chart.
	ofFile, ofUser bool
	// source says how the unit's source has gone, if it has.
	source source.State
	// ordered is set by `keelson stack remove`, and disabled by the key disable.
	ordered, disabled bool
	// unwatched is set if the source changed while no supervisor was watching it.
	unwatched bool
	// goneFor is how long the object has been missing from its source, and calmFor how long no source has had a fault.
	goneFor, calmFor time.Duration
}

func (d departure) fate() fate {
	switch {
	case d.ordered && (d.source != "" || d.unwatched):
		return remove
	case d.source == source.Lost:
		return stay
	case d.source == source.Leaving:
		return hold
	case !d.ofUser, d.disabled, d.source == "" && !d.ofFile:
		return prune // a key has said so, or Helm has deleted it already
	case d.source == "" && d.unwatched:
		return orphan
	case d.calmFor < source.Grace, d.source == "" && d.goneFor < source.Grace:
		return hold
	}
	return prune
}

const (
	// An object is contested once the engine has put it back this often, with less than calmAfter between the times.
	contestedAfter = 5
	calmAfter      = time.Minute
	firstTruce     = 10 * time.Second
	longestTruce   = 10 * time.Minute
)

// contest counts how often the engine has put an object back.
type contest struct {
	count int
	// until is when the engine may put the object back again.
	until time.Time
}

func (c contest) over(now time.Time) bool { return now.Sub(c.until) >= calmAfter }

func (c contest) isOn(now time.Time) bool { return c.count >= contestedAfter && !c.over(now) }

// again counts one more time.
func (c contest) again(now time.Time) contest {
	if c.over(now) {
		c.count = 0
	}
	if c.count, c.until = c.count+1, now; c.count >= contestedAfter {
		c.until = now.Add(min(firstTruce<<min(c.count-contestedAfter, 8), longestTruce))
	}
	return c
}
