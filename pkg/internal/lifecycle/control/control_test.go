package control

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// node returns a layout whose socket has a short path.
func node(t *testing.T) layout.Layout {
	root, err := os.MkdirTemp("", "")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	l := layout.Under(root, "/var/lib/keelson")
	if err := errors.Join(os.MkdirAll(l.RunDir, 0o700), os.MkdirAll(l.DataDir, 0o700)); err != nil {
		t.Fatal(err)
	}
	return l
}

func serve(t *testing.T, l layout.Layout, s Supervisor) (stop func()) {
	stop, err := Serve(t.Context(), l, s)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return stop
}

func TestProgressOutlastsARestart(t *testing.T) {
	l := node(t)
	events, stop := EventsAt(l), serve(t, l, nil)
	events.Add(slog.LevelInfo, "before the request")
	var (
		shown []string
		first = make(chan struct{})
	)
	err := At(l).Follow(t.Context(), func(e Event) {
		if shown = append(shown, e.Level.String()+" "+e.Text); len(shown) == 1 {
			close(first)
		}
	}, func() error {
		events.Add(slog.LevelInfo, "streamed")
		return nil
	}, func() bool {
		<-first // so it has arrived while the work goes on
		stop()
		events.Add(slog.LevelWarn, "while nobody served\nin two lines")
		serve(t, l, nil)
		events.Add(slog.LevelInfo, "at the very end")
		return true
	})
	if want := []string{"INFO streamed", "WARN while nobody served\nin two lines", "INFO at the very end"}; err != nil || !slices.Equal(shown, want) {
		t.Errorf("got %q and %v", shown, err)
	}
}

func TestEventsTakeLimitedRoom(t *testing.T) {
	events := EventsAt(node(t))
	for events.size() <= maxEventsSize {
		events.Add(slog.LevelInfo, strings.Repeat("x", 100<<10))
	}
	cursor := events.size()
	events.Add(slog.LevelInfo, "next")
	if got, _ := events.after(cursor); events.size() > 100 || len(got) != 1 || got[0].Text != "next" {
		t.Errorf("got %d events in %d bytes", len(got), events.size())
	}
}

type failingSupervisor struct{ Supervisor }

func (failingSupervisor) RestartComponent(_ context.Context, name string) error {
	return errors.New("no " + name)
}

func TestFailuresReachTheCaller(t *testing.T) {
	l := node(t)
	if status, err := At(l).Status(t.Context()); err != nil || status.Phase != health.Stopped || status.Healthy {
		t.Errorf("without a supervisor: got %+v and %v", status, err)
	}
	serve(t, l, failingSupervisor{})
	if err := At(l).RestartComponent(t.Context(), "a/b"); err == nil || !strings.Contains(err.Error(), "no a/b") {
		t.Errorf("got %v", err)
	}
}
