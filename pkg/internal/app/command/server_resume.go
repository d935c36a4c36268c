package command

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"syscall"
	"time"
)

// startVariable passes a start's state to the installed copy of the binary, which continues the start.
const startVariable = "_KEELSON_START"

// startOf is when a supervisor's start began, and whether preflight has passed since.
type startOf struct {
	At      time.Time `json:"at"`
	Checked bool      `json:"checked,omitempty"`
}

// resumedStart returns the start that this process continues, or else a new start.
func resumedStart() startOf {
	start := startOf{At: time.Now()}
	_ = json.Unmarshal([]byte(os.Getenv(startVariable)), &start) // usually the variable is not set
	_ = os.Unsetenv(startVariable)
	return start
}

// resumeIn replaces this process with a copy of its binary. The process id and the command line stay.
func resumeIn(ctx context.Context, path string, start startOf) error {
	text, err := json.Marshal(start)
	// Stop here if a signal has already arrived, because the new program would never see it.
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, os.Args, append(os.Environ(), startVariable+"="+string(text))))
}
