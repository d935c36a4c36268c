package rig

import (
	"strings"
	"testing"
)

func TestWhatCountsAsTheManualsOutput(t *testing.T) {
	for _, c := range []struct {
		manual, output string
		same           bool
	}{
		{"host1   Ready   9s   v1.37.2", "host1 Ready 1m12s v1.38.0\n", true},
		{"host1   Ready", "host2 Ready\n", false},
		{"host1   Ready", "host1 NotReady\n", false},
		{"web-5d8f9-x2z4q 1/1", "web-77c-bcdfg 1/1\n", true},
		{"web-5d8f9-x2z4q 1/1", "web-77c-bcdfg 0/1\n", false},
		{"at 10.99.0.11", "at 10.99.0.12\n", false},
		{"voters: 3 of 3.", "voters: 2 of 3.\n", false},
		{"a\nc", "a\nb\nc\n", false},
		{"a\n…\nc …", "a\nb\n\nc d\n", true},
		{"a", "a\nwarning: more\n", false},
		{"…\nhealthy", "not healthy\n", false},
	} {
		if _, same := Shown(strings.Split(c.manual, "\n"), c.output); same != c.same {
			t.Errorf("%q for %q: %t", c.output, c.manual, same)
		}
	}
}
