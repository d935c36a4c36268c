package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/fluxcd/pkg/ssa"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

const maxDetails, maxDetailSize = 10, 1000

// outcome is the result of applying an object.
type outcome struct {
	applied target
	// version is the version of the object that the engine checked after applying it.
	version, waiting string
}

// work is a unit in one round.
type work struct {
	Unit
	targets []target
	// busy is set while Helm works on the unit.
	busy bool
	// frozen is set while the Secret with the unit's values is missing. It is then neither applied nor pruned.
	frozen bool
	// ordered is set by `keelson stack remove`. uninstalled is set once Helm has removed a chart that is no longer wanted.
	ordered, uninstalled bool
	// refused is set if the API server has refused one of the unit's objects.
	refused bool
	// kept says why a chart that was taken out is not uninstalled.
	kept                      []string
	failed, waited, contested []string
}

func (w *work) fail(subject any, err error) {
	w.failed = append(w.failed, fmt.Sprintf("%v: %.*s", subject, maxDetailSize, err.Error()))
}

// known reports whether the engine can tell which objects the unit should have.
func (w *work) known() bool { return !w.busy && !w.frozen && w.Err == nil }

// claims holds, for each object, the unit that it belongs to.
type claims map[Ref]string

func (c claims) add(unit string, ref Ref) {
	if c[ref] == "" {
		c[ref] = unit
	}
}

// claim gives every object to the first unit that has it.
func claim(works []*work, records map[string]Record) claims {
	c := claims{}
	for _, w := range works {
		for _, t := range w.targets {
			if c.add(w.Name, t.ref); t.err != nil {
				c.add(w.Name, Ref{Group: t.ref.Group, Kind: t.ref.Kind, Name: t.ref.Name})
			}
		}
	}
	for _, w := range works {
		if !w.known() && w.Absence.State == "" {
			for _, ref := range records[w.Name].Objects {
				c.add(w.Name, ref)
			}
		}
	}
	return c
}

// withLeftovers adds the units that have a record and no source. A missing source is no reason to delete their objects.
func withLeftovers(units []Unit, records map[string]Record) (works []*work) {
	for _, unit := range units {
		works = append(works, &work{Unit: unit})
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if !slices.ContainsFunc(units, func(u Unit) bool { return u.Name == name }) {
			why := "this build has no such stack"
			if isUsers(name) {
				why = "its Secret in kube-system was deleted; a server that still has the source stores it again within a minute"
			}
			works = append(works, &work{Unit: Unit{Stack: render.Stack{Name: name}, Absence: source.Absence{State: source.Lost, Why: why}}})
		}
	}
	return works
}

func byName(list []Record) map[string]Record {
	records := map[string]Record{}
	for _, record := range list {
		records[record.Name] = record
	}
	return records
}

func (t *term) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	changed, sourcesChanged := t.watcher.take()
	for ref, appearedAs := range changed {
		// Otherwise the event for each new object's creation would make the engine apply that object a second time.
		if appearedAs != t.outcomes[ref].version {
			delete(t.outcomes, ref)
		}
	}
	if t.units == nil || sourcesChanged {
		t.units = nil
		sources, err := source.List(ctx, t.Cluster.api)
		if err != nil {
			return err
		}
		t.units, t.sources = Units(t.Input, sources), map[string]source.Source{}
		for _, s := range sources {
			t.sources[s.Name] = s
		}
	}
	if t.records != nil {
		return nil
	}
	records, err := t.Cluster.Records(ctx)
	if err != nil {
		return err
	}
	t.records = byName(records)
	if t.notes == nil {
		t.notes = notesOf(records)
	}
	return nil
}

func notesOf(records []Record) map[Ref]Note {
	notes := map[Ref]Note{}
	for _, record := range records {
		for _, note := range record.Notes {
			notes[note.Ref] = note
		}
	}
	return notes
}

// round brings every unit as far as it can go now. settled is false if a unit should be tried again.
func (t *term) round(ctx context.Context) (settled bool, err error) {
	t.due = time.Time{}
	if err := t.read(ctx); err != nil {
		return false, err
	}
	works := withLeftovers(t.units, t.records)
	kinds := map[schema.GroupVersionResource]schema.GroupKind{}
	for _, w := range works {
		_, w.ordered = t.sources[source.Removals+w.Name]
		if w.frozen = t.lacksValues(w); w.frozen {
			w.Objects, w.Err = nil, nil
		} else if w.Release != nil {
			t.runHelm(ctx, w)
		}
		w.targets = t.Cluster.targets(w.Unit, w.Objects)
	}
	// A user's file or chart gets an object before a replaceable stack that is not installed yet.
	byClaim := slices.Clone(works)
	rank := func(w *work) int { return map[bool]int{true: 1}[w.Replaceable && len(t.records[w.Name].Objects) == 0] }
	slices.SortStableFunc(byClaim, func(a, b *work) int { return rank(a) - rank(b) })
	owners := claim(byClaim, t.records)
	for _, w := range works {
		t.apply(ctx, w, owners)
		for _, target := range w.targets {
			if target.err == nil {
				kinds[target.resource] = target.ref.groupKind()
			}
		}
	}
	t.watcher.follow(ctx, kinds)
	maps.DeleteFunc(t.outcomes, func(ref Ref, _ outcome) bool { return owners[ref] == "" })
	maps.DeleteFunc(t.applied, func(ref Ref, _ *unstructured.Unstructured) bool { return owners[ref] == "" })
	maps.DeleteFunc(t.contests, func(ref Ref, _ contest) bool { return owners[ref] == "" })
	maps.DeleteFunc(t.left, func(ref Ref, _ time.Time) bool { return owners[ref] != "" })
	t.findFault(works)
	settled = true
	lookForOrphans := time.Since(t.orphansSeen) >= source.Grace
	if lookForOrphans {
		t.orphansSeen = time.Now()
	}
	for _, w := range works {
		err = errors.Join(err, t.finish(ctx, w, owners, lookForOrphans))
		settled = settled && len(w.failed) == 0
	}
	return settled, errors.Join(err, t.closeOrders(ctx, works))
}

