package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// This file is the second half of a round. It prunes the objects that a unit no longer has, and writes the unit's record.

// lacksValues reports whether the Secret with a unit's values or patches has gone missing. The unit would render wrongly without
// it.
func (t *term) lacksValues(w *work) bool {
	values := source.Stacks + w.Name
	if strings.HasPrefix(w.Name, source.Manifests) {
		values = source.Stacks + clusterinfo.Manifests
	}
	_, had := t.records[values]
	return had && t.sources[values].Digest == "" && !w.Disabled
}

// findFault records a source that cannot be read or applied. An object that has left another source may have moved into the faulty
// one.
func (t *term) findFault(works []*work) {
	fault := ""
	for _, name := range slices.Sorted(maps.Keys(t.sources)) {
		if len(t.sources[name].Faults) > 0 {
			fault = name
		}
	}
	for _, w := range works {
		installing := w.busy && len(t.records[w.Name].Objects) == 0
		if isUsers(w.Name) && w.Absence.State == "" && (w.Err != nil || w.refused || w.frozen || installing) {
			fault = w.Name
		}
	}
	// The fault has lasted until this round, however long ago the last one was.
	if fault != "" || t.fault != "" {
		t.faultSeen = time.Now()
	}
	t.fault = fault
}

func (t *term) departureOf(w *work, record Record) departure {
	return departure{
		ofUser: isUsers(w.Name), ofFile: isUsers(w.Name) && !isChart(w.Name), source: w.Absence.State,
		ordered: w.ordered, disabled: w.Disabled, unwatched: w.Unwatched != record.Unwatched, calmFor: time.Since(t.faultSeen),
	}
}

// finish prunes a unit and records its state.
func (t *term) finish(ctx context.Context, w *work, owners claims, lookForOrphans bool) error {
	if isChart(w.Name) && w.Absence.State != "" {
		t.uninstall(ctx, w)
	}
	record := t.recordOf(w.Name)
	// Prune only when every object that may replace the old objects is in place.
	if w.known() && len(w.failed) == 0 {
		t.prune(ctx, w, &record, owners)
		record.Unwatched = w.Unwatched
	}
	t.tendOrphans(ctx, w, &record, owners, lookForOrphans)
	record.Notes = nil
	for _, ref := range record.All() {
		if note, noted := t.notes[ref]; noted {
			record.Notes = append(record.Notes, note)
		}
	}
	if t.isOver(w, record) {
		return t.forget(ctx, w.Name)
	}
	record.Unused, record.Contested = w.Unused, w.contested
	record.State, record.Details = t.describe(w, record)
	if more := len(record.Details) - maxDetails; more > 0 {
		record.Details = append(record.Details[:maxDetails:maxDetails], fmt.Sprintf("and %d more", more))
	}
	return t.save(ctx, record)
}

// uninstall makes Helm remove a chart that is no longer wanted, unless that would delete a PersistentVolumeClaim.
func (t *term) uninstall(ctx context.Context, w *work) {
	record := t.recordOf(w.Name)
	fate := t.departureOf(w, record).fate()
	if j := t.jobs[w.Name]; fate == prune && (j == nil || j.goal != "") {
		owning, err := t.Cluster.OwningClaims(ctx, record.Objects)
		for _, owner := range owning {
			w.kept = append(w.kept, "it is not uninstalled, since "+owner.String()+" would go, and "+owner.Why)
		}
		if w.Err = err; err != nil || len(owning) > 0 {
			fate = stay
		}
	}
	if fate == prune || fate == remove {
		t.runHelm(ctx, w)
	} else if due := t.faultSeen.Add(source.Grace); fate == hold && t.fault == "" && due.After(time.Now()) {
		t.wakeAt(due)
	}
	if w.Err != nil {
		w.fail(w.Name, w.Err)
	}
}

// isOver reports whether nothing is left of a unit that is no longer wanted.
func (t *term) isOver(w *work, record Record) bool {
	empty := len(record.Objects)+len(record.Orphans)+len(w.failed) == 0 && !w.busy
	switch {
	case strings.HasPrefix(w.Name, source.Stacks):
		return w.Absence.State == source.Deleted || w.Absence.State != "" && w.ordered
	case isChart(w.Name) && len(record.Namespaces) > 0:
		return empty && w.uninstalled
	}
	// A missing source with nothing left to keep was renamed, or never applied.
	return empty && (w.Disabled || w.Absence.State != "")
}

// forget deletes the record before the source, since a record without a source is an orphan.
func (t *term) forget(ctx context.Context, unit string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, recorded := t.records[unit]; recorded {
		if err := t.Cluster.deleteRecord(ctx, unit); err != nil {
			return err
		}
	}
	delete(t.records, unit)
	delete(t.jobs, unit)
	if s, stored := t.sources[unit]; stored && s.Presence().State != "" && len(s.Faults) == 0 {
		if err := s.Delete(ctx, t.Cluster.api); !apierrors.IsConflict(err) { // a server has it again
			return err
		}
	}
	return nil
}

