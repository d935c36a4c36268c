package trial

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
)

func TestWhatCountsAsACrashLoop(t *testing.T) {
	// A look every 3 s: the number of restarts, and a letter. u is up, d down, c down because of another, f down on a full disk.
	for _, test := range []struct {
		name, looks    string
		excused, loops bool
	}{
		{name: "steady", looks: "0u 0u 0u 0u"},
		{name: "the change's own restart", looks: "0u 1d 1u 1u 1u"},
		{name: "slow to start", looks: "0u 1d 1d 1d 1d"},
		{name: "two exits, and then it runs", looks: "0u 1d 2u 2u 2u"},
		{name: "restarts from before the change", looks: "9u 9u 10d 10d 10d"},
		{name: "it keeps exiting", looks: "0u 1d 2d 3d", loops: true},
		{name: "it exits between looks", looks: "0u 1u 2u 3u", loops: true},
		{name: "it waits out a back-off", looks: "0u 1d 2d 2d", loops: true},
		{name: "it did so before the change", looks: "0d 1d 2d 3d", excused: true},
		{name: "etcd is away", looks: "0u 1c 2c 3c 4u"},
		{name: "the disk is full", looks: "0u 1f 2f 3f"},
	} {
		var crashes Crashes
		if test.excused {
			crashes.Excused = []string{"kubelet"}
		}
		why := ""
		for i, look := range strings.Fields(test.looks) {
			is, state := health.Component{Name: "kubelet", PID: 2, Detail: "unknown flag"}, 'u'
			if _, err := fmt.Sscanf(look, "%d%c", &is.Restarts, &state); err != nil {
				t.Fatal(err)
			}
			if is.Healthy = state == 'u'; state == 'c' {
				is.Cause = "etcd"
			} else if state == 'f' {
				is.Detail = "write: no space left on device"
			}
			why += crashes.Look(time.Unix(int64(3*i), 0), []health.Component{is})
		}
		if strings.HasPrefix(why, "kubelet keeps exiting: unknown flag") != test.loops {
			t.Errorf("%s: got %q", test.name, why)
		}
	}
}

func TestRetriesNeverStop(t *testing.T) {
	for failures, want := range map[int]time.Duration{0: 1, 1: 1, 2: 2, 5: 16, 6: 30, 1 << 30: 30} {
		if got := RetryAfter(failures); got != want*time.Second {
			t.Errorf("after %d: got %s", failures, got)
		}
	}
}

func TestWhatIsTakenBack(t *testing.T) {
	refused := errors.New("refused")
	for _, test := range []struct {
		changed  bool
		failures int
		err      error
		want     bool
	}{
		{true, 2, refused, false}, {true, 3, refused, true}, {false, 9, refused, false},
		{true, 9, fmt.Errorf("write: %w", syscall.ENOSPC), false}, {true, 9, syscall.EROFS, false},
	} {
		if TakesBack(test.changed, test.failures, test.err) != test.want {
			t.Errorf("%+v", test)
		}
	}
}