func (t *term) save(ctx context.Context, record Record) error {
	if reflect.DeepEqual(record, t.records[record.Name]) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if err := t.Cluster.saveRecord(ctx, record); err != nil {
		return fmt.Errorf("keep the record of %s: %w", record.Name, err)
	}
	t.records[record.Name] = record
	return nil
}

// recordOf returns a copy of a unit's record, or a new record if the unit has none.
func (t *term) recordOf(unit string) Record {
	record, found := t.records[unit]
	if !found {
		return Record{Version: recordFormat, Name: unit, State: Progressing}
	}
	record.Objects, record.Namespaces, record.Orphans = slices.Clone(record.Objects), slices.Clone(record.Namespaces), slices.Clone(record.Orphans)
	return record
}

// apply goes on after an object fails, because the failed object may need a later one.
func (t *term) apply(ctx context.Context, w *work, owners claims) {
	if w.Err != nil {
		w.fail(w.Name, w.Err)
	}
	if len(w.targets) == 0 {
		return
	}
	record := t.recordOf(w.Name)
	if w.Replaceable && len(record.Objects) == 0 {
		if err := t.Cluster.vacant(ctx, w.Name, w.targets, owners); err != nil {
			w.fail(w.Name, err)
			return
		}
	}
	recorded, isNew := sets.New(record.Objects...), map[Ref]bool{}
	for _, target := range w.targets {
		if target.err == nil && owners[target.ref] == w.Name && !recorded.Has(target.ref) {
			record.Objects = append(record.Objects, target.ref)
			recorded.Insert(target.ref)
			isNew[target.ref] = true
		}
	}
	if err := t.save(ctx, record); err != nil {
		w.fail(w.Name, err)
		return
	}
	done := map[Ref]bool{}
	for _, target := range w.targets {
		var err error
		last, known := t.outcomes[target.ref]
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case owners[target.ref] != w.Name:
			err = fmt.Errorf("it belongs to %s; take it out of one of them, or patch that stack", owners[target.ref])
		case done[target.ref]:
			err = errors.New("it is there twice; keep one of them")
		case !known || !reflect.DeepEqual(last.applied.Unstructured, target.Unstructured):
			last, err = t.applyOne(ctx, w, target, isNew[target.ref])
		}
		if contest := t.contests[target.ref]; contest.isOn(time.Now()) {
			w.contested = append(w.contested, target.ref.String())
			t.wakeAt(contest.until.Add(calmAfter))
		}
		if done[target.ref] = true; err != nil {
			w.fail(target, err)
			w.refused = w.refused || !errors.As(err, new(unwell))
		} else if last.waiting != "" {
			w.waited = append(w.waited, target.ref.String()+": "+last.waiting)
		}
	}
}

// unwell is the failure of an object that the API server has accepted.
type unwell struct{ error }

func (t *term) applyOne(ctx context.Context, w *work, target target, isNew bool) (result outcome, err error) {
	delete(t.outcomes, target.ref)
	ref, before, wanted := target.ref, t.applied[target.ref], target.sendable()
	same := reflect.DeepEqual(before, wanted)
	if !same {
		delete(t.contests, ref)
	} else if until := t.contests[ref].until; time.Now().Before(until) {
		t.wakeAt(until)
		return result, nil
	}
	how := sending{object: wanted.DeepCopy(), note: Note{Ref: ref}}
	// Most new objects do not exist yet, and asking for each would slow a first start down.
	if _, noted := t.notes[ref]; !isNew || noted || before != nil || runsOnce(wanted) {
		if how, err = t.Cluster.prepare(ctx, target, before, t.notes[ref], w.Release != nil); err != nil {
			return result, err
		}
	}
	result.applied = target
	if how.object != nil {
		action, err := t.Cluster.apply(ctx, target, how)
		if err != nil {
			return result, err
		} else if action == ssa.ConfiguredAction {
			t.Log.Info(fmt.Sprintf("stack %s: changed %s", w.Name, ref))
		}
		if same && action != ssa.UnchangedAction {
			t.contests[ref] = t.contests[ref].again(time.Now())
		}
		result.version, result.waiting, err = t.Cluster.look(ctx, target, &how.note)
		t.remember(how.note, wanted)
		if err != nil {
			return result, unwell{err}
		}
	} else if t.remember(how.note, wanted); how.note.Failure != "" {
		return result, unwell{errors.New(how.note.Failure + "; it runs again when its spec changes")}
	}
	t.outcomes[ref] = result
	return result, nil
}

func (t *term) remember(note Note, applied *unstructured.Unstructured) {
	if t.applied[note.Ref], t.notes[note.Ref] = applied, note; note.Ran == "" && len(note.Yielded) == 0 {
		delete(t.notes, note.Ref)
	}
}
