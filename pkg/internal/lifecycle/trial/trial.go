// Package trial decides what becomes of a change to a node: whether it is kept, taken back or tried again, and when a server
// may make it. It remembers the last config that worked, and touches nothing else.
package trial

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
)

const (
	// SteadyFor is how long components must run without a restart before a change counts as working.
	SteadyFor = 5 * time.Second
	// WatchedFor is how long after that a crash loop is still laid to the change.
	WatchedFor = 2 * time.Minute
)

// Crashes finds a component that a change has left in a crash loop.
type Crashes struct {
	// Excused names the components that failed before the change too.
	Excused []string

	last   map[string]health.Component
	counts map[string]int
	first  map[string]time.Time
}

// Look takes the components as they are now, and says which keeps exiting and why, or "". Exits that a failure of another
// component or a full disk explains do not count.
func (c *Crashes) Look(now time.Time, components []health.Component) (why string) {
	if c.last == nil {
		c.last, c.counts, c.first = map[string]health.Component{}, map[string]int{}, map[string]time.Time{}
	}
	for _, is := range components {
		was, seen := c.last[is.Name]
		c.last[is.Name] = is
		if !seen || was.Cause != "" || is.Cause != "" || slices.Contains(c.Excused, is.Name) || strings.Contains(is.Detail, "no space left on device") {
			continue
		}
		restarted := is.Restarts > was.Restarts && (was.PID != 0 || was.Container != "" || was.Restarts > 0)
		if restarted {
			c.counts[is.Name] += is.Restarts - was.Restarts
			c.first[is.Name] = cmp.Or(c.first[is.Name], now)
		}
		if c.counts[is.Name] >= 2 && now.Sub(c.first[is.Name]) >= SteadyFor && (restarted || !is.Healthy) && why == "" {
			why = strings.TrimSuffix(is.Name+" keeps exiting: "+cmp.Or(is.Detail, was.Detail), ": ")
		}
	}
	return why
}

// RetryAfter is how long to wait after so many failures in a row.
func RetryAfter(failures int) time.Duration {
	return min(time.Second<<min(max(failures-1, 0), 5), 30*time.Second)
}

// TakesBack decides about a change that could not be applied so many times in a row. A fault of the host's disk is not the
// change's, and is waited out.
func TakesBack(changed bool, failures int, err error) bool {
	ofDisk := errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EIO)
	return changed && !ofDisk && failures >= 3
}
