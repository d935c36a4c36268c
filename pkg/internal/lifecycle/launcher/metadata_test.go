package launcher

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

func TestAMinorUpgradeIsHeldUntilItIsReleased(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	id := func(letter string) string { return strings.Repeat(letter, 16) }
	move := func(letter, kubernetes, etcd, previous, held string) {
		t.Helper()
		info := version.Info{Build: id(letter), Kubernetes: kubernetes, Etcd: etcd}
		if MetadataFor(l, info, clusterinfo.Agent).Held != "" && Committed(l) != info.Build {
			t.Error("an agent holds a build")
		}
		must(t, MetadataFor(l, info, clusterinfo.Server).Save(l))
		must(t, Commit(l, info.Build))
		if note := Current(l); note.Previous != id(previous) || note.Held != id(held) || Base(l).Build != id(cmp.Or(held, letter)) {
			t.Errorf("at %s: %+v", letter, note)
		}
	}
	move("a", "v1.36.1", "v3.6.1", "", "")
	move("b", "v1.36.2", "v3.6.2", "a", "")
	move("c", "v1.37.0", "v3.6.2", "b", "b")
	move("d", "v1.37.1", "v3.6.2", "c", "b")
	move("c", "v1.37.0", "v3.6.2", "b", "b") // two rollbacks
	move("b", "v1.36.2", "v3.6.2", "", "")
	move("e", "v1.36.2", "v3.7.0", "b", "b")
	must(t, Release(l))
	move("e", "v1.36.2", "v3.7.0", "", "")
}

func TestTheProfilesFilesGoBackFirst(t *testing.T) {
	f := newFixture(t, "exits")
	path := filepath.Join(f.Layout.K8sConfigDir, "policy.yaml")
	must(t, atomicfile.WriteFile(path, []byte("old"), 0o640))
	prepared := 0
	f.ConfigFiles, f.Prepare = []string{"policy.yaml", "absent.yaml"}, func(context.Context, string, Terms) error { prepared++; return nil }
	f.Log = logtext.New(func(entry logtext.Entry) {
		if strings.HasPrefix(entry.Text, "trying") {
			must(t, os.WriteFile(path, []byte("the candidate's"), 0o640))
		}
	})
	must(t, f.Settle(t.Context()))
	if content, _ := os.ReadFile(path); string(content) != "old" || prepared != 1 {
		t.Errorf("it holds %q, after %d preparations", content, prepared)
	}
}

func TestACandidateThatIsRefusedNeverRuns(t *testing.T) {
	f := newFixture(t, "works")
	must(t, Try(f.Layout, f.candidate, Terms{Order: "o1"}))
	f.Prepare = func(context.Context, string, Terms) error { return errors.New("it is a downgrade") }
	must(t, f.Settle(t.Context()))
	if got := Latest(f.Layout); f.starts() != "" || got != (Trial{Candidate: f.candidate, Order: "o1", Attempts: 1, Rejected: "it is a downgrade"}) || !slices.Equal(PassedOver(f.Layout), []string{f.old}) {
		t.Errorf("got %+v, after the starts %q", got, f.starts())
	}
}
