package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// longestGap is how long nobody may hold the node's lock. Between two builds that is so for a moment.
const longestGap = time.Minute

// Follow calls request, and then shows the node's events until done returns true. It outlasts restarts of the supervisor and
// changes of build. If ctx ends, the supervisor's work goes on.
func (c Client) Follow(ctx context.Context, show func(Event), request func() error, done func() bool) error {
	events := eventStream{client: c, show: show, cursor: -1}
	events.catchUp(ctx)
	if err := request(); err != nil {
		return err
	}
	streaming, stop := context.WithCancel(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for ; streaming.Err() == nil; retry.Pause(streaming, 100*time.Millisecond) {
			events.read(streaming, "&follow")
		}
	})
	err := c.await(ctx, done)
	stop()
	reading.Wait()
	events.catchUp(ctx)
	return err
}

func (c Client) await(ctx context.Context, done func() bool) error {
	for began, seen := time.Now(), time.Now(); ; retry.Pause(ctx, min(20*time.Millisecond+time.Since(began)/10, 500*time.Millisecond)) {
		if c.Supervised() {
			seen = time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return errors.New("it is not done yet, and goes on by itself; see `keelson status`")
		case time.Since(seen) > longestGap:
			return errors.New("the supervisor has ended; see its output, and start it again")
		case done():
			return nil
		}
	}
}

// eventStream shows each event once, over any number of connections.
type eventStream struct {
	client Client
	show   func(Event)
	cursor int64
}

func (s *eventStream) catchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	s.read(ctx, "")
}

// read returns when the connection ends, for whatever reason.
func (s *eventStream) read(ctx context.Context, query string) {
	_ = s.client.stream(ctx, http.MethodGet, fmt.Sprintf("%s?cursor=%d%s", eventsRoute, s.cursor, query), func(body *json.Decoder) error {
		for {
			var event Event
			if err := body.Decode(&event); err != nil {
				return err
			} else if s.cursor = event.Cursor; event.Text != "" {
				s.show(event)
			}
		}
	})
}
