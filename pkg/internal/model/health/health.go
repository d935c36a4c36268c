// Package health holds the types in which a node reports on itself. Their JSON is a stable interface for users.
package health

import (
	"slices"
	"strings"
)

// Severity says whether a problem stops the node.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Problem is one finding. Programs should match on Code, which never changes; the wording may change.
type Problem struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Message  string   `json:"message"`
	Fix      string   `json:"fix,omitempty"`
}

func (p Problem) String() string {
	text := string(p.Severity) + ": " + p.Message
	if p.Fix != "" {
		text += "\n  fix: " + strings.ReplaceAll(p.Fix, "\n", "\n       ")
	}
	return text
}

// Problems is a list of findings. As an error, it names them all.
type Problems []Problem

// Only returns the problems of one severity.
func (ps Problems) Only(severity Severity) Problems {
	var only Problems
	for _, p := range ps {
		if p.Severity == severity {
			only = append(only, p)
		}
	}
	return only
}

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// Phase is where a supervisor is in its life.
type Phase string

// The phases.
const (
	Stopped   Phase = "stopped"
	Starting  Phase = "starting"
	Running   Phase = "running"
	Reloading Phase = "reloading"
)

// Status is a node's report on itself.
type Status struct {
	Healthy    bool        `json:"healthy"`
	Phase      Phase       `json:"phase"`
	Node       string      `json:"node,omitempty"`
	Role       string      `json:"role,omitempty"`
	Address    string      `json:"address,omitempty"`
	Version    string      `json:"version,omitempty"`
	Build      string      `json:"build,omitempty"`
	Profile    string      `json:"profile,omitempty"`
	PID        int         `json:"pid,omitempty"`
	Components []Component `json:"components"`
	Steps      []Step      `json:"steps"`
	Problems   Problems    `json:"problems"`
	// Etcd is set on a server.
	Etcd *Quorum `json:"etcd,omitempty"`
	// Dashboard is set on a server that serves the dashboard.
	Dashboard *Dashboard `json:"dashboard,omitempty"`
}

// RestartedSince names the components whose process or container has changed since an earlier status.
func (s Status) RestartedSince(before Status) (names []string) {
	for _, c := range s.Components {
		if !slices.ContainsFunc(before.Components, func(was Component) bool {
			return was.Name == c.Name && was.PID == c.PID && was.Container == c.Container
		}) {
			names = append(names, c.Name)
		}
	}
	return names
}

// Dashboard holds the dashboard's URL and certificate path.
type Dashboard struct {
	URL string `json:"url"`
	// Certificate is the path of the dashboard's serving certificate.
	Certificate string `json:"certificate"`
}

// Quorum is the state of etcd, as one server sees it.
type Quorum struct {
	// Held is set when enough voters are healthy for writes.
	Held bool `json:"quorum"`
	// Voters is the number of members that are not learners. Healthy is the number of healthy voters.
	Voters  int `json:"voters"`
	Healthy int `json:"healthy"`
	// Tolerates is how many more voters may fail.
	Tolerates int      `json:"tolerates"`
	Members   []Member `json:"members"`
}

// The roles of a member.
const (
	Leader  = "leader"
	Voter   = "voter"
	Learner = "learner"
)

// Member is one member of etcd.
type Member struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Role    string `json:"role"`
	Healthy bool   `json:"healthy"`
	Detail  string `json:"detail,omitempty"`
}

// Component is the present state of one part of the node.
type Component struct {
	Name    string `json:"name"`
	Healthy bool   `json:"healthy"`
	// PID is set for a child of the supervisor, and Container for a static pod.
	PID       int    `json:"pid,omitempty"`
	Container string `json:"container,omitempty"`
	Restarts  int    `json:"restarts"`
	// Detail says what is wrong, and may end with the last lines of the log.
	Detail string `json:"detail,omitempty"`
	// Cause names an unhealthy component that this component needs. This component's own symptoms are then left out.
	Cause string `json:"cause,omitempty"`
}

// StepState is how far a step of start-up has come.
type StepState string

// The states of a step.
const (
	StepPending StepState = "pending"
	StepRunning StepState = "running"
	StepDone    StepState = "done"
	StepFailed  StepState = "failed"
)

// Step is one step of the latest start-up or reload.
type Step struct {
	Name       string    `json:"name"`
	State      StepState `json:"state"`
	WaitingFor string    `json:"waitingFor,omitempty"`
	Detail     string    `json:"detail,omitempty"`
	Seconds    float64   `json:"seconds"`
}
