package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEscapes(t *testing.T) {
	for quoted, want := range map[string]string{
		`"/\x41\u00e9\U00000042"`: "/AéB", `"/a\\xyz"`: `/a\xyz`, `'/a\xyz'`: `/a\xyz`,
		`"/a\xyz"`: "", `"/a\x4"`: "", `"/a\users"`: "", `"/a\Users/name"`: "",
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte("apiVersion: keelson.dev/v1\nkind: Config\nspec:\n  resolvConf: "+quoted+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, err := Load(Sources{Path: path, Names: Names{Profiles: []string{"default"}}})
		switch {
		case want == "" && (err == nil || !strings.Contains(err.Error(), "config.yaml:4: ")):
			t.Errorf("%s: got %+v, %v; want a fault on line 4", quoted, loaded, err)
		case want != "" && (err != nil || loaded.Spec.ResolvConf != want):
			t.Errorf("%s: got %+v, %v; want %q", quoted, loaded, err, want)
		}
	}
}
