package backup

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

var update = flag.Bool("update", false, "write the snapshot of today's format, if there is none")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keyOf(t *testing.T, letter string) pki.RecoveryKey {
	key, err := pki.ParseRecoveryKey("keelson-recovery-1-" + strings.Repeat(letter, 52))
	must(t, err)
	return key
}

func sealed(t *testing.T, compressed bool, database []byte) (Manifest, []byte) {
	manifest := Manifest{
		Header:  Header{Format: format, Cluster: keyOf(t, "a").Cluster(), Node: "s1", Reason: Manual, Created: time.Unix(1.8e9, 0).UTC(), Compressed: compressed},
		Fixed:   clusterinfo.Fixed{ClusterDomain: "corp.test", PodCIDR: clusterinfo.MustRanges("10.42.0.0/16"), ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16")},
		Secrets: map[string][]byte{"ca.key": []byte("a secret")},
	}
	var file bytes.Buffer
	must(t, write(&file, keyOf(t, "a"), manifest, bytes.NewReader(database)))
	return manifest, file.Bytes()
}

func unseal(t *testing.T, content []byte, key pki.RecoveryKey) (Manifest, []byte, error) {
	path := filepath.Join(t.TempDir(), "snapshot")
	must(t, os.WriteFile(path, content, 0o600))
	file, err := Open(path)
	if err != nil {
		return Manifest{}, nil, err
	}
	defer file.Close()
	var database bytes.Buffer
	manifest, err := file.Unseal(key, &database)
	return manifest, database.Bytes(), err
}

func TestASnapshotOpensWholeOrNotAtAll(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 100 {
		database := make([]byte, random.IntN(200<<10))
		_, _ = source.Read(database[:len(database)/2])
		manifest, file := sealed(t, random.IntN(2) == 0, database)
		if got, data, err := unseal(t, file, keyOf(t, "a")); err != nil || !reflect.DeepEqual(got, manifest) || !bytes.Equal(data, database) {
			t.Fatalf("got %+v, %v", got, err)
		}
		body := slices.Clone(file[:len(file)-sha256.Size])
		// Past the names of the header's fields, whose case and absence JSON forgives.
		body[len(body)-1-random.IntN(len(body)-bytes.Index(body, []byte("age-encryption")))] ^= 1 << random.IntN(8)
		renamed := bytes.Replace(file[:len(body)], []byte(`"s1"`), []byte(`"s2"`), 1)
		summed := func(body []byte) []byte { sum := sha256.Sum256(body); return slices.Concat(body, sum[:]) }
		for name, bad := range map[string][]byte{
			"cut short": file[:random.IntN(len(file))], "a flipped bit": slices.Concat(body, file[len(body):]),
			"that with its checksum": summed(body), "cut short, with its checksum": summed(file[:random.IntN(len(body))]), "another header": summed(renamed),
		} {
			if _, _, err := unseal(t, bad, keyOf(t, "a")); err == nil {
				t.Fatalf("%s: it opens", name)
			}
		}
	}
}

func TestRefusalsSayWhy(t *testing.T) {
	_, file := sealed(t, true, nil)
	for want, content := range map[string][]byte{
		"another cluster's, or mistyped": file, "it has format 2": bytes.Replace(file, []byte(`"format":1`), []byte(`"format":2`), 1), "not a snapshot": nil,
	} {
		if _, _, err := unseal(t, content, keyOf(t, "b")); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

// Every later release has to read what this one wrote.
func TestFormat1(t *testing.T) {
	const path = "testdata/format-1.snapshot"
	want, fresh := sealed(t, true, []byte("etcd's data"))
	if _, err := os.Stat(path); err != nil && *update {
		must(t, atomicfile.WriteFile(path, fresh, 0o644))
	}
	stored, err := os.ReadFile(path)
	must(t, err)
	if got, data, err := unseal(t, stored, keyOf(t, "a")); err != nil || !reflect.DeepEqual(got, want) || string(data) != "etcd's data" {
		t.Errorf("got %+v, %q, %v", got, data, err)
	}
}

func TestRetention(t *testing.T) {
	now := time.Now()
	var entries []Entry
	// By name, the newest first.
	for i, line := range []string{
		"ahead ours s1 scheduled", "rotten ours s1 scheduled", "new ours s1 scheduled", "theirs other s1 scheduled", "peers ours s2 scheduled",
		"renamed ours gone scheduled", "old ours s1 scheduled", "manual ours s1 manual", "upgrade ours s1 upgrade", "oldest ours gone scheduled",
		"theirs-old other s1 scheduled", "peers-old ours s2 scheduled",
	} {
		f := strings.Fields(line)
		entries = append(entries, Entry{Name: f[0], Header: Header{Cluster: f[1], Node: f[2], Reason: Reason(f[3]), Created: now.Add(time.Minute - time.Duration(i)*time.Hour)}})
	}
	slices.Reverse(entries)
	var doomed []string
	retention := Retention{Cluster: "ours", Others: []string{"s2"}, Keep: 2, Reasons: []Reason{Scheduled, Upgrade}}
	for _, entry := range retention.surplus(entries, func(e Entry) bool { return e.Name != "rotten" }, now) {
		doomed = append(doomed, entry.Name)
	}
	if !slices.Equal(doomed, []string{"old", "oldest"}) {
		t.Errorf("deleted: %q", doomed)
	}
}

func TestVersionsThatCanBeRestored(t *testing.T) {
	for saved, want := range map[string]bool{"v1.37.9": true, "v1.36.1": true, "v1.35.0": false, "v1.38.0": false} {
		if err := (Header{Kubernetes: saved, Etcd: "v3.7.0"}).CheckVersion(version.Info{Kubernetes: "v1.37.2", Etcd: "v3.7.4"}); (err == nil) != want {
			t.Errorf("%s: %v", saved, err)
		}
	}
}

func TestCredentials(t *testing.T) {
	want, random := accessKeys{id: "AKIA1", secret: "hunter2/+=#x"}, rand.New(rand.NewPCG(1, 2))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	for range 1000 {
		text := pick("", "[default]\n", "[backup]\n", "[other]\naws_access_key_id=no\n[default]\n")
		for _, pair := range [][2]string{{"aws_access_key_id", want.id}, {"aws_secret_access_key", want.secret}} {
			quote := pick("", "", `"`, "'")
			text += pick("", "\n", "# a note\n", "region = eu\n") + pick("", "  ", "export ") + pick(pair[0], strings.ToUpper(pair[0])) +
				pick("=", " = ", "\t=\t") + quote + pair[1] + quote + pick("\n", "  \n", " # prod\n")
		}
		if got, err := parseCredentials("s3", text); got != want {
			t.Fatalf("%q: %v", text, err)
		}
		if _, err := parseCredentials("s3", text[:random.IntN(len(text))]); err != nil && strings.Contains(err.Error(), "hunter") {
			t.Fatalf("%q: %v", text, err)
		}
	}
	for text, want := range map[string]string{
		"\nhunter2": "s3:2: the line has no '='", "aws_access_key_id=a\naws_access_key_id=b": "s3:2: aws_access_key_id is given twice",
		"aws_secret_access_key=hunter 2": "s3:1: aws_secret_access_key has a space", "aws_access_key_id=a": "s3 lacks",
	} {
		if _, err := parseCredentials("s3", text); !strings.HasPrefix(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestTheDefaultRetentionOutlastsAWeekendAndAMonth(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	for retention, want := range map[int]string{
		0: "06-09T12 06-16T12 06-23T12 06-24T12 06-25T12 06-26T12 06-27T12 06-28T12 06-29T00 06-29T12 06-30T00 06-30T12", 2: "06-30T00 06-30T12",
	} {
		policy := NewStore(l, v1.Snapshots{Retention: retention}).RetentionOf(Server{Layout: l}, "ours")
		var entries []Entry
		for now := time.Date(2030, 5, 1, 0, 0, 0, 0, time.UTC); now.Month() < time.July; now = now.Add(12 * time.Hour) {
			entries = append(entries, Entry{Name: now.Format("01-02T15"), Header: Header{Cluster: "ours", Reason: Scheduled, Created: now}})
			doomed := policy.surplus(entries, func(Entry) bool { return true }, now)
			entries = slices.DeleteFunc(entries, func(e Entry) bool { return slices.ContainsFunc(doomed, func(d Entry) bool { return d.Name == e.Name }) })
		}
		var kept []string
		for _, entry := range entries {
			kept = append(kept, entry.Name)
		}
		if got := strings.Join(kept, " "); got != want {
			t.Errorf("retention %d keeps %s", retention, got)
		}
	}
}

func TestARestoredCopyDeletesNoSnapshotOfTheOriginal(t *testing.T) {
	now := time.Now()
	var entries []Entry
	for i, branch := range []int64{7, 7, 0, 0} {
		entries = append(entries, Entry{Name: fmt.Sprint(i), Header: Header{Branch: branch, Reason: Scheduled, Created: now.Add(-time.Duration(i) * time.Hour)}})
	}
	for branch, want := range map[int64]string{7: "1", 0: "3"} {
		doomed := Retention{Branch: branch, Keep: 1, Reasons: []Reason{Scheduled}}.surplus(entries, func(Entry) bool { return true }, now)
		if len(doomed) != 1 || doomed[0].Name != want {
			t.Errorf("branch %d deletes %+v", branch, doomed)
		}
	}
}
