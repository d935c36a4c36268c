package smoke

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/httpserver"
)

const port = 8080

// Main is the program of a Test's pods, and returns its exit code.
func Main() int {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: smoke-test OWN-NODE SERVICE ITS-NODE")
		return 2
	}
	own, service, next := os.Args[1], os.Args[2], os.Args[3]
	var (
		reached atomic.Bool
		asking  sync.WaitGroup
	)
	defer asking.Wait()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	asking.Go(func() {
		for ; ctx.Err() == nil && !reached.Load(); time.Sleep(200 * time.Millisecond) {
			if got, err := ask(ctx, service); err != nil {
				fmt.Printf("it cannot reach the pod on %s: %v\n", next, err)
			} else if reached.Store(got == next); got != next {
				fmt.Printf("in place of the pod on %s, something answers %.60q\n", next, got)
			}
		}
	})
	answer := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/ready" && !reached.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, own)
	})
	if err := httpserver.ListenAndServe(ctx, fmt.Sprintf(":%d", port), answer, httpserver.Options{}); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

func ask(ctx context.Context, service string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+service, nil)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 256))
	return string(body), err
}