func (t *term) describe(w *work, record Record) (State, []string) {
	var orphaned, yielded []string
	if w.Absence.State == source.Lost {
		orphaned = append(orphaned, w.Absence.Why)
	}
	for _, o := range record.Orphans {
		orphaned = append(orphaned, o.String()+": "+o.Why)
	}
	for _, note := range record.Notes {
		for _, path := range slices.Sorted(maps.Keys(note.Yielded)) {
			yielded = append(yielded, fmt.Sprintf("%s: %s is left to %s", note.Ref, strings.TrimPrefix(path, "."), note.Yielded[path].Manager))
		}
	}
	switch orphaned = append(orphaned, w.kept...); {
	case len(w.failed) > 0:
		return Failed, w.failed
	case w.busy:
		return Progressing, []string{"Helm is at work"}
	case w.frozen:
		return Progressing, []string{"it is left as it is, since the Secret with its values or patches is missing"}
	case len(orphaned) > 0:
		return Orphaned, orphaned
	case w.Absence.State != "":
		return Progressing, []string{"its file or entry was deleted; " + t.whyHeld()}
	case len(w.waited) > 0:
		return Progressing, w.waited
	}
	return Ready, yielded
}

func (t *term) whyHeld() string {
	if t.fault != "" {
		return "nothing is deleted while " + t.fault + " has a fault"
	}
	return "its objects go after a minute, unless a manifest or chart has a fault"
}

// prune settles the fate of each recorded object that no unit has any more.
func (t *term) prune(ctx context.Context, w *work, record *Record, owners claims) {
	candidates := slices.Clone(record.Objects)
	if !t.retired[w.Name] {
		for _, target := range t.Cluster.targets(w.Unit, w.Retired) {
			if target.err == nil && !slices.Contains(record.All(), target.ref) {
				candidates = append(candidates, target.ref)
			}
		}
	}
	leaving, gone := t.departureOf(w, *record), map[Ref]bool{}
	claimOwners := sync.OnceValues(func() (map[types.UID]string, error) { return t.Cluster.claimOwners(ctx) })
	for _, ref := range pruneOrder(candidates) {
		if owner := owners[ref]; owner != "" {
			gone[ref] = owner != w.Name && slices.Contains(t.records[owner].Objects, ref)
			continue
		}
		if t.left[ref] = cmp.Or(t.left[ref], time.Now()); leaving.source != "" {
			delete(t.left, ref) // the source has a grace of its own
		}
		leaving.goneFor = time.Since(t.left[ref])
		switch fate := leaving.fate(); {
		case fate == stay, len(w.kept) > 0:
		case fate == hold:
			w.waited = append(w.waited, ref.String()+" has left it; "+t.whyHeld())
			if due := later(t.left[ref], t.faultSeen).Add(source.Grace); t.fault == "" && due.After(time.Now()) {
				t.wakeAt(due)
			}
		default:
			why, err := t.dispose(ctx, w.Name, ref, fate, claimOwners)
			if gone[ref] = err == nil; err != nil {
				w.fail("delete "+ref.String(), err)
			} else if why != "" {
				record.Orphans = append(record.Orphans, Orphan{ref, why})
			}
		}
	}
	t.retired[w.Name] = len(w.failed) == 0
	record.Objects = slices.DeleteFunc(record.Objects, func(ref Ref) bool { return gone[ref] })
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// dispose deletes an object or stops tracking it. If the object must stay as an orphan, dispose returns the reason.
func (t *term) dispose(ctx context.Context, unit string, ref Ref, fate fate, claimOwners func() (map[types.UID]string, error)) (why string, err error) {
	live, keep, err := t.Cluster.doomed(ctx, unit, ref)
	switch {
	case err != nil:
		return "", err
	case live == nil:
	case keep != "":
		t.Log.Info(fmt.Sprintf("stack %s: kept %s, because %s", unit, ref, keep))
	case fate == orphan:
		return "it left its source while no supervisor was watching", nil
	default:
		if fate != remove {
			if owners, err := claimOwners(); err != nil {
				return "", err
			} else if claim := owners[live.GetUID()]; claim != "" {
				return "it owns the claim " + claim, nil
			}
		}
		if err := t.Cluster.delete(ctx, live); err != nil {
			return "", err
		}
		t.Log.Info(fmt.Sprintf("stack %s: deleted %s", unit, ref))
	}
	delete(t.left, ref)
	delete(t.notes, ref)
	return "", nil
}

// tendOrphans deletes a unit's orphans if `keelson stack remove` asks for it. It forgets the orphans that are gone or back in a
// source.
func (t *term) tendOrphans(ctx context.Context, w *work, record *Record, owners claims, look bool) {
	record.Orphans = slices.DeleteFunc(record.Orphans, func(o Orphan) bool {
		switch {
		case owners[o.Ref] != "":
			return true
		case w.ordered:
			_, err := t.dispose(ctx, w.Name, o.Ref, remove, nil)
			if err != nil {
				w.fail("delete "+o.String(), err)
			}
			return err == nil
		case look:
			live, _, err := t.Cluster.doomed(ctx, w.Name, o.Ref)
			return live == nil && err == nil
		}
		return false
	})
	if len(record.Orphans) > 0 {
		t.wakeAt(t.orphansSeen.Add(source.Grace))
	} else {
		record.Orphans = nil
	}
}

// closeOrders deletes each request of `keelson stack remove` that has been carried out.
func (t *term) closeOrders(ctx context.Context, works []*work) (err error) {
	for name, order := range t.sources {
		unit, isOrder := strings.CutPrefix(name, source.Removals)
		record, recorded := t.records[unit]
		if isOrder && (!recorded || len(record.Orphans) == 0 && slices.ContainsFunc(works, func(w *work) bool { return w.Name == unit && w.Absence.State == "" })) {
			err = errors.Join(err, order.Delete(ctx, t.Cluster.api))
		}
	}
	return err
}
