package job

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"keelson.dev/keelson/pkg/internal/ops/remote"
)

// maxKept is how much output may wait for the caller. A command that prints more waits too.
const maxKept = 1 << 20

// output holds the frames that the caller has not confirmed. It is safe for concurrent use.
type output struct {
	mu sync.Mutex
	// first is the index of frames[0].
	first, size int
	frames      []remote.Frame
	// abandoned is set while nobody asks for output. The oldest frames are then dropped, so that the command goes on.
	abandoned bool
	// changed is closed, and replaced, at each change.
	changed chan struct{}
}

func newOutput() *output { return &output{changed: make(chan struct{})} }

func (o *output) change(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
	close(o.changed)
	o.changed = make(chan struct{})
}

// await returns once a condition holds, or ctx has ended.
func (o *output) await(ctx context.Context, holds func() bool) {
	for {
		o.mu.Lock()
		done, changed := holds(), o.changed
		o.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// sizeOf counts a frame's JSON too.
func sizeOf(f remote.Frame) int { return len(f.Out) + len(f.Err) + 16 }

func (o *output) dropFirst() {
	o.first, o.size, o.frames = o.first+1, o.size-sizeOf(o.frames[0]), o.frames[1:]
}

func (o *output) add(f remote.Frame) {
	o.await(context.Background(), func() bool { return o.size < maxKept || o.abandoned })
	o.change(func() {
		for o.abandoned && o.size >= maxKept {
			o.dropFirst()
		}
		o.frames, o.size = append(o.frames, f), o.size+sizeOf(f)
	})
}

// from confirms the frames before an index, and waits for the frames from there on.
func (o *output) from(ctx context.Context, index int) remote.Output {
	o.change(func() {
		for o.abandoned = false; o.first < index && len(o.frames) > 0; {
			o.dropFirst()
		}
	})
	o.await(ctx, func() bool { return len(o.frames) > 0 })
	o.mu.Lock()
	defer o.mu.Unlock()
	return remote.Output{Frames: slices.Clone(o.frames), Next: o.first + len(o.frames)}
}

// stream is a command's standard output or error.
type stream struct {
	to      *output
	isError bool
	// dir is where the caller's files are on the node. The caller knows them without it.
	dir string
}

func (s stream) Write(content []byte) (int, error) {
	for part := range slices.Chunk(bytes.ReplaceAll(content, []byte(s.dir), nil), maxKept/4) {
		if s.isError {
			s.to.add(remote.Frame{Err: part})
		} else {
			s.to.add(remote.Frame{Out: part})
		}
	}
	return len(content), nil
}
