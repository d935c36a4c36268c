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

// await asks a node until its status is good enough, and fails at once if its supervisor has ended.
func (f *Fleet) await(ctx context.Context, t *task, h *host, good func(health.Status) bool) error {
	began := time.Now()
	// Each question starts the large file and ends with a look at everything, which a slow host feels.
	for span := time.Duration(0); ; span = min(3*time.Second+time.Since(began)/2, 30*time.Second, f.Timeout-time.Since(began)) {
		asked := time.Now()
		found, err := h.ask("health", strconv.Itoa(int(max(span, 0).Seconds()))).facts(ctx)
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

// awaitHealth is a task for a node that this run has not changed just now.
func (f *Fleet) awaitHealth(ctx context.Context, h *host) error {
	if isHealthy(h) || f.DryRun || f.NoWait && isAgent(h) {
		return nil
	}
	return f.task(h, "wait until it is healthy").look(func(t *task) error { return f.await(ctx, t, h, healthy) })
}

// awaitSpare waits until the cluster can do without a server for a while. One of one or two servers never can, and is not asked to.
func (f *Fleet) awaitSpare(ctx context.Context, h *host) error {
	if f.DryRun || f.Force || !isServer(h) {
		return nil
	}
	return f.task(h, "wait for the other servers").look(func(t *task) error {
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
