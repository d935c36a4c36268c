package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"

	"keelson.dev/keelson/pkg/internal/cluster/store"
)

// visit is one request. Its visitor is nil before a sign-in.
type visit struct {
	*Server
	*visitor
	ctx context.Context
	w   http.ResponseWriter
	r   *http.Request
}

func (v *visit) query(name string) string { return v.r.URL.Query().Get(name) }

func (v *visit) form() (url.Values, error) {
	if err := v.r.ParseForm(); err != nil {
		return nil, refusal{http.StatusBadRequest, "The form cannot be read: " + err.Error() + ".", fmt.Sprintf("It may have %d KiB.", maxRequestSize>>10)}
	}
	_ = http.NewResponseController(v.w).SetReadDeadline(time.Time{}) // the deadline would end a long operation
	return v.r.PostForm, nil
}

// page is what a template is given.
type page struct {
	Title string
	// Section is the page's place in the navigation.
	Section string
	// Script names the script in web/static that the page needs.
	Script string
	// Loading is set on the placeholder page that only fetches the real page.
	Loading bool
	Data    any
}

// section is a place in the navigation. Pressing g and then Key goes there.
type section struct{ Name, URL, Key string }

func sections() []section {
	return []section{
		{"overview", "/", "h"}, {"nodes", "/nodes", "n"}, {"workloads", "/workloads", "w"}, {"events", "/events", "e"},
		{"objects", "/objects", "o"}, {"operations", "/operations", "p"}, {"audit", "/audit", "a"},
	}
}

// tone says how healthy something is. The values are class names in the style sheet.
type tone string

const (
	plain tone = ""
	good  tone = "good"
	warn  tone = "warn"
	bad   tone = "bad"
)

// urgency sorts the worst first.
func (t tone) urgency() int { return map[tone]int{bad: -2, warn: -1}[t] }

// link is a hyperlink to another page.
type link struct{ Text, URL string }

// path escapes elements and joins them into a URL path.
func path(elements ...string) string {
	var joined strings.Builder
	for _, element := range elements {
		joined.WriteString("/" + url.PathEscape(element))
	}
	return joined.String()
}

// noNamespace takes the namespace's place in the path of a cluster-scoped object.
const noNamespace = "-"

func objectPath(kind, namespace, name string) string {
	return path("objects", kind, cmp.Or(namespace, noNamespace), name)
}

// withQuery adds a query to a URL. pairs alternates names and values; empty values are left out.
func withQuery(to string, pairs ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return strings.TrimSuffix(to+"?"+query.Encode(), "?")
}

func capital(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return text
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

// startsWithName matches a message whose first word is a program, a host or a key of the config.
var startsWithName = regexp.MustCompile(`^(etcd|containerd|coredns|[a-z]+([0-9A-Z]|[-_.]\w))`)

// headline capitalizes a message, unless the message starts with a name.
func headline(message string) string {
	if startsWithName.MatchString(message) {
		return message
	}
	return capital(message)
}

func sentence(text string) string { return headline(strings.TrimSuffix(text, ".")) + "." }

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func span(d time.Duration) string { return duration.HumanDuration(d.Abs()) }

func parseTemplates() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{
		"path": path, "objectPath": objectPath, "query": withQuery, "capital": capital, "count": count,
		"span": func(t time.Time) string { return span(time.Since(t)) },
		// Keelson's messages put commands between backticks, so every second piece is a command.
		"pieces": func(text string) []string { return strings.Split(text, "`") },
		"odd":    func(i int) bool { return i%2 == 1 },
	}).ParseFS(web, "web/templates/*.html")
}

func (v *visit) render(name string, p page) error { return v.renderAs(http.StatusOK, name, p) }

func (v *visit) renderAs(code int, name string, p page) error {
	templates, err := v.templates()
	if err != nil {
		return err
	}
	frame := struct {
		page
		Product, Node string
		Sections      []section
		SignIn        *store.SignIn
	}{p, capital(v.Product), v.Node, sections(), nil}
	if v.visitor != nil {
		frame.SignIn = &v.SignIn
	}
	var content bytes.Buffer
	if err := errors.Join(templates.ExecuteTemplate(&content, "top", frame), templates.ExecuteTemplate(&content, name, p.Data),
		templates.ExecuteTemplate(&content, "bottom", frame)); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(code)
	_, _ = content.WriteTo(v.w) // fails only if the browser has left
	return nil
}

// fail reports an error: as a page to a browser's navigation, and as a line of text to a script.
func (v *visit) fail(err error) {
	r := explain(err)
	if r.Code == http.StatusBadGateway && v.r.Method == http.MethodGet {
		v.w.Header().Set("Refresh", "5") // reload until the cluster is back
	}
	title := cmp.Or(map[int]string{
		http.StatusUnauthorized: "Sign in", http.StatusForbidden: "Not allowed", http.StatusNotFound: "Not found", http.StatusBadRequest: "That cannot be done",
	}[r.Code], "The cluster does not answer")
	if !strings.Contains(v.r.Header.Get("Accept"), "text/html") || v.renderAs(r.Code, "failure", page{Title: title, Data: struct {
		Title string
		refusal
	}{title, r}}) != nil {
		http.Error(v.w, r.Error(), r.Code)
	}
}
