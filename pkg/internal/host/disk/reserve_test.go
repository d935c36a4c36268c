package disk

import (
	"testing"
	"time"
)

func TestHowMuchOfTheReserveIsSetFree(t *testing.T) {
	for _, test := range []struct {
		name       string
		free, last int64
		since      time.Duration
		failing    bool
		want       int64
	}{
		{"there is room", wantedFree, 0, time.Hour, true, 0},
		{"the disk has just filled up", 0, 0, time.Hour, false, step},
		{"a pod has taken the last gift", 0, step, 5 * time.Second, false, 0},
		{"and half a minute has passed", 0, step, giftEvery, false, step},
		{"or etcd fails", 0, 8 * step, time.Second, true, step},
		{"nobody has taken it", 4 * step, 4 * step, 3 * time.Second, false, 8 * step},
		{"it is too early to tell", 4 * step, 4 * step, time.Second, false, 0},
		{"no more than is wanted", wantedFree - step, 16 * step, time.Minute, false, 2 * step},
	} {
		if got := nextGift(test.free, test.last, test.since, test.failing); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}
