package stack

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/ssa"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/stack/source"
)

const maxDetails, maxDetailSize = 10, 1000

// outcome is that of an object that was applied.
type outcome struct {
	applied target
	// version is the one that was looked at afterwards.
	version, waiting string
}

// work is a unit in one round.
type work struct {
	Unit
	targets []target
	// busy is set while Helm has the unit.
	busy           bool
	failed, waited []string
}

func (w *work) fail(subject any, err error) {
	w.failed = append(w.failed, fmt.Sprintf("%v: %.*s", subject, maxDetailSize, err.Error()))
}

// known is false while nobody can tell which objects the unit is to have.
func (w *work) known() bool { return !w.busy && w.Err == nil }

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
		if !w.known() {
			for _, ref := range records[w.Name].Objects {
				c.add(w.Name, ref)
			}
		}
	}
	return c
}

// withLeftovers adds the units that have a record and are gone.
func withLeftovers(units []Unit, records map[string]Record) (works []*work) {
	for _, unit := range units {
		works = append(works, &work{Unit: unit})
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if !slices.ContainsFunc(units, func(u Unit) bool { return u.Name == name }) {
			works = append(works, &work{Unit: Unit{Stack: render.Stack{Name: name, Disabled: true}}})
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
		// Otherwise each new object would be gone through twice, for the news of its own creation.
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
		t.units = Units(t.Input, sources)
	}
	if t.records != nil {
		return nil
	}
	records, err := t.Cluster.Records(ctx)
	if err == nil {
		t.records = byName(records)
	}
	return err
}

// round brings every unit as far as it can go now. Settled is false if one should be tried again.
func (t *term) round(ctx context.Context) (settled bool, err error) {
	if err := t.read(ctx); err != nil {
		return false, err
	}
	works := withLeftovers(t.units, t.records)
	kinds := map[schema.GroupVersionResource]schema.GroupKind{}
	for _, w := range works {
		if strings.HasPrefix(w.Name, source.Charts) {
			t.runHelm(ctx, w)
		}
		w.targets = t.Cluster.targets(w.Unit, w.Objects)
	}
	// A user's own, which is in a file or a chart, has the earlier claim.
	byClaim := slices.Clone(works)
	yielding := func(w *work) int { return map[bool]int{true: 1}[w.Yields && len(t.records[w.Name].Objects) == 0] }
	slices.SortStableFunc(byClaim, func(a, b *work) int { return yielding(a) - yielding(b) })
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
	settled = true
	for _, w := range works {
		err = errors.Join(err, t.finish(ctx, w, owners))
		settled = settled && len(w.failed) == 0
	}
	return settled, err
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

// recordOf returns a copy, which is a new one if need be.
func (t *term) recordOf(unit string) Record {
	record, found := t.records[unit]
	if !found {
		return Record{Version: recordFormat, Name: unit, State: Progressing}
	}
	record.Objects, record.Namespaces = slices.Clone(record.Objects), slices.Clone(record.Namespaces)
	return record
}

// apply goes on after an object that fails, since a later one may be what that needs.
func (t *term) apply(ctx context.Context, w *work, owners claims) {
	if w.Err != nil {
		w.fail(w.Name, w.Err)
	}
	if len(w.targets) == 0 {
		return
	}
	record := t.recordOf(w.Name)
	if w.Yields && len(record.Objects) == 0 {
		if err := t.Cluster.vacant(ctx, w.Name, w.targets, owners); err != nil {
			w.fail(w.Name, err)
			return
		}
	}
	recorded := sets.New(record.Objects...)
	for _, target := range w.targets {
		if target.err == nil && owners[target.ref] == w.Name && !recorded.Has(target.ref) {
			record.Objects = append(record.Objects, target.ref)
			recorded.Insert(target.ref)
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
			last, err = t.applyOne(ctx, w.Name, target)
		}
		if done[target.ref] = true; err != nil {
			w.fail(target, err)
		} else if last.waiting != "" {
			w.waited = append(w.waited, target.ref.String()+": "+last.waiting)
		}
	}
}

func (t *term) applyOne(ctx context.Context, unit string, target target) (result outcome, err error) {
	delete(t.outcomes, target.ref)
	action, err := t.Cluster.apply(ctx, target)
	if err != nil {
		return result, err
	} else if action == ssa.ConfiguredAction {
		t.Logf("stack %s: changed %s", unit, target.ref)
	}
	result.applied = target
	if result.version, result.waiting, err = t.Cluster.look(ctx, target); err == nil {
		t.outcomes[target.ref] = result
	}
	return result, err
}

// finish prunes, unless something that may take the old objects' place is missing, and records how the unit is.
func (t *term) finish(ctx context.Context, w *work, owners claims) error {
	record := t.recordOf(w.Name)
	if w.known() && len(w.failed) == 0 {
		record.Objects = t.prune(ctx, w, record.Objects, owners)
	}
	switch record.Unused = w.Unused; {
	case len(w.failed) > 0:
		record.State, record.Details = Failed, w.failed
	case w.busy:
		record.State, record.Details = Progressing, []string{"Helm is at work"}
	case len(w.waited) > 0:
		record.State, record.Details = Progressing, w.waited
	case w.Disabled:
		if _, recorded := t.records[w.Name]; !recorded {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err := t.Cluster.deleteRecord(ctx, w.Name)
		if err == nil {
			delete(t.records, w.Name)
			delete(t.jobs, w.Name)
		}
		return err
	default:
		record.State, record.Details = Ready, nil
	}
	if more := len(record.Details) - maxDetails; more > 0 {
		record.Details = append(record.Details[:maxDetails:maxDetails], fmt.Sprintf("and %d more", more))
	}
	return t.save(ctx, record)
}

// prune returns what is to stay in the record.
func (t *term) prune(ctx context.Context, w *work, recorded []Ref, owners claims) []Ref {
	candidates := slices.Clone(recorded)
	if !t.retired[w.Name] {
		for _, target := range t.Cluster.targets(w.Unit, w.Retired) {
			if target.err == nil && !slices.Contains(candidates, target.ref) {
				candidates = append(candidates, target.ref)
			}
		}
	}
	gone := map[Ref]bool{}
	for _, ref := range pruneOrder(candidates) {
		if owner := owners[ref]; owner != "" {
			gone[ref] = owner != w.Name && slices.Contains(t.records[owner].Objects, ref)
			continue
		}
		did, err := t.Cluster.prune(ctx, w.Name, ref)
		if gone[ref] = err == nil; err != nil {
			w.fail("delete "+ref.String(), err)
		} else if did != "" {
			t.Logf("stack %s: %s", w.Name, did)
		}
	}
	t.retired[w.Name] = len(w.failed) == 0
	return slices.DeleteFunc(recorded, func(ref Ref) bool { return gone[ref] })
}
