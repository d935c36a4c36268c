// Package logtext is Keelson's handler for log/slog. It writes each record as a sentence for people to read.
//
// A warning starts with "warning: ", and an error with "error: ". The attribute "error" follows the message after a colon.
// Other attributes are not part of the sentence; the journal gets them as fields. Every level is written. Debug marks
// routine lines, which a command leaves out when it shows the supervisor's progress.
package logtext

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"slices"
	"sync"
)

// Entry is one record, as text.
type Entry struct {
	Level  slog.Level
	Text   string
	Fields map[string]string
}

// New returns a logger that hands each entry to write, which must be safe for concurrent use.
func New(write func(Entry)) *slog.Logger { return slog.New(handler{write: write}) }

// To returns a logger that prints a line for each entry.
func To(w io.Writer) *slog.Logger {
	var mu sync.Mutex
	return New(func(entry Entry) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(w, entry.Text)
	})
}

// WithTime is To for a daemon's own log, whose lines start with the time.
func WithTime(w io.Writer) *slog.Logger {
	lines := log.New(w, "", log.LstdFlags|log.Lmicroseconds)
	return New(func(entry Entry) { lines.Print(entry.Text) })
}

type handler struct {
	write func(Entry)
	attrs []slog.Attr
}

func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.write, slices.Concat(h.attrs, attrs)}
}

// WithGroup has no effect, since the journal's fields are flat.
func (h handler) WithGroup(string) slog.Handler { return h }

func (h handler) Handle(_ context.Context, record slog.Record) error {
	entry := Entry{Level: record.Level, Text: record.Message, Fields: map[string]string{}}
	for _, attr := range slices.AppendSeq(slices.Clone(h.attrs), record.Attrs) {
		if attr.Key == "error" {
			entry.Text += ": " + attr.Value.String()
		} else {
			entry.Fields[attr.Key] = attr.Value.String()
		}
	}
	switch {
	case record.Level >= slog.LevelError:
		entry.Text = "error: " + entry.Text
	case record.Level >= slog.LevelWarn:
		entry.Text = "warning: " + entry.Text
	}
	h.write(entry)
	return nil
}
