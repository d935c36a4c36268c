package fleet

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// story is one test's view of a fleet: the description that the user edits, and the modelled hosts.
type story struct {
	*world
	dir string
	// described lists the hosts of the description, in its order.
	described []string
	// name is the fleet's. keys holds more lines under spec, and hostKeys more keys of single hosts.
	name, keys string
	hostKeys   map[string]string
	options    Options
	// events are those of the latest run.
	events []event.Event
}

// tell runs a test on a simulated clock, with blank hosts. Servers' names start with "s".
func tell(t *testing.T, hosts string, test func(s *story)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &story{
			world: &world{t: t, hosts: map[string]*fakeHost{}, nodes: map[string]*member{}},
			dir:   t.TempDir(), name: "ours", hostKeys: map[string]string{}, options: Options{Timeout: time.Minute},
		}
		for name := range strings.FieldsSeq(hosts) {
			s.add(name)
		}
		s.release("v0.1.0", "v1.37.0")
		test(s)
	})
}

// tellOfCluster is tell for hosts that have been applied to once.
func tellOfCluster(t *testing.T, hosts string, test func(s *story)) {
	t.Helper()
	tell(t, hosts, func(s *story) {
		s.succeeds((*Fleet).Apply)
		test(s)
	})
}

func (s *story) add(name string) *fakeHost {
	s.described = append(s.described, name)
	s.hosts[name] = &fakeHost{
		world: s.world, name: name, address: fmt.Sprint("192.0.2.", len(s.hosts)+1), files: map[string]string{}, backups: map[string]string{},
	}
	return s.hosts[name]
}

// release replaces the binary that the description names.
func (s *story) release(version, kubernetes string) {
	content := asJSON(build{Version: version, Build: "build-" + version, Kubernetes: kubernetes})
	if err := os.WriteFile(filepath.Join(s.dir, "keelson"), []byte(content), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

func (s *story) label(value string) { s.keys += "  config: {nodeLabels: {tier: " + value + "}}\n" }

func (s *story) description() *spec.File {
	text := fmt.Sprintf("apiVersion: keelson.dev/v1\nkind: Fleet\nmetadata: {name: %s}\nspec:\n  ssh: {config: none}\n  binary: {file: %q}\n%s  hosts:\n",
		s.name, filepath.Join(s.dir, "keelson"), s.keys)
	for _, name := range s.described {
		role := "agent"
		if strings.HasPrefix(name, "s") {
			role = "server"
		}
		text += fmt.Sprintf("    - {address: %s, role: %s, %s}\n", s.hosts[name].address, role, s.hostKeys[name])
	}
	file, err := spec.Parse("cluster.yaml", []byte(text), func(string) (string, bool) { return "", false })
	if err != nil {
		s.t.Fatalf("%v\n%s", err, text)
	}
	return file
}

type command func(*Fleet, context.Context) error

func (s *story) run(c command) error {
	s.t.Helper()
	s.changes, s.events = nil, nil
	f, err := New(s.description(), s.options, &event.Stream{Show: func(e event.Event) { s.events = append(s.events, e) }})
	if err != nil {
		s.t.Fatal(err)
	}
	f.dialer = s.world
	err = c(f, s.t.Context())
	if (s.result().State == event.OK) != (err == nil) {
		s.t.Errorf("the last event is %+v, and the error is %v", s.result(), err)
	}
	return err
}

func (s *story) result() event.Event { return s.events[len(s.events)-1] }

// said joins the messages of the latest run's events that are in one of these states.
func (s *story) said(states ...event.State) (text string) {
	for _, e := range s.events {
		if slices.Contains(states, e.State) && e.Type == event.Task {
			text += fmt.Sprintf("%s: %s: %s %s\n", e.Host, e.Task, e.Message, e.Output)
		}
	}
	return text
}

func (s *story) succeeds(c command) {
	s.t.Helper()
	if s.run(c) != nil {
		s.t.Fatalf("the run has failed:\n%s", s.said(event.Failed, event.Unreachable))
	}
}

func (s *story) fails(c command, message string) {
	s.t.Helper()
	if err, said := s.run(c), s.said(event.Failed, event.Unreachable); err == nil || !strings.Contains(said, message) {
		s.t.Fatalf("want a failure with %q, got %q\n%s", message, s.result().Message, said)
	}
}

func (s *story) equal(what string, got, want any) {
	s.t.Helper()
	if got != want {
		s.t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// calls returns the changes of the latest run that begin with one of the prefixes, or all of them if none is given.
func (s *story) calls(prefixes ...string) []change {
	return slices.DeleteFunc(slices.Clone(s.changes), func(c change) bool {
		return len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.command, prefix) })
	})
}

// sequence lists such changes in their order, each by its host and at most four words: "s1 keelson node drain a1, a1 uninstall".
func (s *story) sequence(prefixes ...string) string {
	var all []string
	for _, c := range s.calls(prefixes...) {
		words := strings.Fields(c.command)
		if words[0] == "upgrade" {
			words = words[:1]
		}
		all = append(all, c.host+" "+strings.Join(words[:min(len(words), 4)], " "))
	}
	return strings.Join(all, ", ")
}

// waves groups the hosts of such changes by when they were unready: "s1 | a1 a2" means that a1 and a2 began after s1 had settled.
func (s *story) waves(prefixes ...string) string {
	var (
		waves   [][]string
		settled time.Time
	)
	for _, c := range s.calls(prefixes...) {
		if !c.at.Before(settled) {
			waves = append(waves, nil)
		}
		waves[len(waves)-1], settled = append(waves[len(waves)-1], c.host), c.at.Add(settleTime)
	}
	var texts []string
	for _, wave := range waves {
		texts = append(texts, strings.Join(slices.Sorted(slices.Values(wave)), " "))
	}
	return strings.Join(texts, " | ")
}

// those names the hosts that meet a condition.
func (s *story) those(condition func(*fakeHost) bool) string {
	names := slices.Sorted(maps.Keys(s.hosts))
	return strings.Join(slices.DeleteFunc(names, func(name string) bool { return !condition(s.hosts[name]) }), " ")
}

func (s *story) ready() string { return s.those((*fakeHost).isReady) }

func (s *story) nodeNames() string { return strings.Join(slices.Sorted(maps.Keys(s.nodes)), " ") }

func (s *story) cordoned() string {
	return s.those(func(h *fakeHost) bool { return s.nodes[h.name] != nil && s.nodes[h.name].Cordoned })
}

func (s *story) runningVersion(version string) string {
	return s.those(func(h *fakeHost) bool { return buildOf(h.binary).Version == version })
}

func (s *story) configuredWith(text string) string {
	return s.those(func(h *fakeHost) bool { return strings.Contains(h.files[configPath]+h.loaded, text) })
}

func (s *story) validTokens() int {
	return len(slices.DeleteFunc(slices.Clone(s.tokens), func(t *fakeToken) bool { return t.State == "revoked" }))
}

// state describes all that matters of the hosts and the cluster.
func (s *story) state() string {
	text := fmt.Sprintf("nodes %s; ready %s; cordoned %s; %d tokens\n", s.nodeNames(), s.ready(), s.cordoned(), s.validTokens())
	for _, name := range s.described {
		h := s.hosts[name]
		text += fmt.Sprintf("%s: %s%s; config %.8s; loaded %.8s; token %q; %d backups; notes %t\n", name, h.binary, h.delivered,
			digest([]byte(h.files[configPath])), digest([]byte(h.loaded)), h.files[tokenPath], len(h.backups), h.files[notesPath] != "")
	}
	return text
}
