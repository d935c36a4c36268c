package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The ways to see that a change has disturbed nothing.

// Identities names every running container and child: by what it is, its id.
func (n Node) Identities() map[string]string {
	n.T.Helper()
	ids, status := map[string]string{}, n.Status()
	for _, c := range status.Components {
		if c.PID != 0 {
			ids[c.Name] = strconv.Itoa(c.PID)
		}
	}
	var list struct {
		Containers []struct {
			ID     string
			Labels map[string]string
		}
	}
	n.Must(json.Unmarshal([]byte(n.Run("keelson", "crictl", "ps", "-o", "json")), &list))
	for _, c := range list.Containers {
		// A healthy node does not wait for metrics-server, and a smoke test does not wait for its pods to end.
		if pod := c.Labels["io.kubernetes.pod.name"]; !strings.HasPrefix(pod, "metrics-server-") && !strings.HasPrefix(pod, "smoke-test-") {
			ids[strings.TrimSuffix(pod, "-"+status.Node)] = c.ID
		}
	}
	return ids
}

// Restarted checks that exactly these things have another identity than before.
func (n Node) Restarted(before map[string]string, want ...string) {
	n.T.Helper()
	after := n.Identities()
	all := maps.Clone(before)
	maps.Copy(all, after)
	var changed []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if before[name] != after[name] {
			changed = append(changed, name)
		}
	}
	if slices.Sort(want); !slices.Equal(changed, want) {
		n.T.Errorf("restarted: %q, want %q\nbefore: %v\nafter: %v", changed, want, before, after)
	}
}

// Visit keeps asking the Service web, from this sandbox host, through port 30090 of each address, on a new connection each time.
// Any failure fails the test.
func (n Node) Visit(from *SandboxHost, addresses ...string) (stop func()) {
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DialContext: from.Dial, DisableKeepAlives: true}}
	ask := func(address string) error {
		response, err := client.Get("http://" + net.JoinHostPort(address, "30090"))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err == nil && !strings.HasPrefix(string(body), "Hello from web-") {
			return fmt.Errorf("it answers %q", body)
		}
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	var (
		running            sync.WaitGroup
		requests, failures atomic.Int64
	)
	for _, address := range addresses {
		n.Eventually("the Service", func() error { return ask(address) })
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				requests.Add(1)
				if err := ask(address); err != nil && failures.Add(1) <= 10 {
					n.T.Errorf("at %s, through %s: %v", time.Now().Format(time.TimeOnly), address, err)
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		n.T.Logf("%d of %d requests failed", failures.Load(), requests.Load())
	})
	n.T.Cleanup(stop)
	return stop
}
