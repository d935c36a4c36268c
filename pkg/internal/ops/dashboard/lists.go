package dashboard

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/labels"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

const rowsPerPage, rowsPerPart = 100, 15

// excerpt is the part of a table that a page shows.
type excerpt struct {
	table
	Title   string
	Failure *refusal
	// Namespaces adds a column for the namespace.
	Namespaces bool
	// Empty is the text to show when there are no rows.
	Empty              string
	First, Last, Total int
	// All is the URL of the whole table.
	All, Previous, Next string
}

// excerptOf returns the rows that contain text, starting at the index from. most limits the number of rows.
func (v *visit) excerptOf(l listing, text string, from, most int) excerpt {
	e := excerpt{Title: l.kind.Plural(), Namespaces: l.kind.Namespaced && l.namespace == "", Empty: "There are no " + l.kind.Plural()}
	t, err := v.list(l)
	if e.Failure = explained(err); err != nil {
		if e.Failure.Code == http.StatusForbidden && e.Namespaces {
			e.Failure.Fix = "If your rights are for one namespace, enter its name above."
		}
		return e
	}
	if e.table = *t; l.kind.Namespaced && l.namespace != "" {
		e.Empty += " in " + l.namespace
	}
	if lower := strings.ToLower(text); text != "" {
		e.Empty += " that match “" + text + "”"
		e.Rows = slices.DeleteFunc(slices.Clone(e.Rows), func(r row) bool {
			return !strings.Contains(r.Namespace, lower) && !slices.ContainsFunc(r.Cells, func(c cell) bool { return strings.Contains(strings.ToLower(c.Text), lower) })
		})
	}
	e.Total, e.Empty = len(e.Rows), e.Empty+"."
	from = max(0, min(from, (e.Total-1)/most*most))
	e.First, e.Last = from+1, min(from+most, e.Total)
	e.Rows = e.Rows[from:e.Last]
	return e
}

// filter is the form above a list.
type filter struct {
	Namespace, Text string
	// Labels and Fields are selectors.
	Labels, Fields string
	Namespaced     bool
	// Known are the namespaces to suggest, if the user may list namespaces.
	Known []row
	// Events adds the option to show only warnings, and Warnings is that option's value.
	Events, Warnings bool
}

func (v *visit) filter(namespaced bool) (filter, error) {
	f := filter{Text: strings.TrimSpace(v.query("text")), Labels: strings.TrimSpace(v.query("labels")), Fields: v.query("fields"), Namespaced: namespaced}
	if _, err := labels.Parse(f.Labels); err != nil {
		return f, refusal{http.StatusBadRequest, "“" + f.Labels + "” selects no labels.", "Write them as in `app=web,tier!=cache`."}
	}
	if !namespaced {
		return f, nil
	}
	if f.Namespace = strings.TrimSpace(v.query("namespace")); f.Namespace != "" && len(validation.IsDNS1123Label(f.Namespace)) > 0 {
		return f, refusal{http.StatusBadRequest, "“" + f.Namespace + "” is no name of a namespace.", "Those have only lower-case letters, digits and dashes."}
	}
	if t, err := v.list(listing{kind: kind{GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}}}); err == nil {
		f.Known = t.Rows[:min(len(t.Rows), rowsPerRequest)]
	}
	return f, nil
}

// lists is a page of excerpts.
type lists struct {
	Title  string
	Filter filter
	Parts  []excerpt
}

func (v *visit) paged(l listing, f filter, section string) error {
	from, _ := strconv.Atoi(v.query("from"))
	e := v.excerptOf(l, f.Text, from, rowsPerPage)
	at := func(from int) string {
		query := v.r.URL.Query()
		query.Set("from", strconv.Itoa(from))
		return "?" + query.Encode()
	}
	if e.First > 1 {
		e.Previous = at(max(0, e.First-1-rowsPerPage))
	}
	if e.Last < e.Total {
		e.Next = at(e.Last)
	}
	code := http.StatusOK
	if e.Title = ""; e.Failure != nil {
		code = e.Failure.Code
	}
	return v.renderAs(code, "lists", page{Title: l.kind.Plural(), Section: section, Data: lists{l.kind.Plural(), f, []excerpt{e}}})
}

func workloadKinds() []string {
	return []string{"deployments.apps", "statefulsets.apps", "daemonsets.apps", "cronjobs.batch", "jobs.batch", "pods"}
}

func sectionOf(k kind) string {
	if slices.Contains(workloadKinds(), k.ID()) {
		return "workloads"
	}
	return cmp.Or(map[string]string{"nodes": "nodes"}[k.ID()], "objects")
}

func (v *visit) objects() error {
	k, err := v.kindOf(v.r.PathValue("kind"))
	if err != nil {
		return err
	}
	f, err := v.filter(k.Namespaced)
	if err != nil {
		return err
	}
	return v.paged(listing{kind: k, namespace: f.Namespace, labels: f.Labels, fields: f.Fields}, f, sectionOf(k))
}

func (v *visit) events() error {
	f, err := v.filter(true)
	if err != nil {
		return err
	}
	l := listing{kind: eventKind(), namespace: f.Namespace, fields: f.Fields}
	if f.Events, f.Warnings = true, v.query("warnings") != ""; f.Warnings {
		l.fields = strings.TrimPrefix(l.fields+",type=Warning", ",")
	}
	return v.paged(l, f, "events")
}

// part returns the first rows of a listing, for a page that also shows other things.
func (v *visit) part(l listing, text string) excerpt {
	e := v.excerptOf(l, text, 0, rowsPerPart)
	if e.Last < e.Total {
		e.All = withQuery(path("objects", l.kind.ID()), "namespace", l.namespace, "text", text, "labels", l.labels, "fields", l.fields)
	}
	return e
}

func (v *visit) workloads() error {
	f, err := v.filter(true)
	if f.Fields = ""; err != nil { // the kinds have different fields
		return err
	}
	parts := make([]excerpt, len(workloadKinds()))
	var reading sync.WaitGroup
	defer reading.Wait()
	for i, id := range workloadKinds() {
		k, err := v.kindOf(id)
		if err != nil {
			return err
		}
		reading.Go(func() { parts[i] = v.part(listing{kind: k, namespace: f.Namespace, labels: f.Labels}, f.Text) })
	}
	reading.Wait()
	// Pods come last and are always shown. Hide another kind if it is empty, or if it failed and the pods failed too.
	pods := parts[len(parts)-1]
	parts = slices.DeleteFunc(parts[:len(parts)-1], func(e excerpt) bool { return e.Total == 0 && (e.Failure == nil || pods.Failure != nil) })
	return v.render("lists", page{Title: "Workloads", Section: "workloads", Data: lists{"Workloads", f, append(parts, pods)}})
}
