package source

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func file(name, text string) Local {
	return Local{Manifests + name, text, func(context.Context, Content) (Content, error) {
		if text == "broken" {
			return Content{}, errors.New(text)
		}
		return Content{Manifest: []byte(text)}, nil
	}}
}

// allWent is the history of a server on which every source that is not there has gone in the same way.
type allWent State

func (s allWent) Absence(string) Absence { return Absence{State: State(s)} }
func (allWent) Unwatched(string) bool    { return false }

func TestServersWithDifferentFiles(t *testing.T) {
	var stored []Source
	for i, step := range []struct{ server, members, has, want string }{
		{"a", "ab", "one", "one"},
		{"b", "ab", "deleted", "one"}, // which never had it
		{"b", "ab", "two", "two"},
		{"a", "ab", "one", "two unused"},
		{"a", "ab", "broken", "two fault"},
		{"b", "ab", "deleted", "two"},
		{"a", "ab", "one", "one"},
		{"a", "ab", "lost", "one lost"},
		{"a", "ab", "one", "one"},
		{"c", "abc", "brought", "one unused"},
		{"b", "b", "deleted", "one lost"}, // a removed server's files stay
		{"b", "b", "one", "one"},
		{"b", "b", "leaving", "one leaving"},
		{"b", "b", "deleted", "one deleted"},
		{"c", "bc", "brought", "one deleted unused"},
		{"c", "bc", "edited", "edited"},
	} {
		var local []Local
		if !slices.Contains([]State{Deleted, Lost, Leaving}, State(step.has)) {
			local = append(local, file("f", step.has))
		}
		server := Server{step.server, step.server, strings.Split(step.members, ""), map[string]string{Manifests + "f": "brought"}}
		change := server.Merge(t.Context(), Manifests, stored, local, allWent(step.has))
		stored = change.Result
		got := strings.TrimSpace(string(stored[0].Manifest) + " " + string(stored[0].Presence().State))
		if got += strings.Repeat(" unused", len(change.Unused)) + strings.Repeat(" fault", len(change.Faults)); got != step.want {
			t.Fatalf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}

func TestServersComeToRest(t *testing.T) {
	random, members := rand.New(rand.NewPCG(1, 1)), []string{"a", "b", "c"}
	var stored []Source
	files := map[string][]Local{}
	round := func() (writes int) {
		for _, i := range random.Perm(len(members)) {
			change := Server{members[i], members[i], members, nil}.Merge(t.Context(), Manifests, stored, files[members[i]], allWent(Deleted))
			stored, writes = change.Result, writes+len(change.put)+len(change.remove)
		}
		return writes
	}
	for range 500 {
		server := members[random.IntN(len(members))]
		files[server] = nil
		for _, name := range random.Perm(3)[:random.IntN(3)] {
			files[server] = append(files[server], file(fmt.Sprint(name), fmt.Sprint(random.IntN(3))))
		}
		round()
		if round(); round() != 0 {
			t.Fatalf("they still write: %v", stored)
		}
		all := slices.Concat(files["a"], files["b"], files["c"])
		for _, source := range stored {
			if source.Removed == slices.ContainsFunc(all, func(l Local) bool { return l.Name == source.Name && l.Digest == string(source.Manifest) }) {
				t.Fatalf("no server has %v", source)
			}
		}
		for _, local := range all {
			if !slices.ContainsFunc(stored, func(s Source) bool { return s.Name == local.Name }) {
				t.Fatalf("%s is lost", local.Name)
			}
		}
	}
}

func TestStoredForm(t *testing.T) {
	secret, err := Source{Name: "manifests/é.yaml", Content: Content{Manifest: []byte("\xff\xfe")}}.secret()
	if err != nil {
		t.Fatal(err)
	}
	stored := secret.Data[key]
	if got, err := decode(stored); err != nil || got.Name != "manifests/é.yaml" || string(got.Manifest) != "\xff\xfe" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := decode(stored[:len(stored)/2]); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("half of it: %v", err)
	}
}
