package health

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestALongReportKeepsItsFirstAndLastLines(t *testing.T) {
	status := Status{Phase: Running, Problems: []Problem{{Severity: Error, Message: "it exits\nfirst\n" + strings.Repeat("größe\n", 500) + "the cause"}}}
	got := status.Report(func(text string) string { return text }).Problems[0]
	if got.Message != "it exits" || len(got.Detail) > maxReportedText || !utf8.ValidString(got.Detail) ||
		!strings.HasPrefix(got.Detail, "first\n") || !strings.HasSuffix(got.Detail, "the cause") {
		t.Errorf("got %+v", got)
	}
}

func TestAnEtcdThatRunsIsNotBlamedForALostQuorum(t *testing.T) {
	for pid, want := range map[int]int{7: 1, 0: 2} {
		status := Status{Phase: Running, Problems: []Problem{{Code: CodeNoQuorum, Severity: Error}}, Components: []Component{{Name: "etcd", PID: pid}}}
		if got := status.Report(func(text string) string { return text }).Problems; len(got) != want {
			t.Errorf("with the process %d: %+v", pid, got)
		}
	}
}
