package trial

import (
	"maps"
	"os"
	"path/filepath"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, spec string) *config.Loaded {
	path := filepath.Join(t.TempDir(), "config.yaml")
	must(t, os.WriteFile(path, []byte("apiVersion: keelson.dev/v1\nkind: Config\nspec: {"+spec+"}\n"), 0o600))
	loaded, err := config.Load(config.Sources{Path: path, Names: config.Names{Profiles: []string{"default"}}})
	must(t, err)
	return loaded
}

func TestARejectedConfigStaysOutUntilItChanges(t *testing.T) {
	const bad = "kubelet: {extraArgs: [--no-such-flag]}"
	path := filepath.Join(t.TempDir(), "memory.json")
	must(t, Open(path).Reject(Applied{Config: load(t, bad)}, Applied{Config: load(t, "kubelet: {extraArgs: [--v=2]}")}, nil, "it exits"))
	memory := Open(path)
	for spec, want := range map[string]string{bad: "--v=2", bad + ", snapshots: {retention: 9}": "--v=2", "kubelet: {extraArgs: [--v=3]}": "--v=3"} {
		wanted := load(t, spec)
		if got := memory.Config(wanted).Spec; got.Kubelet.ExtraArgs[0] != want || got.Snapshots.Retention != wanted.Spec.Snapshots.Retention {
			t.Errorf("%s: it runs with %v and %+v", spec, got.Kubelet.ExtraArgs, got.Snapshots)
		}
	}
	must(t, memory.Forgive())
	if wanted := load(t, bad); Open(path).Config(wanted) != wanted {
		t.Error("it is not tried again when a person asks")
	}
}

func TestSettingsThatBrokeAServerGoNoFurther(t *testing.T) {
	good, bad, own := clusterinfo.Settings{"profile": "default"}, clusterinfo.Settings{"profile": "cis"}, load(t, "")
	broken, other := Open(filepath.Join(t.TempDir(), "a")), Open(filepath.Join(t.TempDir(), "b"))
	must(t, broken.Reject(Applied{Config: own, Settings: bad}, Applied{Config: own, Settings: good}, bad, "it exits"))
	must(t, other.Keep(Applied{Config: own, Settings: good}))
	halted := clusterinfo.View{Halt: clusterinfo.Halt{Server: "broken", Settings: bad}}
	next := clusterinfo.Settings{"profile": "edge"}
	for name, got := range map[string][2]clusterinfo.Settings{
		"the broken server":        {broken.Settings("broken", bad, clusterinfo.View{}), good},
		"another, before the halt": {other.Settings("other", bad, clusterinfo.View{}), bad},
		"another, after it":        {other.Settings("other", bad, halted), good},
		"the next change":          {broken.Settings("broken", next, halted), next},
	} {
		if !maps.Equal(got[0], got[1]) {
			t.Errorf("%s: got %v", name, got[0])
		}
	}
}
