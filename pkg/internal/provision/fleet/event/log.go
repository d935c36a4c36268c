package event

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
)

// JSON shows each event as one line.
func JSON(out io.Writer) func(Event) {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(e Event) { _ = encoder.Encode(e) } // a reader that has left does not end the run
}

// Log shows the events of tasks, and the result, as lines with the time.
func Log(out io.Writer) func(Event) {
	return func(e Event) {
		if e.Type == Result {
			fmt.Fprintln(out, e.Message)
		} else if e.Type == Task && (e.State != Start || e.Changed) {
			fmt.Fprint(out, e.Time.Local().Format("15:04:05 "), e.describe())
		}
	}
}

// Troubles shows only what has gone wrong. It is for a command that prints its own result.
func Troubles(out io.Writer) func(Event) {
	return func(e Event) {
		if e.Type == Task && e.isTrouble() {
			fmt.Fprint(out, e.describe())
		}
	}
}

func (e Event) isTrouble() bool {
	return e.State == Failed || e.State == Unreachable || e.State == Warning
}

// describe formats a task's event in full, on several lines.
func (e Event) describe() string {
	text := fmt.Sprintf("[%s] %s: %s: %s", e.Phase, cmp.Or(e.Host, "cluster"), e.Task, e.State)
	if e.Seconds >= 1 {
		text += fmt.Sprintf(" in %.0fs", e.Seconds)
	}
	if e.Message != "" {
		text += ": " + strings.ReplaceAll(e.Message, "\n", "\n    ")
	}
	text += "\n"
	for _, part := range [][2]string{{"  | ", e.Output}, {"  ", e.Diff}, {"  fix: ", e.Fix}} {
		for line := range strings.Lines(part[1]) {
			text += part[0] + strings.TrimSuffix(line, "\n") + "\n"
		}
	}
	return text
}
