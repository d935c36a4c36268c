package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// await polls a node until good accepts its status. It fails at once if the node's supervisor has exited.
func (f *Fleet) await(ctx context.Context, t *task, h *host, good func(health.Status) bool) error {
	began := time.Now()
	// Each poll starts the large binary and runs every health check. That burdens a slow host, so the polls get longer.
	for span := time.Duration(0); ; span = min(3*time.Second+time.Since(began)/2, 30*time.Second, f.Timeout-time.Since(began)) {
		asked := time.Now()
		found, err := h.query("health", strconv.Itoa(int(max(span, 0).Seconds()))).facts(ctx)
		if err != nil {
			return err
		}
		h.status = health.Status{Phase: health.Stopped}
		_ = json.Unmarshal([]byte(found["status"]), &h.status) // then it counts as stopped
		lastWords, ended := found["ended"]
		switch {
		case good(h.status):
			return nil
		case ended && !isRunning(h) && span > 0:
			return &fault{"its supervisor has ended", lastWords, ""}
		case time.Since(began) > f.Timeout:
			return &fault{
				fmt.Sprintf("it is not ready after %s", f.Timeout), strings.Join(troubles(h.status), "\n"),
				"see `keelson fleet diagnose`, or `keelson logs` on the host; then apply again",
			}
		case span > 0:
			first, _, _ := strings.Cut(append(troubles(h.status), "it is "+string(h.status.Phase))[0], "\n")
			t.retry(first)
			if err := retry.Sleep(ctx, time.Second-time.Since(asked)); err != nil {
				return err
			}
		}
	}
}

func healthy(s health.Status) bool { return s.Healthy }

// troubles lists what keeps a node from being healthy, causes first.
func troubles(s health.Status) (lines []string) {
	for _, problem := range s.Problems.Only(health.Error) {
		lines = append(lines, problem.String())
	}
	for _, step := range s.Steps {
		if step.State == health.StepRunning && step.WaitingFor != "" {
			lines = append(lines, strings.TrimSuffix("waiting for "+step.WaitingFor+"\n  "+step.Detail, "\n  "))
		}
	}
	for _, c := range s.Components {
		if !c.Healthy && c.Cause == "" && s.Phase == health.Running {
			lines = append(lines, c.Name+": "+c.Detail)
		}
	}
	for _, problem := range s.Problems.Only(health.Warning) {
		lines = append(lines, problem.String())
	}
	return lines
}

// awaitHealth waits for a node that this run has not just changed.
func (f *Fleet) awaitHealth(ctx context.Context, h *host) error {
	if isHealthy(h) || f.DryRun || f.NoWait && isAgent(h) {
		return nil
	}
	return f.task(h, "wait until it is healthy").run(func(t *task) error { return f.await(ctx, t, h, healthy) })
}

// awaitRedundancy waits until the cluster can lose the server h for a while. A cluster of one or two servers never can, so there
// it is enough that any other server is healthy.
func (f *Fleet) awaitRedundancy(ctx context.Context, h *host) error {
	if f.DryRun || f.Force || !isServer(h) {
		return nil
	}
	return f.task(h, "wait for the other servers").run(func(t *task) error {
		return f.await(ctx, t, h, func(s health.Status) bool {
			if s.Etcd == nil {
				return false
			}
			for _, member := range s.Etcd.Members {
				if !member.Healthy && member.Name != h.name {
					return s.Etcd.Tolerates > 0
				}
			}
			return true
		})
	})
}
