package dashboard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/ops/checkup"
)

const (
	rowsPerRequest = 500
	maxRows        = 20000
	maxCellSize    = 1000
)

// nodeDown is the status of a pod on a silent node.
const nodeDown = "NodeDown"

// listing says which objects to list.
type listing struct {
	kind                      kind
	namespace, labels, fields string
}

// table has the columns that the API server prints for a kind, as kubectl shows them. A table does not change once it is built.
type table struct {
	Kind    kind
	Columns []string
	Rows    []row
	// Cut is set if the listing has more than maxRows rows.
	Cut bool
	// silent holds the nodes whose pods' status is out of date.
	silent map[string]bool
}

func (v *visit) newTable(k kind) *table {
	t := &table{Kind: k, silent: map[string]bool{}}
	if k == podKind() {
		nodes, _ := v.api.CoreV1().Nodes().List(v.ctx, metav1.ListOptions{ResourceVersion: "0"}) // the user may not be allowed to
		for _, node := range cmp.Or(nodes, new(corev1.NodeList)).Items {
			t.silent[node.Name] = checkup.Silent(&node)
		}
	}
	return t
}

type row struct {
	Namespace, Name string
	Cells           []cell
	Tone            tone
	// State is the text of the cell that has the tone.
	State   string
	version uint64
}

type cell struct {
	Column, Text, URL string
	Tone              tone
	// Note is a warning to show beside the text.
	Note string
}

// printed is the API's Table, reduced to the fields that the dashboard uses.
type printed struct {
	Metadata          metav1.ListMeta
	ColumnDefinitions []metav1.TableColumnDefinition
	Rows              []struct {
		Cells  []any
		Object struct {
			Metadata struct {
				Namespace, Name, ResourceVersion string
				OwnerReferences                  []struct{ Kind string }
			}
			// Status is there for a custom resource, and may have any form.
			Status any
		}
	}
}

func (v *visit) decode(request *rest.Request, into any) error {
	result := request.Do(v.ctx)
	if err := result.Error(); err != nil {
		return err
	}
	content, _ := result.Raw()
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.UseNumber() // a float64 would round large integers
	return decoder.Decode(into)
}

// asTable asks for the columns that kubectl shows. A custom resource comes whole, because its columns may not say whether it is ready.
func asTable(k kind, request *rest.Request) *rest.Request {
	if !scheme.Scheme.IsGroupRegistered(k.Group) && k.Group != "apiextensions.k8s.io" {
		request.Param("includeObject", string(metav1.IncludeObject))
	}
	return request.SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
}

// list reads a whole listing, in order to sort unhealthy objects or the latest events first. A long listing is cached for ten times as
// long as it took to read, so that repeated reads use at most a tenth of the time.
func (v *visit) list(l listing) (*table, error) {
	if known, found := v.recent.Get(l); found {
		return known.(*table), nil
	}
	t, started := v.newTable(l.kind), time.Now()
	for next := ""; ; {
		var part printed
		options := &metav1.ListOptions{LabelSelector: l.labels, FieldSelector: l.fields, Limit: rowsPerRequest, Continue: next}
		if err := v.decode(asTable(l.kind, v.get(l.kind, l.namespace)).VersionedParams(options, metav1.ParameterCodec), &part); err != nil {
			return nil, err
		}
		t.add(part, false)
		if next = part.Metadata.Continue; next == "" || len(t.Rows) >= maxRows {
			t.Cut = next != ""
			break
		}
	}
	slices.SortStableFunc(t.Rows, func(a, b row) int {
		if l.kind == eventKind() {
			return cmp.Compare(b.version, a.version)
		}
		return cmp.Compare(a.Tone.urgency(), b.Tone.urgency())
	})
	if len(t.Rows) > rowsPerRequest {
		v.recent.Add(l, t, 10*time.Since(started))
	}
	return t, nil
}

