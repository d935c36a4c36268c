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
