package nodeapi

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func TestWhoMayDownload(t *testing.T) {
	r := newRig(t)
	member, _ := r.join(clusterinfo.Agent, 2)
	removed, _ := r.join(clusterinfo.Agent, 3)
	r.update(func(c *store.Contents) { c.RevokeNode(c.Nodes["a3"], time.Now()) })
	chosen, err := token.Parse("a-token-that-was-chosen")
	must(t, err)
	stranger := r.client(nil)
	for _, test := range []struct {
		name   string
		client *Client
		token  string
		want   string
	}{
		{"a stranger", stranger, "", "token-needed"},
		{"a stranger's key", r.client(newKey(t)), "", "unknown-node"},
		{"a member", member, "", "the program"},
		{"a removed node", removed, "", "removed"},
		{"a token", stranger, r.token(clusterinfo.Server).Text(), "the program"},
		{"a token that is cut short", stranger, r.token(clusterinfo.Agent).Text()[:40], "is cut short"},
		{"an unknown token", stranger, token.New(clusterinfo.Agent, r.pin()).Text(), "token-unknown"},
		{"a revoked token", stranger, r.token(clusterinfo.Agent, func(t *store.Token) { t.Revoked = true }).Text(), "token-revoked"},
		{"a chosen token", stranger, r.accept(chosen).Text(), "the program"},
	} {
		for _, route := range []string{binaryRoute, buildsRoute + "0123456789abcdef"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, r.url+route, nil)
			must(t, err)
			if test.token != "" {
				request.Header.Set("Authorization", "Bearer "+test.token)
			}
			response, err := test.client.http.Do(request)
			must(t, err)
			body, err := io.ReadAll(response.Body)
			must(t, errors.Join(err, response.Body.Close()))
			if !strings.Contains(string(body), test.want) {
				t.Errorf("%s asks for %s: %s", test.name, route, body)
			}
		}
	}
}

func TestSlowDownloadsGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		finish, l := make(chan struct{}), newLane()
		var running sync.WaitGroup
		// start reports whether the download was taken on. It then lasts until finish.
		start := func(host int) bool {
			var taken atomic.Bool
			running.Go(func() {
				l.serve(httptest.NewRecorder(), &http.Request{RemoteAddr: fmt.Sprintf("192.0.2.%d:1", host)}, func(http.ResponseWriter, *http.Request) { taken.Store(true); <-finish })
			})
			synctest.Wait()
			return taken.Load()
		}
		for i := range maxDownloads {
			if !start(i / maxDownloadsEach) {
				t.Errorf("download %d is refused", i)
			}
		}
		if start(99) {
			t.Error("more than maxDownloads start at once")
		}
		time.Sleep(slotTime + time.Second)
		if !start(99) {
			t.Error("the slow ones still hold every slot")
		}
		if start(0) {
			t.Error("one address has more than its share")
		}
		close(finish)
		running.Wait()
		if !start(0) {
			t.Error("a finished download still counts")
		}
	})
}

func TestTwoServersRaceForOneToken(t *testing.T) {
	r := newRig(t)
	given := r.token(clusterinfo.Server)
	var joined atomic.Int32
	var racing sync.WaitGroup
	for n := 2; n < 6; n++ {
		key := newKey(t)
		join := func() error {
			visit, err := Approach(t.Context(), r.url, given, clusterinfo.Server, key)
			if err == nil {
				_, err = visit.Enroll(t.Context(), key, fmt.Sprint("s", n), host(n))
			}
			return err
		}
		racing.Go(func() {
			if err := join(); err == nil {
				joined.Add(1)
				if err := join(); err != nil {
					t.Errorf("the winner cannot try again: %v", err)
				}
			} else if Refused(err) != "token-used" {
				t.Error(err)
			}
		})
	}
	if racing.Wait(); joined.Load() != 1 {
		t.Errorf("%d have joined", joined.Load())
	}
}
