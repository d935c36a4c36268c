package supervise

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func expectFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	got := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		must(t, err)
		got[entry.Name()] = string(content)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRotationKeepsThreeFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/notes", []byte("no log"), 0o600))
	must(t, os.WriteFile(dir+"/small.log", []byte("1234"), 0o600))
	log, err := OpenLog(dir, "a")
	must(t, err)
	defer log.Close()
	for n := range 5 {
		fmt.Fprint(log, "line ", n)
		must(t, RotateLogs(dir, 4))
	}
	fmt.Fprint(log, "last")
	expectFiles(t, dir, map[string]string{
		"notes": "no log", "small.log": "1234", "a.log": "last", "a.log.1": "line 4", "a.log.2": "line 3", "a.log.3": "line 2",
	})
}

func TestRotationLosesNothingOfABusyWriter(t *testing.T) {
	const limit = 64 << 10
	dir := t.TempDir()
	log, err := OpenLog(dir, "a")
	must(t, err)
	defer log.Close()
	_, err = log.Write(make([]byte, limit+1))
	must(t, err)
	if err := unix.Fallocate(int(log.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, 0, limit); err != nil {
		t.Skipf("this file system cannot collapse ranges: %v", err)
	}
	must(t, log.Truncate(0))

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	written := make(chan []byte, 1)
	go func() {
		var all []byte
		for n := 0; ctx.Err() == nil; n++ {
			line := fmt.Appendf(nil, "line %d\n", n)
			_, _ = log.Write(line)
			all = append(all, line...)
		}
		written <- all
	}()
	eventually(t, "three rotations", func() bool {
		must(t, RotateLogs(dir, limit))
		_, err := os.Stat(RotatedPath(log.Name(), KeptLogs))
		return err == nil
	})
	stop()
	want := <-written
	var got []byte
	for _, suffix := range []string{".3", ".2", ".1", ""} {
		part, err := os.ReadFile(log.Name() + suffix)
		must(t, err)
		got = append(got, part...)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("the files hold %d bytes, which are not the %d written", len(got), len(want))
	}
}

func TestReaderPutsRotationOffWithinBounds(t *testing.T) {
	dir := t.TempDir()
	path := LogPath(dir, "a")
	must(t, os.WriteFile(path, []byte("12345678"), 0o600))
	resume, err := PauseRotation(t.Context(), path)
	must(t, err)
	defer resume()
	must(t, RotateLogs(dir, 4))
	expectFiles(t, dir, map[string]string{"a.log": "12345678"})
	must(t, RotateLogs(dir, 3))
	expectFiles(t, dir, map[string]string{"a.log": "", "a.log.1": "12345678"})
}

func TestReaderWaitsForARotation(t *testing.T) {
	log, err := OpenLog(t.TempDir(), "a")
	must(t, err)
	defer log.Close()
	must(t, unix.Flock(int(log.Fd()), unix.LOCK_EX))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := PauseRotation(ctx, log.Name()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestLastLines(t *testing.T) {
	const launch, many = launchLine + "now\n", "1\n2\n3\n4\n5\n6\n7\n8\n9\n"
	for _, test := range []struct{ name, log, want string }{
		{"empty", "", ""},
		{"the last run only", launch + "old\n" + launch + "a\n \nb", "a b"},
		{"the next run has said nothing", launch + "a\n" + launch, "a"},
		{"many", many, "2 3 4 5 6 7 8 9"},
		{"a usage text hides the error", "Error: flag\n" + many, "Error: flag ... 2 3 4 5 6 7 8 9"},
		{"a long line is cut between characters", "a" + strings.Repeat("é", 300), "a" + strings.Repeat("é", 199) + "..."},
		{"a line starts before the tail", strings.Repeat("x", tailBytes) + "\na\n", "a"},
	} {
		path := filepath.Join(t.TempDir(), "log")
		must(t, os.WriteFile(path, []byte(test.log), 0o600))
		lines := LastLines(path)
		unmarked := slices.ContainsFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "  | ") })
		if got := strings.ReplaceAll(strings.Join(lines, " "), "  | ", ""); got != test.want || unmarked {
			t.Errorf("%s: got %q, want %q", test.name, lines, test.want)
		}
	}
}
