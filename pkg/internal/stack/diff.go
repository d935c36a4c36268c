package stack

import (
	"context"
	"fmt"

	"github.com/fluxcd/pkg/ssa"
	"github.com/pmezard/go-difflib/difflib"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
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

// Diff holds the chosen units against the cluster, by the API server's dry runs. It changes nothing.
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
	for _, w := range works {
		if chosen(w.Name) {
			differences = append(differences, c.diffUnit(ctx, w, records[w.Name], owners)...)
		}
	}
	return differences, ctx.Err()
}

func (c *Cluster) diffUnit(ctx context.Context, w *work, record Record, owners claims) (differences []Difference) {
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
		action, detail, err := c.diffObject(ctx, t)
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
	for _, ref := range pruneOrder(record.Objects) {
		if owners[ref] != "" {
			continue
		}
		if live, keep, err := c.doomed(ctx, w.Name, ref); keep != "" {
			add("keep", ref, keep, err)
		} else if live != nil || err != nil {
			add("delete", ref, "", err)
		}
	}
	return differences
}

func (c *Cluster) diffObject(ctx context.Context, t target) (action, detail string, err error) {
	if t.err != nil {
		return "", "", t.err
	}
	change, live, merged, err := c.manager.Diff(ctx, t.sendable(), ssa.DiffOptions{})
	switch {
	case err != nil || change.Action == ssa.UnchangedAction:
		return "", "", err
	case change.Action == ssa.CreatedAction:
		return "create", "", nil
	}
	lines := func(object *unstructured.Unstructured) []string {
		object.SetGeneration(0)
		// It would show a Secret's values.
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration")
		text, _ := yaml.Marshal(object.Object) // it has just been JSON
		return difflib.SplitLines(string(text))
	}
	detail, err = difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines(live), B: lines(merged), Context: 2})
	return "change", detail, err
}
