// Package trail writes the logs that say who has done what, through the dashboard or from another host.
package trail

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"
)

// Entry is one line of such a log, as JSON.
type Entry struct {
	Version int       `json:"version"`
	Time    time.Time `json:"time"`
	User    string    `json:"user"`
	// SignIn and From are the dashboard's. Node is where a command from another host runs.
	SignIn string `json:"signIn,omitempty"`
	From   string `json:"from,omitempty"`
	Node   string `json:"node,omitempty"`
	Action string `json:"action"`
	Target string `json:"target,omitempty"`
}

// Record appends an entry to a log. A caller that acts only after Record has succeeded never acts unrecorded.
func Record(path string, e Entry) error {
	e.Version, e.Time = 1, time.Now().UTC()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(e), file.Sync(), file.Close())
	}
	if err != nil {
		return fmt.Errorf("this is not done, since the audit log cannot be written: %w", err)
	}
	return nil
}
