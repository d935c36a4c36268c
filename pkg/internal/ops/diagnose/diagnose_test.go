package diagnose

import (
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

func TestRedact(t *testing.T) {
	for _, text := range []string{
		"a\n-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\nhunter2",
		"https://ada:hunter2@proxy:3128", "Authorization: Bearer hunter2hunter2", "eyJhbGciOiJSUzI1.eyJhdWQiOlsi.hunter2",
		`{"password":"hunter2"}`, `msg="{\"token\": \"hunter2\"}"`, "--client-secret=hunter2", "AWS_SECRET_ACCESS_KEY=hunter2", "?X-Amz-Signature=hunter2&a=b",
		"keelson-recovery-1-hunter2",
	} {
		if got := Redact(text); strings.Contains(got, "hunter2") {
			t.Errorf("%q stays %q", text, got)
		}
	}
	const plain = "cannot read the token: no such file; see https://10.0.0.1:6443/api/v1/secrets"
	if got := Redact(plain); got != plain {
		t.Errorf("got %q", got)
	}
}

func TestFind(t *testing.T) {
	l := layout.Under(t.TempDir(), "/data")
	for name, log := range map[string]string{"etcd": "slow fdatasync\nwalpb: crc mismatch\n", "kubelet": "inotify_init: too many open files\n"} {
		if err := atomicfile.WriteFile(supervise.LogPath(l.LogDir, name), []byte(log), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var codes []string
	found := Find(l, health.Status{Phase: health.Stopped}, time.Now())
	for _, problem := range found {
		codes = append(codes, string(problem.Code))
	}
	codes = slices.DeleteFunc(codes, func(code string) bool { return code == "disk-space" })
	if !slices.Equal(codes, []string{"database-damaged", "slow-disk", "inotify-limit"}) || !strings.Contains(found[0].Message, "/data/etcd/member/wal") {
		t.Errorf("got %v", found)
	}
}
