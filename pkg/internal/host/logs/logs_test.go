package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func newLayout(t *testing.T) layout.Layout { return layout.Under(t.TempDir(), "/data") }

func add(t *testing.T, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	must(t, err)
	_, err = file.WriteString(text)
	must(t, errors.Join(err, file.Close()))
}

func containerLog(l layout.Layout, name string) string {
	return filepath.Join(l.PodLogDir, "kube-system_coredns-abc_uid", "coredns", name)
}

func full(text string) string    { return "2030-06-01T12:00:00Z stdout F " + text + "\n" }
func partial(text string) string { return "2030-06-01T12:00:00Z stdout P " + text + "\n" }

func expectPrinted(t *testing.T, source Source, wants map[int]string) {
	t.Helper()
	for count, want := range wants {
		var got strings.Builder
		if must(t, source.Print(t.Context(), &got, count, false)); got.String() != want {
			t.Errorf("the last %d: got %q, want %q", count, got.String(), want)
		}
	}
}

func TestLastLinesAcrossRotatedFiles(t *testing.T) {
	l := newLayout(t)
	for suffix, text := range map[string]string{".3": "one\ntw", ".2": "o\nthree\n", ".1": "four\nfi", "": "ve\nsix\n"} {
		add(t, supervise.LogPath(l.LogDir, "etcd")+suffix, text)
	}
	const all = "one\ntwo\nthree\nfour\nfive\nsix\n"
	expectPrinted(t, Child(l, "etcd"), map[int]string{
		0: "", 1: "six\n", 2: "five\nsix\n", 3: "four\nfive\nsix\n", 5: "two\nthree\nfour\nfive\nsix\n", 6: all, 7: all, -1: all,
	})
}

func TestNoLogYet(t *testing.T) {
	l := newLayout(t)
	for _, source := range []Source{Child(l, "etcd"), Pod(l, "coredns")} {
		if err := source.Print(t.Context(), new(bytes.Buffer), 1, false); fmt.Sprint(err) != "it has no log yet" {
			t.Errorf("got %v", err)
		}
	}
}

func TestContainerFormat(t *testing.T) {
	l := newLayout(t)
	for i, file := range [][2]string{
		{"9.log.20300601-110000.gz", "compressed\n"},
		{"9.log.20300601-120000", full("rotated") + partial("in ")},
		{"9.log", partial("three ") + full("pieces") + full("")},
		{"10.log", "garbled\n" + full(" next  run") + "2030-06-01T12:00:00Z stdout F half writ"},
	} {
		add(t, containerLog(l, file[0]), file[1])
		must(t, os.Chtimes(containerLog(l, file[0]), time.Time{}, time.Unix(int64(1+i), 0)))
	}
	add(t, filepath.Join(l.PodLogDir, "shop_coredns-abc_uid/coredns/0.log"), full("a user's pod"))
	const last4 = "in three pieces\n\ngarbled\n next  run\n"
	expectPrinted(t, Pod(l, "coredns"), map[int]string{1: " next  run\n", 4: last4, -1: "rotated\n" + last4})
}

// following runs a story beside a follower, on synctest's clock. expect lets it look once, and compares what is new.
func following(t *testing.T, source Source, count int, story func(t *testing.T, expect func(string))) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error)
		go func() { result <- source.Print(ctx, &out, count, true) }()
		defer func() { cancel(); must(t, <-result) }()
		synctest.Wait()
		story(t, func(want string) {
			t.Helper()
			time.Sleep(followInterval)
			synctest.Wait()
			if got := out.String(); got != want {
				t.Fatalf("got %d bytes %.60q, want %d bytes %.60q", len(got), got, len(want), want)
			}
			out.Reset()
		})
	})
}

func TestFollowAcrossRotations(t *testing.T) {
	l := newLayout(t)
	path := supervise.LogPath(l.LogDir, "etcd")
	add(t, path+".1", "older\n")
	add(t, path, "old\nlast\n")
	following(t, Child(l, "etcd"), 1, func(t *testing.T, expect func(string)) {
		expect("last\n")
		random, n := rand.New(rand.NewPCG(1, 1)), 0
		for range 30 {
			// Between two looks the log may be rotated several times, and may grow past where it was.
			var written []byte
			for range random.IntN(supervise.KeptLogs + 1) {
				start := len(written)
				for range random.IntN(10000) {
					n++
					written = fmt.Appendf(written, "line %d\n", n)
				}
				add(t, path, string(written[start:]))
				if random.IntN(3) > 0 {
					must(t, supervise.RotateLogs(l.LogDir, 64<<10))
				}
			}
			expect(string(written))
		}
	})
}

func TestFollowALogThatIsMadeEmptiedAndReplaced(t *testing.T) {
	l := newLayout(t)
	path := supervise.LogPath(l.LogDir, "etcd")
	following(t, Child(l, "etcd"), 0, func(t *testing.T, expect func(string)) {
		expect("")
		add(t, path, "first\n")
		expect("first\n")
		must(t, os.Truncate(path, 0))
		add(t, path, "a\n")
		expect("a\n")
		must(t, os.Remove(path))
		add(t, path, "a new file\n")
		expect("a new file\n")
	})
}

func TestFollowAcrossContainerFiles(t *testing.T) {
	l := newLayout(t)
	first, second, third := containerLog(l, "0.log"), containerLog(l, "1.log"), containerLog(l, "2.log")
	add(t, first, full("a")+full("b")[:10])
	following(t, Pod(l, "coredns"), -1, func(t *testing.T, expect func(string)) {
		expect("a\n")
		add(t, first, full("b")[10:]+partial("c"))
		expect("b\nc")

		add(t, first, full(" before the rotation"))
		must(t, os.Rename(first, first+".20300601-120000"))
		add(t, first, full("after it"))
		expect(" before the rotation\nafter it\n")

		add(t, first, full("last words"))
		add(t, second, full("second run"))
		expect("last words\nsecond run\n")

		// A file system may give the new file the inode of the deleted one.
		add(t, second, full("unread"))
		must(t, os.Remove(second))
		add(t, third, full("the third run, which says more"))
		expect("unread\nthe third run, which says more\n")
		expect("")
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
