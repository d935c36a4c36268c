package checkup

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

// What one screen has room for.
const (
	// inFull is how many findings Print shows with their details. If there are more, half as many keep their details.
	inFull = 6
	// inBrief is how many more it shows with one line each.
	inBrief                 = 14
	detailLines, detailSize = 3, 240
)

// Consequences lists what a finding affects, in a few words. It is empty if there is nothing.
func (f Finding) Consequences() string { return someOf(f.Affects) }

// Summary is the verdict in one line.
func (v Verdict) Summary() string {
	state := "healthy"
	if !v.Healthy {
		state = "unhealthy"
	} else if len(v.Unseen) > 0 {
		state = "healthy, as far as you may see"
	}
	if v.Nodes.Total == 0 && v.Pods.Total == 0 {
		return "The cluster is " + state + "."
	}
	return fmt.Sprintf("The cluster is %s. Nodes: %d of %d ready. Pods: %d of %d ready.", state, v.Nodes.Ready, v.Nodes.Total, v.Pods.Ready, v.Pods.Total)
}

// Print writes the verdict for people: on one screen, or with all of every finding.
func (v Verdict) Print(out io.Writer, all bool) {
	fmt.Fprintln(out, v.Summary())
	if len(v.Unseen) > 0 {
		fmt.Fprintf(out, "You may not list %s.\n", strings.Join(v.Unseen, ", "))
	}
	for i, f := range v.Findings {
		if i == 0 {
			fmt.Fprintln(out)
		} else if !all && i == inFull+inBrief {
			fmt.Fprintf(out, "... and %d more.\n", len(v.Findings)-i)
			break
		}
		if fmt.Fprintf(out, "%s: %s\n", f.Severity, oneLine(f.Message)); all || len(v.Findings) <= inFull || i < inFull/2 {
			f.printDetails(out, all)
		}
	}
	if !all && len(v.Findings) > inFull {
		fmt.Fprintln(out, "\n`keelson cluster health` shows each finding's cause and fix.")
	}
}

func (f Finding) printDetails(out io.Writer, all bool) {
	lines := strings.FieldsFunc(f.Detail, func(c rune) bool { return c == '\n' })
	if !all && len(lines) > detailLines { // a log's last lines say most
		lines = append(lines[:1], lines[len(lines)-detailLines+1:]...)
	}
	for _, line := range lines {
		if line = oneLine(line); !all && len(line) > detailSize {
			line = strings.ToValidUTF8(line[:detailSize], "") + "..."
		}
		fmt.Fprintln(out, "  "+line)
	}
	if len(f.Affects) > 0 {
		fmt.Fprintln(out, "  affects: "+oneLine(f.Consequences()))
	}
	if f.Fix != "" {
		fmt.Fprintln(out, "  fix: "+oneLine(f.Fix))
	}
}

// oneLine removes control characters. Workloads choose the text of events and of termination messages.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(c rune) bool { return unicode.IsSpace(c) || unicode.IsControl(c) }), " ")
}
