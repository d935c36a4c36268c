package engine

import (
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/stacks/source"
)

func TestPruneOrKeep(t *testing.T) {
	const long = source.Grace
	for name, test := range map[string]struct {
		departure
		want fate
	}{
		"a deleted file":                     {departure{ofUser: true, ofFile: true, source: source.Deleted, calmFor: long}, prune},
		"while another source has a fault":   {departure{ofUser: true, ofFile: true, source: source.Deleted, goneFor: time.Hour}, hold},
		"within its grace":                   {departure{ofUser: true, ofFile: true, source: source.Leaving, goneFor: long, calmFor: long}, hold},
		"a missing file":                     {departure{ofUser: true, ofFile: true, source: source.Lost, goneFor: time.Hour, calmFor: time.Hour}, stay},
		"a missing file, on order":           {departure{ofUser: true, ofFile: true, source: source.Lost, ordered: true}, remove},
		"just taken out of its file":         {departure{ofUser: true, ofFile: true, calmFor: long}, hold},
		"an order does not hurry that":       {departure{ofUser: true, ofFile: true, calmFor: long, ordered: true}, hold},
		"taken out a minute ago":             {departure{ofUser: true, ofFile: true, goneFor: long, calmFor: long}, prune},
		"taken out while nobody looked":      {departure{ofUser: true, ofFile: true, unwatched: true, goneFor: long, calmFor: long}, orphan},
		"a chart that was taken out":         {departure{ofUser: true, source: source.Deleted, calmFor: long}, prune},
		"a chart of an emptied config":       {departure{ofUser: true, source: source.Lost, calmFor: long}, stay},
		"left out by a chart's new version":  {departure{ofUser: true}, prune},
		"a stack that is disabled":           {departure{disabled: true}, prune},
		"a stack that this build is without": {departure{source: source.Lost}, stay},
	} {
		if got := test.fate(); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestTheEngineBacksOffFromAFight(t *testing.T) {
	var c contest
	began, writes := time.Unix(1e9, 0), 0
	now := began
	for ; now.Sub(began) < time.Hour; now = now.Add(200 * time.Millisecond) {
		if !now.Before(c.until) {
			c, writes = c.again(now), writes+1
		}
	}
	if writes > 20 || !c.isOn(now) {
		t.Errorf("%d writes in an hour, and then %+v", writes, c)
	}
	// A person who edits now and then is always put right at once.
	for range 100 {
		now = c.until.Add(calmAfter)
		if c = c.again(now); c.isOn(now) || c.until.After(now) {
			t.Fatalf("got %+v", c)
		}
	}
}
