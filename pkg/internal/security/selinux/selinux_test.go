package selinux

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/opencontainers/selinux/go-selinux"

	"keelson.dev/keelson/packaging"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A host that has a revision is never given it again.
func TestAChangeOfTheModuleIsANewRevision(t *testing.T) {
	rules := strings.Fields(regexp.MustCompile(`;.*`).ReplaceAllString(string(packaging.Policy()), ""))
	got := fmt.Sprintf("%s %.8x", layout.PolicyRevision, sha256.Sum256([]byte(strings.Join(rules, " "))))
	if want := "keelson_revision_1 16df83d7271014e5"; got != want || !strings.Contains(string(packaging.Policy()), "(typealias "+layout.PolicyRevision+")") {
		t.Errorf("got %s, want %s; add a revision to the module, and name it in layout.PolicyRevision and here", got, want)
	}
}

func TestTheModuleAndTheLayoutAgree(t *testing.T) {
	lines := regexp.MustCompile(`(?m)^\(filecon "(.*)" \w+ \(system_u object_r (\w+)`).FindAllStringSubmatch(string(packaging.Policy()), -1)
	for _, label := range layout.New(config.DefaultDataDir).Labels() {
		got := ""
		for _, line := range lines { // which stand with the more specific ones last
			if regexp.MustCompile("^" + line[1] + "$").MatchString(label.Path) {
				got = line[2]
			}
		}
		if got != label.Type && (got != "" || !strings.HasPrefix(label.Type, "container_")) {
			t.Errorf("%s is %q by the module, and %s by the layout", label.Path, got, label.Type)
		}
	}
}

// A file that is written before the data directory is labelled does not inherit that label.
func TestAllInTheDataDirectoryHasOneLabel(t *testing.T) {
	l := layout.New("/srv/node")
	labels := map[string]int{}
	for _, label := range l.Labels() {
		labels[label.Path]++
	}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(l)) {
		path, _ := reflect.ValueOf(l).FieldByIndex(field.Index).Interface().(string)
		// Snapshots are encrypted, and their directory may be a mount that does not answer.
		if filepath.Dir(path) == l.DataDir && path != l.SnapshotsDir && labels[path] != 1 {
			t.Errorf("%s has %d labels", path, labels[path])
		}
	}
}

func TestLabel(t *testing.T) {
	root := t.TempDir()
	if selinux.GetEnabled() || selinux.SetFileLabel(root, layout.FileContext("tmp_t")) != nil {
		t.Skip("NOT TESTED: this needs root, and a kernel that takes any label")
	}
	l := layout.Under(root, "/srv/node")
	key, layer, podFile := filepath.Join(l.SecretsDir, "ca.key"), filepath.Join(l.ContainerdRoot, "a/b"), filepath.Join(l.KubeletDir, "pods/x/file")
	volume, notes, outside := filepath.Join(l.VolumesDir, "v"), filepath.Join(l.DataDir, "notes"), filepath.Join(root, "outside")
	for _, path := range []string{key, layer, podFile, volume, notes, outside, l.ContainerdConfig, l.EncryptionConfig} {
		must(t, atomicfile.WriteFile(path, nil, 0o600))
	}
	must(t, errors.Join(os.Symlink(outside, filepath.Join(l.SecretsDir, "link")), selinux.SetFileLabel(podFile, layout.FileContext(layout.PodFileType)+":c1,c2")))
	after := func(policy string, want map[string]string) {
		t.Helper()
		must(t, label(t.Context(), l, policy, l.Labels()))
		for path, kind := range want {
			if got := typeOf(path); got != kind {
				t.Errorf("%s is %q, want %q", path, got, kind)
			}
		}
	}
	after("default", map[string]string{
		l.DataDir: layout.SecretType, key: layout.SecretType, l.EncryptionConfig: layout.SecretType, l.ContainerdConfig: layout.ConfType,
		layer: layout.StateType, l.VolumesDir: layout.StateType, podFile: layout.PodFileType, volume: "", notes: "", outside: "",
	})

	must(t, errors.Join(selinux.SetFileLabel(layer, layout.FileContext("var_t")), atomicfile.WriteFile(l.ContainerdConfig, nil, 0o600)))
	after("default", map[string]string{layer: "var_t", l.ContainerdConfig: layout.ConfType})
	after("targeted", map[string]string{layer: layout.StateType})

	must(t, Label(t.Context(), l, "", nil))
	if _, err := os.Stat(l.SELinuxLabelStamp); err == nil {
		t.Error("the stamp outlasts a start without SELinux")
	}
}

func TestStamp(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	stops := 0
	stop := func() error { stops++; return nil }
	if Stamp(l, true, func() error { return errors.ErrUnsupported }) == nil {
		t.Error("a containerd that could not be stopped counts as confined")
	}
	must(t, Stamp(l, true, stop))
	first, err := since(l.NodeLayout)
	must(t, errors.Join(err, Stamp(l, true, stop)))
	if second, _ := since(l.NodeLayout); !second.Equal(first) || stops != 1 {
		t.Errorf("a second start gives %s after %s, and %d stops", second, first, stops)
	}
	must(t, Stamp(l, false, stop))
	if _, err := since(l.NodeLayout); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("without confinement: %v", err)
	}
}

func TestWithEquivalent(t *testing.T) {
	const ours, theirs = "/srv/node /var/lib/keelson\n", "/web /var/www\n"
	for _, c := range []struct{ have, dataDir, want string }{
		{"", "/srv/node", ours},
		{"/web /var/www", "/srv/node", theirs + ours},
		{ours + theirs, "/srv/node", ours + theirs},
		{"/old /var/lib/keelson\n" + theirs, "/srv/node", theirs + ours},
		{theirs + ours, "/var/lib/keelson", theirs},
		{theirs, "/my data", theirs},
		{theirs, "/a\n/etc", theirs},
	} {
		if got := withEquivalent(c.have, c.dataDir); got != c.want {
			t.Errorf("%q with %q: got %q, want %q", c.have, c.dataDir, got, c.want)
		}
	}
}
