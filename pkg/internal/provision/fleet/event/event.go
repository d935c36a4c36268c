// Package event holds the stream in which the fleet's commands report their progress, and the views of that stream. Users rely
// on its JSON form.
package event

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"keelson.dev/keelson/pkg/internal/model/token"
)

// Type is what an event is about.
type Type string

// The types. A Task is a step on one host, and a Result ends the stream.
const (
	Phase  Type = "phase"
	Task   Type = "task"
	Result Type = "result"
)

// State is what has happened to a phase, a task or the run.
type State string

// The states. Planned takes the place of a change in a dry run, and after a Warning the run goes on.
const (
	Start       State = "start"
	OK          State = "ok"
	Skipped     State = "skipped"
	Retry       State = "retry"
	Progress    State = "progress"
	Failed      State = "failed"
	Unreachable State = "unreachable"
	Planned     State = "planned"
	Warning     State = "warning"
)

// Event is one line of the stream.
type Event struct {
	Time  time.Time `json:"time"`
	Type  Type      `json:"type"`
	State State     `json:"state"`
	Phase string    `json:"phase,omitempty"`
	Host  string    `json:"host,omitempty"`
	Task  string    `json:"task,omitempty"`
	// Changed is set for a task that has changed its host or the cluster, and for a result if any has.
	Changed bool    `json:"changed,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
	Message string  `json:"message,omitempty"`
	// Output is what the host has printed.
	Output string `json:"output,omitempty"`
	Fix    string `json:"fix,omitempty"`
	Diff   string `json:"diff,omitempty"`
}

// Hidden is shown in place of a secret.
const Hidden = "(hidden)"

// leastPart is the length from which a fragment of a secret is hidden too.
const leastPart = 8

// Stream takes secrets and control characters out of events, and shows them one at a time.
type Stream struct {
	Show func(Event)

	mu      sync.Mutex
	secrets []string
}

// Hide adds to the secrets.
func (s *Stream) Hide(secrets ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Output may be cut between a secret's lines, and echo rewrites what follows a backslash.
	for _, secret := range secrets {
		for part := range strings.FieldsFuncSeq(secret, func(r rune) bool { return r == '\n' || r == '\\' }) {
			if len(part) >= leastPart {
				secrets = append(slices.Clip(secrets), part, part[1:])
			}
		}
	}
	for _, secret := range secrets {
		asJSON, _ := json.Marshal(secret) // a string has no way to fail
		for _, quoted := range []string{`"` + secret + `"`, strconv.Quote(secret), string(asJSON)} {
			if form := strings.TrimSpace(quoted[1 : len(quoted)-1]); form != "" && !slices.Contains(s.secrets, form) {
				s.secrets = append(s.secrets, form)
			}
		}
	}
	// Longest first, since one secret may contain another.
	slices.SortFunc(s.secrets, func(a, b string) int { return len(b) - len(a) })
}

// HoldsSecret reports whether text contains a secret.
func (s *Stream) HoldsSecret(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.secrets, func(secret string) bool { return strings.Contains(text, secret) })
}

// Clean removes secrets and control characters from text.
func (s *Stream) Clean(text string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clean(text)
}

func (s *Stream) clean(text string) string {
	for _, secret := range s.secrets {
		text = strings.ReplaceAll(text, secret, Hidden)
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, token.Hide(text))
}

// Emit shows an event.
func (s *Stream) Emit(e Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.Time = time.Now().UTC()
	for _, text := range []*string{&e.Task, &e.Message, &e.Output, &e.Fix, &e.Diff} {
		*text = s.clean(*text)
	}
	s.Show(e)
}
