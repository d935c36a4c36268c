package clusterinfo

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestDeclare(t *testing.T) {
	for _, test := range []struct{ name, cluster, before, other, now, dropped, want string }{
		{name: "the first", now: "a=1", want: "a=1"},
		{name: "inherited", cluster: "a=1", other: "a=1", want: "a=1"},
		{name: "added", cluster: "a=1", other: "a=1", now: "b=2", want: "a=1 b=2"},
		{name: "changed", cluster: "a=1", before: "a=1", other: "a=1", now: "a=2", want: "a=2"},
		{name: "set to nothing", cluster: "a=1", other: "a=1", now: "a=", want: "a="},
		{name: "an old value undoes no change", cluster: "a=2", before: "a=1", other: "a=2", now: "a=1", want: "a=2"},
		{name: "taken out", cluster: "a=1 b=2", before: "a=1", other: "b=2", dropped: "a", want: "b=2"},
		{name: "merely missing", cluster: "a=1 b=2", before: "a=1", other: "b=2", want: "a=1 b=2"},
		{name: "taken out of one config of two", cluster: "a=2", before: "a=2", other: "a=1", dropped: "a", want: "a=2"},
		{name: "taken out of a config that never had it", cluster: "a=1", dropped: "a", want: "a=1"},
		{name: "left by a removed server", cluster: "a=1", want: "a=1"},
	} {
		view := View{Settings: settings(test.cluster), Servers: []Peer{{Name: "own", Declared: settings(test.before)}}, Away: []Peer{{Name: "other", Declared: settings(test.other)}}}
		got := view.Declare("own", Declaration{settings(test.now), strings.Fields(test.dropped)})
		if !maps.Equal(got, settings(test.want)) || !maps.Equal(view.Settings, settings(test.cluster)) {
			t.Errorf("%s: got %v, and the view has %v", test.name, got, view.Settings)
		}
	}
}

// Otherwise servers that restart would take turns at changing the cluster.
func TestOnlyAnEditChangesTheSettings(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	view, files := View{Servers: []Peer{{Name: "a"}, {Name: "b"}, {Name: "c"}}}, map[string]Settings{}
	declare := func(server *Peer, d Declaration) {
		view.Settings = view.Declare(server.Name, d)
		server.Declared, server.Missing = d.Remembered(server.Declared)
	}
	for step := range 2000 {
		edited := &view.Servers[random.IntN(3)]
		edit := Declaration{Set: settings([]string{"", "x=1", "x=2", "x=", "y=1", "x=1 y=2"}[random.IntN(6)])}
		edit.Dropped = slices.DeleteFunc(slices.Collect(maps.Keys(files[edited.Name])), func(key string) bool { _, still := edit.Set[key]; return still })
		declare(edited, edit)
		files[edited.Name] = edit.Set
		want, inFiles := maps.Clone(view.Settings), Settings{}
		for i := range view.Servers {
			server := &view.Servers[i]
			maps.Copy(inFiles, files[server.Name])
			// A restart, one with an emptied config, and one with the config back.
			for _, set := range []Settings{files[server.Name], nil, files[server.Name]} {
				if declare(server, Declaration{Set: set}); !maps.Equal(view.Settings, want) {
					t.Fatalf("step %d: a restart of %s with %v makes %+v of %v", step, server.Name, set, view, want)
				}
			}
		}
		if !slices.Equal(slices.Sorted(maps.Keys(inFiles)), slices.Sorted(maps.Keys(view.Settings))) || len(view.Orphans()) > 0 {
			t.Fatalf("step %d: the settings have other keys than the configs: %+v", step, view)
		}
	}
}

func TestOrphans(t *testing.T) {
	view := View{Settings: settings("set=1 missing=1 left=1 elsewhere=1"), Servers: []Peer{
		{Name: "a", Declared: settings("set=1 missing=1 elsewhere=1"), Missing: []string{"missing", "elsewhere"}}, {Name: "b", Declared: settings("elsewhere=1")},
	}}
	if got := view.Orphans(); !slices.Equal(got, []string{"left", "missing"}) {
		t.Errorf("got %q", got)
	}
}

func TestWholesale(t *testing.T) {
	for counts, want := range map[[2]int]bool{{1, 1}: false, {2, 2}: false, {3, 3}: true, {3, 5}: true, {3, 6}: false, {49, 100}: false, {51, 100}: true} {
		if Wholesale(counts[0], counts[1]) != want {
			t.Errorf("%d of %d: want %t", counts[0], counts[1], want)
		}
	}
}
