package store

import (
	"context"
	"errors"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// The delay before a broken watch is started again doubles from the first of these to the second.
	minReconnectDelay, maxReconnectDelay = 20 * time.Millisecond, time.Second
	watchLoadTimeout                     = 30 * time.Second
)

// Watch keeps the cache current until ctx ends. While nothing changes, it sends nothing to etcd. It reconnects by itself
// when etcd restarts, is restored or regains its quorum.
//
// It calls changed after it has connected, after each change, and when it loses the connection. One call can stand for several changes.
// changed runs on the caller's goroutine and must not block. It is also called for a change that this build cannot
// decode: Read then returns the error, and Last the contents from before.
func (r *Store) Watch(ctx context.Context, changed func()) {
	for delay := minReconnectDelay; ; delay = min(2*delay, maxReconnectDelay) {
		started := time.Now()
		// The error is dropped because Read reports the same cause to whoever needs the contents.
		_ = r.watchOnce(ctx, changed)
		if time.Since(started) > maxReconnectDelay {
			delay = minReconnectDelay
		}
		if retry.Sleep(ctx, delay) != nil {
			return
		}
	}
}

// watchOnce follows one watch until it breaks.
func (r *Store) watchOnce(ctx context.Context, changed func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The watch starts before the load, so no change can fall between them. It never resumes from an old revision,
	// which may have been compacted, or belong to the data from before a restore.
	next, err := r.db.Watch(ctx)
	if err != nil {
		return err
	}
	position, err := r.resync(ctx)
	if err != nil {
		return err
	}
	r.cache.watches.Add(1)
	defer changed() // a server that was removed notices that only by losing its etcd
	defer r.cache.watches.Add(-1)
	for {
		changed()
		entries, err := next()
		if err != nil {
			return err
		}
		if r.apply(position, entries) {
			position = max(position, entries.Generation())
		} else if position, err = r.resync(ctx); err != nil {
			return err
		}
	}
}

// unreadable is the position of a watch whose last load found an entry that cannot be decoded.
const unreadable = -1

// resync brings the cache up to date, and returns its generation: the position from which the watch goes on.
func (r *Store) resync(ctx context.Context) (position int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, watchLoadTimeout)
	defer cancel()
	current, err := r.load(ctx, nil)
	if errors.As(err, new(unreadableError)) {
		return unreadable, nil // only another change can mend the entry
	} else if err != nil {
		return 0, err
	}
	return current.generation(), nil
}

// apply puts the changes that follow a position into the cache. It returns false if the cache must be loaded instead.
func (r *Store) apply(position int64, changed kv.Entries) bool {
	cached := r.cache.get()
	switch {
	case position == unreadable:
		return false
	case changed.Generation() == 0:
		return false // somebody has edited a key by hand
	case cached.generation() < position:
		return false // a reader has found restored data
	case cached.generation() >= changed.Generation():
		return true // a reader or a writer has cached them already
	}
	next, err := cached.with(changed)
	if err == nil {
		r.cache.advance(cached, next)
	}
	return err == nil
}