func (t *table) add(part printed, wide bool) {
	var shown []int
	t.Columns = nil
	for i, column := range part.ColumnDefinitions {
		if column.Priority == 0 || wide || t.Kind == podKind() && column.Name == "Node" {
			shown, t.Columns = append(shown, i), append(t.Columns, column.Name)
		}
	}
	for _, given := range part.Rows {
		r := row{Namespace: given.Object.Metadata.Namespace, Name: given.Object.Metadata.Name, Cells: make([]cell, len(shown))}
		r.version, _ = strconv.ParseUint(given.Object.Metadata.ResourceVersion, 10, 64)
		for i, index := range shown {
			c := &r.Cells[i]
			if c.Column = t.Columns[i]; index < len(given.Cells) {
				c.Text = textOf(given.Cells[index])
			}
			switch kind, name, _ := strings.Cut(c.Text, "/"); {
			case c.Column == "Name":
				c.URL = objectPath(t.Kind.ID(), r.Namespace, r.Name)
			case t.Kind == podKind() && c.Column == "Node" && c.Text != "":
				c.URL = objectPath("nodes", "", c.Text)
			case t.Kind == eventKind() && c.Column == "Object" && name != "":
				c.URL = objectPath(kind, r.Namespace, name)
			}
		}
		if status := r.cell("Status"); t.silent[r.cell("Node").Text] && status.Text != "Completed" {
			status.Text, r.cell("Ready").Text = nodeDown, ""
		}
		r.judge(t.Kind)
		// Whether a Job has failed is the Job's to say. One of its pods may fail on the way.
		if t.Kind == podKind() && r.State == "Error" && slices.Contains(given.Object.Metadata.OwnerReferences, struct{ Kind string }{"Job"}) {
			r.Tone, r.cell("Status").Tone = plain, plain
		}
		status, _ := given.Object.Status.(map[string]any)
		r.judgeByConditions(conditionsOf(&unstructured.Unstructured{Object: map[string]any{"status": status}}))
		t.Rows = append(t.Rows, r)
	}
}

// judgeByConditions marks a custom resource by its condition Ready.
func (r *row) judgeByConditions(conditions []condition) {
	for _, c := range conditions {
		if c.Type == "Ready" && c.Status == "True" && r.Tone == plain {
			r.Tone, r.State = good, "Ready"
		} else if c.Type == "Ready" && c.Status == "False" {
			r.Tone, r.State = bad, "Not ready"
			r.cell("Name").Note = r.State
		}
	}
}

func textOf(value any) string {
	if value == nil {
		return ""
	}
	text := fmt.Sprint(value)
	if len(text) > maxCellSize {
		return strings.ToValidUTF8(text[:maxCellSize], "") + "…"
	} else if text == "<none>" || text == "<unknown>" {
		return ""
	}
	return text
}

// cell returns the row's cell in a column. If there is no such column, it returns an empty cell that belongs to no row.
func (r *row) cell(column string) *cell {
	if i := slices.IndexFunc(r.Cells, func(c cell) bool { return c.Column == column }); i >= 0 {
		return &r.Cells[i]
	}
	return new(cell)
}

// judge sets the tone of the row, and of the cell that is the reason for that tone.
func (r *row) judge(k kind) {
	status, ready := r.cell("Status"), r.cell("Ready")
	have, want, _ := strings.Cut(ready.Text, "/")
	want = cmp.Or(want, r.cell("Desired").Text)
	word, _, _ := strings.Cut(strings.TrimPrefix(status.Text, "Init:"), "/")
	reason := status
	switch {
	case k == eventKind():
		reason = r.cell("Type")
		r.Tone = map[string]tone{"Warning": warn}[reason.Text]
	case status.Text == "" && want != "":
		reason, r.Tone = ready, map[bool]tone{true: good, false: warn}[have == want]
	case word == "Running" && k == podKind() && have != want:
		r.Tone = warn
	case slices.Contains([]string{"Running", "Ready", "Active", "Bound", "Available"}, word):
		r.Tone = good
	case slices.Contains([]string{"Completed", "Succeeded"}, word):
	case slices.Contains([]string{"Pending", "Terminating", "ContainerCreating", "PodInitializing", "SchedulingGated", "Ready,SchedulingDisabled"}, word),
		word != "" && strings.Trim(word, "0123456789") == "": // init containers run
		r.Tone = warn
	case k == podKind(), word == "Failed", word == "Lost", strings.HasPrefix(word, "NotReady"):
		r.Tone = bad
	}
	reason.Tone, r.State = r.Tone, reason.Text
}
