package supervise

import (
	"flag"
	"slices"
	"strings"
	"testing"
)

func TestAUsageTextHidesNoErrorOfAFlag(t *testing.T) {
	for _, argument := range []string{"--none", "--count", "--count=many", "--on=maybe", "---count"} {
		var said strings.Builder
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		flags.SetOutput(&said)
		flags.Usage = func() { said.WriteString(strings.Repeat("usage\n", 100)) }
		flags.Int("count", 0, "")
		flags.Bool("on", false, "")
		err := flags.Parse([]string{argument})
		if got := Excerpt(strings.Split(said.String(), "\n")); err == nil || !slices.Contains(got, "  | "+err.Error()) {
			t.Errorf("%s: %v is not in %q", argument, err, got)
		}
	}
}
