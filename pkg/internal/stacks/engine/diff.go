package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/fluxcd/pkg/ssa"
	"github.com/pmezard/go-difflib/difflib"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// Difference is one thing that the engine would do. Its JSON is the output of `keelson stack diff`.
type Difference struct {
	Stack string `json:"stack"`
	// Action is create, change, delete, keep or fail.
	Action string `json:"action"`
	Object Ref    `json:"object,omitzero"`
	// Detail is a unified diff without the values of Secrets, or a reason.
	Detail string `json:"detail,omitempty"`
}

// Diff compares the chosen units with the cluster, using the API server's dry runs. It changes nothing.
func (c *Cluster) Diff(ctx context.Context, units []Unit, chosen func(unit string) bool) ([]Difference, error) {
	list, err := c.Records(ctx)
	if err != nil {
		return nil, err
	}
	records := byName(list)
	works := withLeftovers(units, records)
	for _, w := range works {
		if w.busy = w.Release != nil && !chosen(w.Name); w.Release != nil && !w.busy {
			rendered, err := c.helm.Preview(ctx, *w.Release)
			w.Objects, w.Err = rendered.Objects, err
		}
		w.targets = c.targets(w.Unit, w.Objects)
	}
	owners := claim(works, records)
	differences := []Difference{}
	notes := notesOf(list)
	for _, w := range works {
		if chosen(w.Name) && w.Absence.State != source.Lost {
			differences = append(differences, c.diffUnit(ctx, w, records[w.Name], owners, notes)...)
		}
	}
	return differences, ctx.Err()
}

func (c *Cluster) diffUnit(ctx context.Context, w *work, record Record, owners claims, notes map[Ref]Note) (differences []Difference) {
	add := func(action string, ref Ref, detail string, err error) {
		if err != nil {
			action, detail = "fail", err.Error()
		}
		if action != "" {
			differences = append(differences, Difference{w.Name, action, ref, detail})
		}
	}
	add("", Ref{}, "", w.Err)
	// A dry run cannot know of a kind or a namespace that the same unit brings.
	brings := map[string]bool{}
	for _, t := range w.targets {
		action, detail, err := c.diffObject(ctx, t, notes[t.ref], w.Release != nil)
		if t.err != nil && brings[t.ref.groupKind().String()] || apierrors.IsNotFound(err) && (w.Release != nil || brings[t.ref.Namespace]) {
			action, err = "create", nil
		} else if owners[t.ref] != w.Name {
			err = fmt.Errorf("it belongs to %s", owners[t.ref])
		}
		if group, _, _ := unstructured.NestedString(t.Object.Object, "spec", "group"); t.ref.Kind == "Namespace" {
			brings[t.ref.Name] = true
		} else if kind, _, _ := unstructured.NestedString(t.Object.Object, "spec", "names", "kind"); kind != "" {
			brings[kind+"."+group] = true
		}
		if err != nil {
			err = fmt.Errorf("%s:%d: %w", t.File, t.Line, err)
		}
		add(action, t.ref, detail, err)
	}
	leaving := slices.DeleteFunc(pruneOrder(record.Objects), func(ref Ref) bool { return owners[ref] != "" })
	owning, err := c.OwningClaims(ctx, leaving)
	add("", Ref{}, "", err)
	for _, ref := range leaving {
		if i := slices.IndexFunc(owning, func(o Orphan) bool { return o.Ref == ref }); i >= 0 {
			add("keep", ref, owning[i].Why, nil)
		} else if live, keep, err := c.doomed(ctx, w.Name, ref); keep != "" {
			add("keep", ref, keep, err)
		} else if live != nil || err != nil {
			add("delete", ref, "", err)
		}
	}
	return differences
}

func (c *Cluster) diffObject(ctx context.Context, t target, note Note, ofChart bool) (action, detail string, err error) {
	how, err := c.prepare(ctx, t, nil, note, ofChart)
	if err != nil || how.object == nil {
		return "", "", err
	} else if how.replace {
		return "change", "it has finished, and runs again with its new spec", nil
	}
	change, live, merged, err := c.manager.Diff(ctx, how.object, ssa.DiffOptions{})
	switch {
	case err != nil || change.Action == ssa.UnchangedAction:
		return "", "", err
	case change.Action == ssa.CreatedAction:
		return "create", "", nil
	}
	lines := func(object *unstructured.Unstructured) []string {
		object.SetGeneration(0)
		// The annotation would show a Secret's values.
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		text, _ := yaml.Marshal(object.Object) // it has just been JSON
		return difflib.SplitLines(string(text))
	}
	detail, err = difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines(live), B: lines(merged), Context: 2})
	return "change", detail, err
}
