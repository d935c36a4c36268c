package audit

import (
	"bytes"
	"context"
	"encoding/xml"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func gives(result Result) Check {
	return Check{ID: fmt.Sprint(result), Title: "<t>", Fix: "mend & go", Run: func(context.Context, Env) Verdict { return Verdict{result, "]]>\x00"} }}
}

func TestOnlyAFailureOrABrokenCheckFailsTheAudit(t *testing.T) {
	harmless := []Check{gives(Pass), gives(Warn), gives(Manual), gives(NotApplicable)}
	if report := Run(t.Context(), "n", harmless, Env{}); !report.Passed || report.Controls[0].Fix != "" || report.Controls[1].Fix == "" {
		t.Errorf("%+v", report)
	}
	for _, bad := range []Check{gives(Fail), gives(0), gives(99), {Fix: "mend & go", Run: func(context.Context, Env) Verdict { panic("oops") }}} {
		report := Run(t.Context(), "n", append(harmless, bad), Env{})
		var (
			junit bytes.Buffer
			suite struct {
				Failures []string `xml:"testcase>failure"`
				Skipped  int      `xml:"skipped,attr"`
			}
		)
		if err := report.WriteJUnit(&junit); err != nil || xml.Unmarshal(junit.Bytes(), &suite) != nil || report.Passed ||
			fmt.Sprint(suite) != "{[mend & go] 2}" {
			t.Errorf("%+v, %v:\n%s", report, err, &junit)
		}
	}
}

func TestACheckThatIgnoresItsContextFailsInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := func(context.Context, Env) Verdict { time.Sleep(time.Hour); return Verdict{Result: Pass} }
		slow := func(ctx context.Context, _ Env) Verdict { <-ctx.Done(); return Verdict{Warn, "own words"} }
		began := time.Now()
		report := Run(t.Context(), "n", []Check{{Run: stuck}, {Run: slow}}, Env{})
		if took := time.Since(began); took > checkTimeout+time.Second || report.Controls[0].Result != "fail" || report.Controls[1].Detail != "own words" {
			t.Errorf("after %s: %+v", took, report.Controls)
		}
		time.Sleep(time.Hour) // lets the stuck check end
	})
}

func TestAWrongCheckIsRefused(t *testing.T) {
	got := fmt.Sprint(Validate([]Check{gives(Pass), gives(Pass), {ID: "a b"}}))
	for _, want := range []string{`"1": ID: another check has it`, `"a b": ID:`, `"a b": Title:`, `"a b": Fix:`, `"a b": Run:`} {
		if !strings.Contains(got, want) {
			t.Errorf("missing %s in %s", want, got)
		}
	}
}
