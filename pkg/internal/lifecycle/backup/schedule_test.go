package backup

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"
)

func TestWhenTheScheduleSaves(t *testing.T) {
	start := time.Date(2027, 1, 4, 0, 10, 0, 0, time.Local)
	failed, onDisk := errors.New("failed"), []Entry{{}}
	for _, test := range []struct {
		name     string
		latest   time.Duration // before the start
		readyAt  time.Duration
		saved    []Entry
		err      error
		watchFor time.Duration
		want     string
	}{
		{"on the hour", time.Minute, 0, onDisk, nil, 2 * time.Hour, "[50m0s 1h50m0s]"},
		{"a week that was missed is made up for once", 7 * 24 * time.Hour, 0, onDisk, nil, time.Hour, "[0s 50m0s]"},
		{"not before etcd runs", 2 * time.Hour, time.Minute, onDisk, nil, 30 * time.Minute, "[1m0s]"},
		{"a snapshot from the future does not stop it", -24 * time.Hour, 0, onDisk, nil, time.Hour, "[50m0s]"},
		{"a failure is tried again, ever less often", 2 * time.Hour, 0, nil, failed, 15 * time.Minute, "[0s 15s 45s 1m45s 3m45s 7m45s 12m45s]"},
		{"the bucket's failure alone waits for the next time", 2 * time.Hour, 0, onDisk, failed, time.Hour, "[0s 50m0s]"},
	} {
		var (
			schedule Schedule
			times    []time.Duration
		)
		for since := time.Duration(0); since < test.watchFor; since += 5 * time.Second {
			err := schedule.Sync(t.Context(), Job{
				Cron: "0 * * * *", Ready: since >= test.readyAt, Latest: func() time.Time { return start.Add(-test.latest) },
				Save: func(context.Context) ([]Entry, error) { times = append(times, since); return test.saved, test.err },
			}, start.Add(since))
			if len(times) > 0 && !errors.Is(err, test.err) {
				t.Fatalf("%s: after %s the outcome is %v", test.name, since, err)
			}
		}
		if got := fmt.Sprint(times); got != test.want {
			t.Errorf("%s: saved at %s, want %s", test.name, got, test.want)
		}
	}
}
