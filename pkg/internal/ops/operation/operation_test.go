package operation

import (
	"context"
	"fmt"
	"strings"
	"testing"
)

type set func(*Registrar)

func (set) Name() string            { return "mine" }
func (s set) Register(r *Registrar) { s(r) }

func nothing[In any](context.Context, Env, In) (Result, error) { return Result{}, nil }

func TestAWrongOperationIsRefused(t *testing.T) {
	for want, register := range map[string]set{
		`"Go": its name must be`: func(r *Registrar) { Add(r, "Go", "go", Read, nothing[struct{}]) },
		`"go": the name is taken`: func(r *Registrar) {
			Add(r, "go", "go", Read, nothing[struct{}])
			Add(r, "go", "go", Read, nothing[struct{}])
		},
		`"go": it has no description`:    func(r *Registrar) { Add(r, "go", "", Read, nothing[struct{}]) },
		`"go": 0 is no tier`:             func(r *Registrar) { Add(r, "go", "go", 0, nothing[struct{}]) },
		`"go": its function is nil`:      func(r *Registrar) { Add[struct{}](r, "go", "go", Read, nil) },
		`"go": its input is string`:      func(r *Registrar) { Add(r, "go", "go", Read, nothing[string]) },
		`"go": the input's field "Yes" `: func(r *Registrar) { Add(r, "go", "go", Read, nothing[struct{ Yes bool }]) },
		`"go": the input's field "A" mu`: func(r *Registrar) { Add(r, "go", "go", Read, nothing[struct{ A []int }]) },
		`"go": the input's field "B" mu`: func(r *Registrar) { Add(r, "go", "go", Read, nothing[struct{ B map[string]string }]) },
	} {
		if _, err := Collect([]ToolSet{register}); !strings.HasPrefix(fmt.Sprint(err), `tool set "mine": operation `+want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestALaterSetReplacesAnOperation(t *testing.T) {
	with := func(description string) set {
		return func(r *Registrar) { Add(r, "go", description, Read, nothing[struct{}]) }
	}
	if operations, err := Collect([]ToolSet{with("stock"), with("own")}); err != nil || len(operations) != 1 || operations[0].Description != "own" {
		t.Errorf("got %+v, %v", operations, err)
	}
}

func TestCaptureHasALimitAndOutlivesABug(t *testing.T) {
	outcome, err := Capture(t.Context(), func(_ context.Context, env Env) (Result, error) {
		fmt.Fprint(env.Out, strings.Repeat("x", MaxOutput+1))
		panic("oops")
	}, nil)
	if len(outcome.Output) != MaxOutput || !strings.Contains(outcome.Notes(), "was cut") || !strings.Contains(fmt.Sprint(err), "oops") {
		t.Errorf("%d bytes, %q, %v", len(outcome.Output), outcome.Notes(), err)
	}
}
