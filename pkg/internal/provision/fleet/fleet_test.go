package fleet

import (
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/config"
)

func TestTheBlockLeavesOtherLinesAlone(t *testing.T) {
	pieces := []string{"127.0.0.1 localhost\n", "# a comment\n", "\n", "10.0.0.9 theirs", hostsBegin + "\n"}
	for seed := range uint64(1000) {
		r, hosts := rand.New(rand.NewPCG(seed, 1)), ""
		for range r.IntN(6) {
			hosts += pieces[r.IntN(len(pieces))]
		}
		first := withBlock(hosts, "10.0.0.1 a\n")
		second := withBlock(first+"10.0.0.8 later\n", "10.0.0.2 b\n")
		if withBlock(first, "10.0.0.1 a\n") != first || strings.Contains(second, "10.0.0.1") || withBlock(second, "") != endLine(hosts)+"10.0.0.8 later\n" {
			t.Fatalf("seed %d: %q became %q, and then %q", seed, hosts, first, second)
		}
	}
}

// The earlier value is known to no list of secrets.
func TestADiffShowsNeitherValueOfASecret(t *testing.T) {
	got := diff("a: 1\nb: old"+config.SecretMark+"\n", "a: 2\nb: new"+config.SecretMark+"\n")
	if want := "@@ -1,2 +1,2 @@\n-a: 1\n-b: (hidden)\n+a: 2\n+b: (hidden)\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestAChangeThatFailsOnTheFirstHostReachesNoOther(t *testing.T) {
	var tried atomic.Int32
	err := firstAlone([]*host{{}, {}, {}}, 3, func(*host) error { tried.Add(1); return ErrReported })
	if err == nil || tried.Load() != 1 {
		t.Errorf("%d hosts were tried, with the result %v", tried.Load(), err)
	}
}
