package control

import (
	"bufio"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// maxEventsSize is where the file of events starts again from nothing.
	maxEventsSize = 1 << 20
	eventsPoll    = 50 * time.Millisecond
)

// Event is one thing that a supervisor or a launcher has done.
type Event struct {
	// Text is a sentence for people. It is empty in the first event of a stream, which only gives the cursor.
	Text string `json:"text,omitempty"`
	// Level is "INFO", "WARN" or "ERROR".
	Level slog.Level `json:"level"`
	// Cursor is where to go on after a broken connection.
	Cursor int64 `json:"cursor,omitempty"`
}

// Events is the path of a node's recent events. They are in a file under /run, because an upgrade passes through a supervisor,
// a launcher and a candidate, and a command must see the events of all three.
type Events string

// EventsAt returns the events of a node.
func EventsAt(l layout.Layout) Events { return Events(filepath.Join(l.RunDir, "events.jsonl")) }

// Add stores an event. If that fails, commands only show less.
func (e Events) Add(level slog.Level, text string) {
	file, err := os.OpenFile(string(e), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	if e.size() > maxEventsSize {
		_ = file.Truncate(0)
	}
	_ = json.NewEncoder(file).Encode(Event{Text: text, Level: level})
}

func (e Events) size() int64 {
	if info, err := os.Stat(string(e)); err == nil {
		return info.Size()
	}
	return 0
}

// after returns the whole events that follow a cursor, and the cursor that follows them.
func (e Events) after(cursor int64) (events []Event, next int64) {
	if size := e.size(); size == cursor {
		return nil, cursor
	} else if size < cursor {
		cursor = 0
	}
	file, err := os.Open(string(e))
	if err != nil {
		return nil, cursor
	}
	defer file.Close()
	for lines := bufio.NewReader(io.NewSectionReader(file, cursor, 2*maxEventsSize)); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return events, cursor
		}
		cursor += int64(len(line))
		if event := (Event{Cursor: cursor}); json.Unmarshal(line, &event) == nil {
			events = append(events, event)
		}
	}
}

// ServeHTTP sends the events after the query's cursor, one JSON object a line; without a cursor, those from now on. With the
// query "follow" it goes on until the caller leaves.
func (e Events) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	cursor, err := strconv.ParseInt(r.FormValue("cursor"), 10, 64)
	if err != nil || cursor < 0 {
		cursor = e.size()
	}
	out := json.NewEncoder(w)
	_ = out.Encode(Event{Cursor: cursor})
	for {
		var events []Event
		events, cursor = e.after(cursor)
		for _, event := range events {
			_ = out.Encode(event) // the flush fails too
		}
		if http.NewResponseController(w).Flush() != nil || !r.URL.Query().Has("follow") || retry.Sleep(r.Context(), eventsPoll) != nil {
			return
		}
	}
}
