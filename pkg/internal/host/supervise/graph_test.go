package supervise

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

func newGraph(t *testing.T, steps ...Step) *Graph {
	t.Helper()
	graph, err := NewGraph(steps, func(health.Step) {})
	must(t, err)
	return graph
}

// expectSteps compares the state in which the graph comes to rest.
func expectSteps(t *testing.T, graph *Graph, want ...string) {
	t.Helper()
	synctest.Wait()
	var got []string
	for _, step := range graph.Steps() {
		got = append(got, fmt.Sprintf("%s %s|%s|%s", step.Name, step.State, step.WaitingFor, step.Detail))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// gated is a step that ends with what it is sent.
func gated(name string, gate <-chan error, after ...string) Step {
	return Step{Name: name, After: after, Run: func(ctx context.Context, _ *Progress) error {
		select {
		case err := <-gate:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
}

func TestNewGraphRefuses(t *testing.T) {
	for want, steps := range map[string][]Step{
		`there are two steps named "a"`:                      {{Name: "a"}, {Name: "a"}},
		`step "a" needs "b", which does not stand before it`: {{Name: "a", After: []string{"b"}}, {Name: "b"}},
		`step "a" needs "a", which does not stand before it`: {{Name: "a", After: []string{"a"}}},
	} {
		if _, err := NewGraph(steps, nil); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestStepsRunInOrderAndInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, c, d, result := make(chan error), make(chan error), make(chan error), make(chan error), make(chan error)
		done := make(chan string, 4)
		graph, err := NewGraph([]Step{gated("a", a), gated("b", b, "a"), gated("c", c, "a"), gated("d", d, "b", "c")},
			func(step health.Step) { done <- step.Name })
		must(t, err)
		go func() { result <- graph.Run(t.Context()) }()
		expectSteps(t, graph, "a running||", "b pending|a|", "c pending|a|", "d pending|b|")
		a <- nil
		expectSteps(t, graph, "a done||", "b running||", "c running||", "d pending|b|")
		b <- nil
		expectSteps(t, graph, "a done||", "b done||", "c running||", "d pending|c|")
		c <- nil
		d <- nil
		must(t, <-result)
		if got := <-done + <-done + <-done + <-done; got != "abcd" {
			t.Errorf("done in the order %s", got)
		}
	})
}

func TestFailureCancelsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, result := make(chan error), make(chan error)
		graph := newGraph(t, gated("a", a), gated("b", nil), gated("c", nil, "a"))
		go func() { result <- graph.Run(t.Context()) }()
		expectSteps(t, graph, "a running||", "b running||", "c pending|a|")
		a <- errors.New("no room")
		if err := <-result; fmt.Sprint(err) != "a: no room" {
			t.Errorf("got %v", err)
		}
		expectSteps(t, graph, "a failed||no room", "b pending||", "c pending|a|")
	})
}

func TestNoStepStartsOnceCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	graph := newGraph(t, Step{Name: "a", Run: func(context.Context, *Progress) error { return errors.New("it ran") }})
	if err := graph.Run(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestWhatAWaitShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers, rest, result := make(chan error), make(chan error), make(chan error)
		graph := newGraph(t, Step{Name: "a", Run: func(ctx context.Context, p *Progress) error {
			return errors.Join(p.Await(ctx, "etcd", func(context.Context) error { return <-answers }), <-rest)
		}})
		go func() { result <- graph.Run(t.Context()) }()
		expectSteps(t, graph, "a running|etcd|")
		answers <- errors.New("refused")
		expectSteps(t, graph, "a running|etcd|refused")
		answers <- errors.New("no leader")
		expectSteps(t, graph, "a running|etcd|no leader")
		answers <- nil
		expectSteps(t, graph, "a running||")
		rest <- nil
		must(t, <-result)
	})
}

func TestRetryEndsWithTheLastFailure(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	err := retry.Until(ctx, func(context.Context) error { cancel(); return errors.New("refused") })
	if !errors.Is(err, context.Canceled) || err.Error() != "context canceled: refused" {
		t.Errorf("got %v", err)
	}
}

func TestGivingUpEndsAWaitWithItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers, result, cause := make(chan error), make(chan error), errors.New("revoked")
		graph := newGraph(t, Step{Name: "a", Run: func(ctx context.Context, p *Progress) error {
			return p.Await(ctx, "the cluster", func(context.Context) error { return <-answers })
		}})
		go func() { result <- graph.Run(t.Context()) }()
		answers <- errors.New("away")
		answers <- retry.GiveUp(cause)
		if err := <-result; !errors.Is(err, cause) || err.Error() != "a: revoked" {
			t.Errorf("got %v", err)
		}
	})
}
