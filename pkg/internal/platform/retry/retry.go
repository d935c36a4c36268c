// Package retry repeats calls that fail for a while. It imports only the standard library.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	firstInterval = 10 * time.Millisecond
	maxInterval   = 3 * time.Second
)

// GiveUp marks an error that a retry would not fix. Until returns such an error at once.
func GiveUp(err error) error { return finalError{err} }

type finalError struct{ error }

// Until calls try until it succeeds or gives up, or ctx ends.
func Until(ctx context.Context, try func(context.Context) error) error {
	var previous time.Duration
	for started := time.Now(); ; {
		began := time.Now()
		err := try(ctx)
		if final := (finalError{}); errors.As(err, &final) {
			return final.error
		} else if err == nil {
			return nil
		}
		// The delay between attempts stays a small share of the wait so far. Two slow attempts in a row mean that the host is short of
		// CPU, so the delay then grows to leave more CPU for the program that is awaited.
		took := time.Since(began)
		interval := min(firstInterval+time.Since(started)/50+2*min(took, previous), maxInterval)
		previous = took
		if Sleep(ctx, interval) != nil {
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// Sleep waits for the duration, or until ctx ends, and returns ctx's error.
func Sleep(ctx context.Context, duration time.Duration) error {
	Pause(ctx, duration)
	return ctx.Err()
}

// Pause is Sleep for a caller that checks ctx itself.
func Pause(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

// Within gives each call of try a time limit, so that one attempt cannot hang on a program that has stopped answering.
func Within(limit time.Duration, try func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		return try(ctx)
	}
}
