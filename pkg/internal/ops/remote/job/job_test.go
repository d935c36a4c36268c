package job

import (
	"context"
	"testing"

	"keelson.dev/keelson/pkg/internal/ops/remote"
)

func TestOutputIsRepeatedUntilItIsConfirmed(t *testing.T) {
	o := newOutput()
	_, _ = stream{to: o, dir: "/transfers/1/"}.Write([]byte("Wrote /transfers/1/a"))
	first, again := o.from(t.Context(), 0), o.from(t.Context(), 0)
	if len(again.Frames) != 1 || string(again.Frames[0].Out) != "Wrote a" || first.Next != 1 {
		t.Fatalf("got %+v and %+v", first, again)
	}
	ended, end := context.WithCancel(t.Context())
	if end(); len(o.from(ended, first.Next).Frames) != 0 {
		t.Error("a confirmed frame came again")
	}
}

func TestACommandGoesOnWhenItsCallerHasLeft(t *testing.T) {
	o := newOutput()
	o.change(func() { o.abandoned = true })
	_, _ = stream{to: o, dir: "/"}.Write(make([]byte, 5*maxKept))
	o.add(remote.Frame{Exit: new(3)})
	if got := o.from(t.Context(), 0); o.size > 2*maxKept || *got.Frames[len(got.Frames)-1].Exit != 3 {
		t.Errorf("%d bytes are kept", o.size)
	}
}

func TestACallersFileStaysInItsDirectory(t *testing.T) {
	p := process{dir: "/transfers/1"}
	for name, want := range map[string]string{"a": "/a", "../../etc/passwd": "/passwd", `C:\b\new.sha256`: "/new.sha256", "..": "", "/": ""} {
		if got := p.pathOf(name); got != p.dir+want {
			t.Errorf("%s is kept as %s", name, got)
		}
	}
}

func TestNobodyReachesAnothersCommand(t *testing.T) {
	mine := remote.Call{ID: "1", User: "a", Args: []string{"token", "create"}}
	for _, other := range []remote.Call{{ID: "1", User: "b", Args: mine.Args}, {ID: "1", User: "a", Args: []string{"token", "list"}}} {
		if nameOf(other) == nameOf(mine) {
			t.Errorf("%+v has the same process", other)
		}
	}
}
