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

// startVariable carries a start over to the installed copy of the binary, which goes on with it.
const startVariable = "_KEELSON_START"

// startOf is when a supervisor's start began, and whether preflight has passed since.
type startOf struct {
	At      time.Time `json:"at"`
	Checked bool      `json:"checked,omitempty"`
}

// resumedStart returns the start that this process goes on with, or else a new one.
func resumedStart() startOf {
	start := startOf{At: time.Now()}
	_ = json.Unmarshal([]byte(os.Getenv(startVariable)), &start) // mostly it is not set
	_ = os.Unsetenv(startVariable)
	return start
}

// resumeIn replaces this process with a copy of its binary. The process id and the command line stay.
func resumeIn(ctx context.Context, path string, start startOf) error {
	text, err := json.Marshal(start)
	// The copy would not hear of a signal that has come already.
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, os.Args, append(os.Environ(), startVariable+"="+string(text))))
}
