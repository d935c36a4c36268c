package sandbox_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

func inertOptions() sandbox.Options {
	return sandbox.Options{Hosts: 2, Isolated: true, Helper: strings.NewReader("not a program")}
}

func TestStore(t *testing.T) {
	store := sandbox.Store{Dir: filepath.Join(t.TempDir(), "store")}
	names := func() string {
		all, err := store.List()
		check(t, err)
		var names []string
		for _, box := range all {
			names = append(names, box.Name())
		}
		return strings.Join(names, " ")
	}
	equal(t, "sandboxes", names(), "")
	_, err := store.Open("a")
	equal(t, "not found", errors.Is(err, sandbox.ErrNotFound), true)

	for _, name := range []string{"b", "a"} {
		_, err := store.Create(name, inertOptions())
		check(t, err)
	}
	_, err = store.Create("a", inertOptions())
	equal(t, "exists", errors.Is(err, sandbox.ErrExists), true)
	equal(t, "sandboxes", names(), "a b")

	old, err := store.Open("a")
	check(t, err)
	equal(t, "pid", old.Hosts()[1].PID(), 0)
	_, err = old.Host("host3")
	equal(t, "error", fmt.Sprint(err), `host "host3" not found; sandbox "a" has host1 to host2`)
	equal(t, "up without a helper fails", old.Up(t.Context()) != nil, true)
	check(t, old.Remove(t.Context()))
	equal(t, "sandboxes", names(), "b")

	// A handle on a removed sandbox has no power over its successor.
	_, err = store.Create("a", inertOptions())
	check(t, err)
	check(t, old.Remove(t.Context()))
	equal(t, "sandboxes", names(), "a b")
}

func TestCreateRefuses(t *testing.T) {
	store := sandbox.Store{Dir: t.TempDir()}
	check(t, os.MkdirAll(filepath.Join(store.Dir, "foreign", "data"), 0o700))
	for _, c := range []struct {
		name   string
		change func(*sandbox.Options)
		want   string
	}{
		{"../up", nil, "not a sandbox name"},
		{"", nil, "not a sandbox name"},
		{strings.Repeat("a", 64), nil, "not a sandbox name"},
		{"foreign", nil, "holds files and is not a sandbox"},
		{"a", func(o *sandbox.Options) { o.Hosts = 0 }, "choose from 1 to 244"},
		{"a", func(o *sandbox.Options) { o.Hosts = 245 }, "choose from 1 to 244"},
		{"a", func(o *sandbox.Options) { o.APIPort = 65536 }, "not a port"},
		{"a", func(o *sandbox.Options) { o.Executable = "/no/such" }, "store the keelson executable"},
		{"a", func(o *sandbox.Options) { o.Helper = iotest.ErrReader(io.ErrUnexpectedEOF) }, "store the helper"},
	} {
		options := inertOptions()
		if c.change != nil {
			c.change(&options)
		}
		_, err := store.Create(c.name, options)
		contains(t, fmt.Sprint(err), c.want)
	}
	left, err := filepath.Glob(filepath.Join(store.Dir, "*"))
	check(t, err)
	equal(t, "what is left", strings.Join(left, " "), filepath.Join(store.Dir, "foreign"))
}

func TestOpenRefuses(t *testing.T) {
	store := sandbox.Store{Dir: t.TempDir()}
	box, err := store.Create("a", inertOptions())
	check(t, err)
	for content, want := range map[string]string{
		`{"format": 2, "config": []}`: "has format 2, not 1",
		`{"format": 1`:                "is damaged",
	} {
		check(t, os.WriteFile(filepath.Join(box.Dir(), "sandbox.json"), []byte(content), 0o600))
		_, err := store.Open("a")
		contains(t, fmt.Sprint(err), want)
	}
}
