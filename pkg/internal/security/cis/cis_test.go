package cis

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/security/audit"
)

// These controls look only at processes.
func onArguments() []audit.Check {
	return slices.Concat(controllers(), etcd(), slices.DeleteFunc(apiServer(), func(c audit.Check) bool { return c.ID == "1.2.1" || c.ID == "1.2.29" }))
}

func passing(t *testing.T, process func(string) (audit.Process, error)) string {
	var ids []string
	for _, finding := range audit.Run(t.Context(), "n", onArguments(), audit.Env{Server: true, Process: process}).Controls {
		if finding.Result == "pass" {
			ids = append(ids, finding.ID)
		}
	}
	return strings.Join(ids, " ")
}

func TestAMissingFlagMeansUpstreamsDefault(t *testing.T) {
	got := passing(t, func(string) (audit.Process, error) { return audit.Process{PID: os.Getpid()}, nil })
	if want := "1.3.6 2.3 2.6 1.2.2 1.2.10 1.2.12 1.2.13 1.2.21"; got != want {
		t.Errorf("these pass: %s", got)
	}
}

func TestWhatIsNotRunningPassesNothing(t *testing.T) {
	if got := passing(t, func(string) (audit.Process, error) { return audit.Process{}, errors.New("not running") }); got != "" {
		t.Errorf("these pass: %s", got)
	}
}

func TestFlagsAreReadAsComponentsReadThem(t *testing.T) {
	for line, want := range map[string]string{
		"--a-b=1 --a-b=2": "2", "--a_b=1": "1", "-a-b=1": "1", "--a-b 3": "3", "--a-b --c": "true", "--a-b=": "", "--a-bc=1 a-b=1": "none",
	} {
		if got, _ := (running{Process: audit.Process{Args: strings.Fields(line)}}).flag("a-b", "none"); got != want {
			t.Errorf("%s: got %q", line, got)
		}
	}
}
