package images

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
)

func TestWhenAnArchiveTakesAName(t *testing.T) {
	for _, test := range []struct {
		name             string
		has, gave, gives digest.Digest
		yields, want     bool
	}{
		{"a name that is free", "", "", "v1", true, true},
		{"an image that was removed", "", "v1", "v1", false, true},
		{"the same archive after a newer import", "v2", "v1", "v1", false, false},
		{"an archive that was replaced", "v1", "v1", "v2", false, true},
		{"a new archive", "v1", "", "v2", false, true},
		{"a bundled image beside the user's", "users", "v1", "v2", true, false},
		{"a bundled image after an upgrade", "v1", "v1", "v2", true, true},
	} {
		if takesName(test.has, test.gave, test.gives, test.yields) != test.want {
			t.Errorf("%s: want %t", test.name, test.want)
		}
	}
}

func TestOnlyImportedImagesAreOpenedToAllPods(t *testing.T) {
	dir := t.TempDir()
	for _, id := range []string{"imported", "private"} {
		record := `{"kind":"ImagePulledRecord","imageRef":"` + id + `","credentialMapping":{"docker.io/library/app":{"kubernetesSecrets":[{"name":"pull"}]}}}`
		if err := os.WriteFile(filepath.Join(dir, id), []byte(record), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	imported, path := map[string][]string{"imported": {"docker.io/library/app:1"}}, filepath.Join(dir, "imported")
	changed := Unrestricted(dir, imported)
	if len(changed) != 1 || !strings.Contains(string(changed[path]), `"app":{"nodePodsAccessible":true}`) {
		t.Fatalf("got %q", changed)
	}
	if err := os.WriteFile(path, changed[path], 0o600); err != nil || len(Unrestricted(dir, imported)) > 0 {
		t.Errorf("it would be changed again, %v", err)
	}
}
