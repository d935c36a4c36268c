// Package audit defines what an audit check is, runs checks against the node on this host, and writes the report.
// It changes nothing.
package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Result is the outcome of a check.
type Result int

// The results. The zero value is none of them, and counts as a failure.
const (
	Pass Result = iota + 1
	Fail
	Warn
	Manual
	NotApplicable
)

// Names lists the names that reports use for the results, starting with Pass.
func Names() []string { return []string{"pass", "fail", "warn", "manual", "not-applicable"} }

// Verdict is what a check has found.
type Verdict struct {
	Result Result
	// Detail is the evidence. It must hold no secret.
	Detail string
}

// Check is one control.
type Check struct {
	// ID has no spaces, and no other check of the program has it.
	ID string
	// Benchmark names what the control is from, with its version. It may be empty.
	Benchmark string
	// Title says what should hold.
	Title string
	// Fix is shown unless the control passes or does not apply.
	Fix string
	// Run looks at the running node and changes nothing. Checks run side by side, each for at most 30 seconds.
	Run func(context.Context, Env) Verdict
}

// Env is the node under audit.
type Env struct {
	Layout layout.NodeLayout
	// Server is false on an agent.
	Server bool
	// Clientset acts as an administrator on a server, and as the kubelet on an agent.
	Clientset kubernetes.Interface
	// Process finds a running component by the name that `keelson status` gives it.
	Process func(component string) (Process, error)
}

// Process is a component as it runs.
type Process struct {
	PID int
	// Args is its command line, without the program. It may hold secrets.
	Args []string
}

// Validate reports every fault of a program's checks.
func Validate(checks []Check) error {
	var errs []error
	for i, check := range checks {
		fail := func(field, why string) {
			errs = append(errs, fmt.Errorf("audit check %q: %s: %s", check.ID, field, why))
		}
		if check.ID == "" || strings.ContainsFunc(check.ID, unicode.IsSpace) {
			fail("ID", "it must be one word")
		} else if slices.ContainsFunc(checks[:i], func(other Check) bool { return other.ID == check.ID }) {
			fail("ID", "another check has it")
		}
		if check.Title == "" {
			fail("Title", "it is empty")
		}
		if check.Fix == "" {
			fail("Fix", "it is empty")
		}
		if check.Run == nil {
			fail("Run", "it is nil")
		}
	}
	return errors.Join(errs...)
}

// Report is the result of an audit. Its JSON is the output of `keelson audit`.
type Report struct {
	Node string `json:"node"`
	// Benchmarks lists the benchmarks that the controls come from.
	Benchmarks []string `json:"benchmarks,omitempty"`
	// Passed is set if no control has failed.
	Passed bool `json:"passed"`
	// Counts holds the number of controls with each result.
	Counts   map[string]int `json:"counts"`
	Controls []Finding      `json:"controls"`
}

// Finding is one control's part of a report.
type Finding struct {
	ID     string `json:"id"`
	Title  string `json:"title"`
	Result string `json:"result"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Run runs checks, and reports on them in their order.
func Run(ctx context.Context, node string, checks []Check, env Env) Report {
	report := Report{Node: node, Counts: map[string]int{}, Controls: make([]Finding, len(checks))}
	var running errgroup.Group
	running.SetLimit(8)
	for i, check := range checks {
		if check.Benchmark != "" && !slices.Contains(report.Benchmarks, check.Benchmark) {
			report.Benchmarks = append(report.Benchmarks, check.Benchmark)
		}
		running.Go(func() error {
			verdict := try(ctx, check, env)
			report.Controls[i] = Finding{ID: check.ID, Title: check.Title, Result: Names()[verdict.Result-Pass], Detail: verdict.Detail}
			if verdict.Result != Pass && verdict.Result != NotApplicable {
				report.Controls[i].Fix = check.Fix
			}
			return nil
		})
	}
	_ = running.Wait() // no goroutine returns an error
	for _, name := range Names() {
		report.Counts[name] = 0
	}
	for _, finding := range report.Controls {
		report.Counts[finding.Result]++
	}
	report.Passed = report.Counts["fail"] == 0
	return report
}

// checkTimeout is how long one check may take.
const checkTimeout = 30 * time.Second

// try gives up on a check that ignores its context. Go cannot stop such a check, so it is left to end by itself.
func try(ctx context.Context, check Check, env Env) Verdict {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	done := make(chan Verdict, 1)
	go func() { done <- call(ctx, check, env) }()
	select {
	case verdict := <-done:
		return verdict
	case <-ctx.Done():
	}
	// A check that honours its context returns now, and its own verdict says more.
	select {
	case verdict := <-done:
		return verdict
	case <-time.After(time.Second):
		return Verdict{Fail, "the check did not finish: " + ctx.Err().Error()}
	}
}

func call(ctx context.Context, check Check, env Env) (verdict Verdict) {
	defer func() {
		if cause := recover(); cause != nil {
			verdict = Verdict{Fail, fmt.Sprintf("the check has a bug: %v", cause)}
		} else if verdict.Result < Pass || verdict.Result > NotApplicable {
			verdict = Verdict{Fail, "the check gave no result"}
		}
	}()
	return check.Run(ctx, env)
}
