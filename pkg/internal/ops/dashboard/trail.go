package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
)

// record writes a line to the audit log. A caller that acts only after record has succeeded never acts unrecorded.
func (v *visit) record(action, target string) error {
	file, err := os.OpenFile(v.Trail, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		err = errors.Join(json.NewEncoder(file).Encode(struct {
			Version int       `json:"version"`
			Time    time.Time `json:"time"`
			User    string    `json:"user"`
			SignIn  string    `json:"signIn"`
			From    string    `json:"from"`
			Action  string    `json:"action"`
			Target  string    `json:"target,omitempty"`
		}{1, time.Now().UTC(), v.User, v.ID, ratelimit.Source(v.r).String(), action, target}), file.Sync(), file.Close())
	}
	if err != nil {
		return fmt.Errorf("this is not done, since the audit log cannot be written: %w", err)
	}
	return nil
}
