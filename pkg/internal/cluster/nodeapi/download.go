package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
)

const (
	// A download holds one of maxDownloads slots for at most slotTime. A download that takes longer is slow, and costs the server little.
	maxDownloads, slotTime = 8, 15 * time.Second
	// These limits also count the slow downloads.
	maxOpenDownloads, maxDownloadsEach = 256, 4

	downloadTimeout = 30 * time.Minute
	// stallTimeout ends a download whose client has stopped reading.
	stallTimeout = 30 * time.Second

	// Checking a chosen token is slow by design, so strangers must not be able to trigger many checks.
	chosenChecksPerSecond, chosenCheckBurst = 1, 4
)

// refusalHeader repeats why a download is refused, since curl does not show the install script the body of a failure.
const refusalHeader = "Keelson-Refusal"

// downloads hands out the binary, which may hold private images.
type downloads struct {
	server *Server
	// Nodes have limits of their own, so that no holder of a token can hold up an upgrade.
	ofNodes, ofTokens *lane
	chosenChecks      *rate.Limiter
}

func newDownloads(s *Server) *downloads {
	return &downloads{s, newLane(), newLane(), rate.NewLimiter(chosenChecksPerSecond, chosenCheckBurst)}
}

func (d *downloads) guard(send http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if lane, err := d.laneOf(r); err != nil {
			w.Header().Set(refusalHeader, err.Error())
			jsonroute.Fail(w, err)
		} else {
			lane.serve(w, r, send)
		}
	}
}

// laneOf authenticates a download and returns its limits. It accepts a node's key or a whole token, because the
// install script cannot derive the credential of a chosen token.
func (d *downloads) laneOf(r *http.Request) (*lane, error) {
	who := callerOf(r)
	text, hasToken := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	given, wrong := token.Parse(text)
	const fix = "use the line that `keelson token create --print-install` prints on a server"
	if hasToken && wrong != nil {
		return nil, store.Refuse(health.CodeTokenUnknown, fix, "the token %v", wrong)
	} else if !hasToken && who.keyID == "" {
		return nil, store.Refuse(health.CodeTokenNeeded, fix, "a download needs a token, or a node's key")
	}
	c := d.server.Cluster()
	if c == nil {
		return nil, jsonroute.Starting()
	}
	ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
	defer cancel()
	contents, err := c.Store.Read(ctx)
	switch {
	case err != nil:
		return nil, err
	case !hasToken:
		_, err := contents.Identify(who.keyID)
		return d.ofNodes, err
	case given.Chosen() && !d.chosenChecks.Allow():
		return nil, errors.New("the server is busy checking chosen tokens")
	}
	credential, err := given.Credential(token.Pin(c.Secrets.CA()))
	if err == nil {
		_, err = contents.Admit(credential, "", who.keyID, time.Now())
	}
	return d.ofTokens, err
}

// lane limits the downloads of one kind of client.
type lane struct{ open, slots *ratelimit.Shares }

func newLane() *lane {
	return &lane{ratelimit.NewShares(maxOpenDownloads, maxDownloadsEach), ratelimit.NewShares(maxDownloads, maxDownloadsEach)}
}

func (l *lane) serve(w http.ResponseWriter, r *http.Request, send http.HandlerFunc) {
	var release func()
	if closed := l.open.Take(ratelimit.Source(r)); closed != nil {
		defer closed()
		release = l.slots.Take(ratelimit.Source(r))
	}
	if release == nil {
		w.Header().Set("Retry-After", "5")
		jsonroute.Refuse(w, http.StatusServiceUnavailable, health.CodeBusy, fmt.Sprintf("the server starts %d downloads at once, and sends %d to one address", maxDownloads, maxDownloadsEach))
		return
	}
	defer release()
	defer time.AfterFunc(slotTime, release).Stop()
	send(pacedWriter{w, time.Now().Add(downloadTimeout)}, r)
}

// pacedWriter gives each write its own deadline, until the whole download is out of time.
type pacedWriter struct {
	http.ResponseWriter
	end time.Time
}

func (w pacedWriter) Write(data []byte) (int, error) {
	_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(min(stallTimeout, time.Until(w.end)))) // a server's connection has deadlines
	return w.ResponseWriter.Write(data)
}
