package backup

import (
	"cmp"
	"context"
	"os"
	"runtime/debug"
	"time"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

const firstRetry, lastRetry = 15 * time.Second, 5 * time.Minute

// Schedule decides when a server saves a snapshot. If snapshots were missed while the server was off, it saves one to catch up. The
// zero value is ready for use.
type Schedule struct {
	last, retryAt time.Time
	retryAfter    time.Duration
	outcome       error
}

// Job is what a Schedule needs of a server.
type Job struct {
	// Cron is the config's schedule.
	Cron string
	// Latest is when the server last saved a scheduled snapshot, or else when it was installed.
	Latest func() time.Time
	// Ready is false while a snapshot cannot or should not be saved.
	Ready bool
	Save  func(context.Context) ([]Entry, error)
}

// Sync saves a snapshot if one is due. It keeps returning the latest attempt's result until the next attempt.
func (s *Schedule) Sync(ctx context.Context, job Job, now time.Time) error {
	if job.Cron == config.ScheduleOff {
		return nil
	}
	cron, err := config.ParseSchedule(job.Cron)
	if err != nil {
		return err
	}
	if s.last.IsZero() {
		s.last = job.Latest()
	}
	if s.last.After(now) { // the clock was set back
		s.last = now
	}
	if due := !now.Before(cron.Next(s.last.Local())) || s.outcome != nil && !now.Before(s.retryAt); !due || !job.Ready {
		return s.outcome
	}
	saved, err := job.Save(ctx)
	s.last, s.outcome = now, err
	if len(saved) > 0 {
		// Don't retry if only the upload failed: each retry would push an older snapshot out of the directory.
		s.retryAt, s.retryAfter = cron.Next(now), 0
	} else {
		s.retryAfter = min(cmp.Or(2*s.retryAfter, firstRetry), lastRetry)
		s.retryAt = now.Add(s.retryAfter)
	}
	return s.outcome
}

// ScheduledJob returns the Job that saves a server's snapshots in this store.
func (s Store) ScheduledJob(l layout.Layout, node string, server func() Server) Job {
	return Job{
		Cron: s.Schedule,
		Latest: func() time.Time {
			installed := time.Now()
			if info, err := os.Stat(l.NodeKey); err == nil {
				installed = info.ModTime()
			}
			return cmp.Or(s.Latest(node, Scheduled), installed)
		},
		Save: func(ctx context.Context) ([]Entry, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			defer debug.FreeOSMemory()
			from := server()
			saved, err := s.Add(ctx, from, Scheduled)
			for _, entry := range saved {
				from.Log.Info("saved the snapshot " + entry.Location)
			}
			return saved, err
		},
	}
}
