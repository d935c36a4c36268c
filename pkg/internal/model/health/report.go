package health

import (
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/component"
)

// A node keeps its Report on its Node: as JSON in this annotation, and as text in this condition.
const (
	ReportAnnotation = "keelson.dev/problems"
	ReportCondition  = "KeelsonProblem"
	// ReasonErrors is the condition's reason while the node is not healthy.
	ReasonErrors = "HasErrors"
)

// ReportVersion is the format of a Report.
const ReportVersion = 1

const (
	maxReported, maxReportedText = 20, 1000
	// startGrace is how many seconds a start or reload may wait for something before that is a problem.
	startGrace = 20
)

// Report is what a node tells the cluster about its own problems.
type Report struct {
	Version  int        `json:"version"`
	Problems []Reported `json:"problems,omitempty"`
}

// Reported is one problem of a Report. Its message is one line, and Detail has the rest.
type Reported struct {
	Problem
	// Component is set if the problem is that this component fails.
	Component string `json:"component,omitempty"`
	Detail    string `json:"detail,omitempty"`
}

// Report reduces a status to its causes, errors first. redact removes secrets from a text.
func (s Status) Report(redact func(string) string) Report {
	var all []Reported
	for _, p := range s.Problems {
		r := Reported{Problem: p}
		r.Message, r.Detail, _ = strings.Cut(p.Message, "\n")
		r.Message = strings.TrimSuffix(r.Message, "; its last lines:")
		all = append(all, r)
	}
	stuck := slices.IndexFunc(s.Steps, func(step Step) bool {
		return step.State == StepRunning && step.WaitingFor != "" && step.Seconds >= startGrace
	})
	noQuorum := slices.ContainsFunc(s.Problems, func(p Problem) bool { return p.Code == CodeNoQuorum })
	for _, c := range s.Components {
		waitsForOthers := noQuorum && c.Name == component.Etcd && c.PID != 0
		if !c.Healthy && c.Cause == "" && !waitsForOthers && (s.Phase == Running || stuck >= 0) {
			all = append(all, Reported{Problem{Code: CodeUnhealthy, Severity: Error, Message: c.Name + " is failing"}, c.Name, c.Detail})
		}
	}
	if stuck >= 0 && !slices.ContainsFunc(all, Reported.IsError) {
		all = append(all, Reported{Problem: Problem{Code: CodeWaiting, Severity: Warning, Message: "the node waits for " + s.Steps[stuck].WaitingFor}, Detail: s.Steps[stuck].Detail})
	}
	slices.SortStableFunc(all, func(a, b Reported) int { return strings.Compare(string(a.Severity), string(b.Severity)) })
	all = all[:min(len(all), maxReported)]
	for i := range all {
		for _, text := range []*string{&all[i].Message, &all[i].Detail, &all[i].Fix} {
			*text = Shorten(redact(*text))
		}
	}
	return Report{ReportVersion, all}
}

// IsError reports whether the problem keeps the node from being healthy.
func (r Reported) IsError() bool { return r.Severity == Error }

// Resembles reports whether two reports name the same problems, whatever their details and figures are.
func (r Report) Resembles(other Report) bool {
	return r.Version == other.Version && slices.EqualFunc(r.Problems, other.Problems, func(a, b Reported) bool {
		return a.Code == b.Code && a.Severity == b.Severity && withoutNumbers(a.Message) == withoutNumbers(b.Message)
	})
}

// Shorten fits a text into a report. It cuts from the middle, because a failure's cause is often in a log's last line.
func Shorten(text string) string {
	if len(text) <= maxReportedText {
		return text
	}
	const head, gap = maxReportedText / 4, "\n...\n"
	return strings.ToValidUTF8(text[:head]+gap+text[len(text)-(maxReportedText-head-len(gap)):], "")
}
