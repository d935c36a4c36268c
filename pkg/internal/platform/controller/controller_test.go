package controller

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhenARoundRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
		defer cancel()
		var (
			signal  Signal
			got     []string
			began   = time.Now()
			results = []error{nil, ErrPending, errors.New("failed"), nil, nil}
		)
		time.AfterFunc(10*time.Second, signal.Notify)
		Run(ctx, func(_ string, err error) { got = append(got, fmt.Sprint(time.Since(began), " ", err)) }, Loop{
			Signals: []*Signal{&signal}, Every: time.Minute, Retry: 2 * time.Second,
			Sync: func(context.Context) (err error) { err, results = results[0], results[1:]; return err },
		})
		if want := "[0s <nil> 10.2s <nil> 12.2s failed 14.2s <nil> 1m14.2s <nil> 1m40s <nil>]"; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	})
}

func TestARoundThatHangsIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		for timeout, want := range map[time.Duration]time.Duration{0: 2 * time.Minute, time.Second: time.Second, NoTimeout: time.Hour} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			began := time.Now()
			if err := (Loop{Timeout: timeout, Sync: hang}).round(ctx); err == nil || time.Since(began) != want {
				t.Errorf("with %s: ended after %s with %v", timeout, time.Since(began), err)
			}
			cancel()
		}
	})
}

func TestRetriesSlowDownAndALoopCanNameItsNextRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		var (
			signal Signal
			got    []time.Duration
			began  = time.Now()
		)
		time.AfterFunc(30*time.Second, signal.Notify)
		Run(ctx, func(string, error) {}, Loop{
			Signals: []*Signal{&signal}, Retry: time.Second, MaxRetry: 10 * time.Second,
			Due: func() time.Time {
				if due := began.Add(time.Minute); time.Now().Before(due) {
					return due
				}
				return time.Time{}
			},
			Sync: func(context.Context) error {
				if got = append(got, time.Since(began)); len(got) < 8 || len(got) == 9 {
					return ErrPending
				}
				return nil
			},
		})
		if want := "[0s 1s 3s 7s 15s 25s 30.2s 34.2s 1m0s 1m1s]"; fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	})
}
