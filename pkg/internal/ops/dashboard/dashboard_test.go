package dashboard

import (
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/ops/operation"
)

func TestTones(t *testing.T) {
	other := kind{GroupVersionResource: schema.GroupVersionResource{Resource: "others"}}
	for _, c := range []struct {
		kind  kind
		cells string
		want  tone
	}{
		{podKind(), "Ready=1/1 Status=Running", good},
		{podKind(), "Ready=1/2 Status=Running", warn},
		{podKind(), "Ready=0/1 Status=Completed", plain},
		{podKind(), "Ready=0/1 Status=Init:1/2", warn},
		{podKind(), "Ready=0/1 Status=Init:CrashLoopBackOff", bad},
		{podKind(), "Ready=0/1 Status=OOMKilled", bad},
		{other, "Ready=2/2", good},
		{other, "Ready=1/2", warn},
		{other, "Desired=3 Ready=2", warn},
		{other, "Ready=True", plain},
		{other, "Status=NotReady,SchedulingDisabled", bad},
		{other, "Status=Ready,SchedulingDisabled", warn},
		{other, "Status=Whatever", plain},
		{eventKind(), "Type=Warning", warn},
		{eventKind(), "Type=Normal", plain},
	} {
		var r row
		for pair := range strings.FieldsSeq(c.cells) {
			column, text, _ := strings.Cut(pair, "=")
			r.Cells = append(r.Cells, cell{Column: column, Text: text})
		}
		if r.judge(c.kind); r.Tone != c.want {
			t.Errorf("%s with %s is %q, want %q", c.kind.ID(), c.cells, r.Tone, c.want)
		}
	}
}

type everyType struct {
	Name  string   `json:"name"`
	Sure  bool     `json:"sure"`
	Count int      `json:"count,omitempty"`
	Share float64  `json:"share,omitempty"`
	Hosts []string `json:"hosts,omitempty"`
}

type echo struct{ got *everyType }

func (echo) Name() string { return "test" }

func (e echo) Register(r *operation.Registrar) {
	operation.Add(r, "echo", "echo", operation.Read, func(_ context.Context, _ operation.Env, in everyType) (operation.Result, error) {
		*e.got = in
		return operation.Result{}, nil
	})
}

func TestFormsBecomeInputs(t *testing.T) {
	var got everyType
	operations, err := operation.Collect([]operation.ToolSet{echo{&got}})
	if err != nil {
		t.Fatal(err)
	}
	run := func(form url.Values) error {
		input, err := inputOf(operations[0], form)
		if err != nil {
			return err
		}
		call, err := operations[0].Bind(input)
		if err == nil {
			_, err = call(t.Context(), operation.Env{})
		}
		return err
	}
	r := rand.New(rand.NewPCG(3, 4))
	text := func() string { return []string{"a", `"}`, "<b>", "é &=", "null", `\`}[r.IntN(6)] + "x" }
	for range 200 {
		want := everyType{text(), r.IntN(2) == 0, r.IntN(2000) - 1000, r.NormFloat64(), []string{text(), text()}}
		number := func(n any) []string { content, _ := json.Marshal(n); return []string{string(content)} }
		form := url.Values{"name": {" " + want.Name}, "count": number(want.Count), "share": number(want.Share), "hosts": {strings.Join(want.Hosts, " \r\n\r\n") + "\n"}}
		if want.Sure {
			form.Set("sure", "true")
		}
		if err := run(form); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%v gives %+v, %v", form, got, err)
		}
	}
	for form, want := range map[string]string{"": "Name is missing", "name=a&count=x": "Count must be a whole number", "name=a&count=1.5": "whole number", "name=a&share=NaN": "Share must be a number"} {
		values, _ := url.ParseQuery(form)
		if err := run(values); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %s", form, err, want)
		}
	}
}

func TestTiles(t *testing.T) {
	now, day := time.Now().Add(time.Minute), 24*time.Hour
	next := clusterinfo.Build{ID: "next", Version: "v2"}
	upgrade := func(phase store.Phase) tile {
		return upgradeTile(&store.Contents{
			Nodes:   map[string]store.Node{"a": {Report: store.Report{Runs: next}}, "b": {}, "c": {}},
			Rollout: store.Rollout{Offer: store.Offer{Build: next}, Phase: phase, Active: map[string]store.Step{"b": {Stage: store.Draining}}},
		}, "v1")
	}
	for want, got := range map[string]tile{
		"Upgrade to v2: 1 of 3, draining b (warn)":        upgrade(store.Running),
		"Upgrade to v2: 1 of 3, halted (bad)":             upgrade(store.Halted),
		"Version: v1, no upgrade is under way (good)":     upgrade(store.Done),
		"Certificates: 30d, left; renewed in 20d (good)":  certificatesTile([]nodestate.Certificate{{Expires: now.Add(30 * day), Renews: now.Add(20 * day)}}),
		"Certificates: 10d, left; renewal is due (warn)":  certificatesTile([]nodestate.Certificate{{Expires: now.Add(10 * day), Renews: now.Add(-20 * day)}}),
		"Certificates: 30d, left of the CA (warn)":        certificatesTile([]nodestate.Certificate{{Expires: now.Add(30 * day), Authority: true}}),
		"Certificates: expired, 9d ago (bad)":             certificatesTile([]nodestate.Certificate{{Expires: now.Add(-10 * day)}}),
		"Last snapshot: 9d ago, on the first host (warn)": snapshotTile(now.Add(-10*day), "the first host"),
	} {
		if text := got.Title + ": " + got.Value + ", " + got.Detail + " (" + string(got.Tone) + ")"; text != want {
			t.Errorf("%s, want %s", text, want)
		}
	}
}

func TestStrangers(t *testing.T) {
	handler := (&Server{Product: "keelson"}).handler(t.Context())
	for _, c := range []struct {
		method, path, origin, body string
		code                       int
		want                       string
	}{
		{"GET", "/sign-in", "", "", http.StatusOK, "<h1>Sign in</h1>"},
		{"GET", "/nodes", "", "", http.StatusUnauthorized, "You are not signed in."},
		{"GET", "/static/page.js", "", "", http.StatusOK, "import"},
		{"GET", "/static/..%2Ftemplates%2Fframe.html", "", "", http.StatusNotFound, ""},
		{"POST", "/sign-in", "", "link=x", http.StatusForbidden, "another origin"},
		{"POST", "/sign-in", "https://dashboard.test:30443", "link=x", http.StatusForbidden, "another origin"},
		{"POST", "/sign-in", "https://dashboard.test", "link=" + strings.Repeat("x", maxRequestSize), http.StatusBadRequest, "64 KiB"},
	} {
		request, answer := httptest.NewRequestWithContext(t.Context(), c.method, "https://dashboard.test"+c.path, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header = http.Header{"Origin": {c.origin}, "Accept": {"text/html"}, "Content-Type": {"application/x-www-form-urlencoded"}}
		if handler.ServeHTTP(answer, request); answer.Code != c.code || !strings.Contains(answer.Body.String(), c.want) || answer.Header().Get(policyHeader) != basePolicy {
			t.Errorf("%s %s from %q: %d %v %s", c.method, c.path, c.origin, answer.Code, answer.Header(), answer.Body)
		}
	}
}

func TestNamesKeepTheirCase(t *testing.T) {
	for message, want := range map[string]string{
		"this host is full": "This host is full", "etcd is without host3": "etcd is without host3", "host3 is away": "host3 is away",
		"kube-proxy fails": "kube-proxy fails", "auditPolicy is wrong": "auditPolicy is wrong", "dashboard.keyFile is missing": "dashboard.keyFile is missing",
		"wait. Then look": "Wait. Then look", "": "",
	} {
		if got := headline(message); got != want {
			t.Errorf("%q becomes %q", message, got)
		}
	}
}

func TestOnlyAnOutageIsTriedAgain(t *testing.T) {
	for _, c := range []struct {
		method, want string
		err          error
	}{{http.MethodGet, "5", io.ErrUnexpectedEOF}, {http.MethodPost, "", io.ErrUnexpectedEOF}, {http.MethodGet, "", refusal{Code: http.StatusForbidden}}} {
		answer := httptest.NewRecorder()
		new(Server).open(func(*visit) error { return c.err })(answer, httptest.NewRequestWithContext(t.Context(), c.method, "/", nil))
		if got := answer.Header().Get("Refresh"); got != c.want {
			t.Errorf("%s, %v: the header is %q", c.method, c.err, got)
		}
	}
}
