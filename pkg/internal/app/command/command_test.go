package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/security/cis"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
)

type echoes struct{}

func (echoes) Name() string { return "echo" }

func (echoes) Register(r *operation.Registrar) {
	type input struct {
		Name   string   `json:"name"`
		Count  uint8    `json:"count,omitempty"`
		Ratio  float64  `json:"ratio,omitempty"`
		DryRun bool     `json:"dryRun,omitempty"`
		Item   []string `json:"item,omitempty"`
	}
	operation.Add(r, "all", "print the input", operation.Read, func(_ context.Context, env operation.Env, in input) (operation.Result, error) {
		_, err := fmt.Fprintln(env.Out, in)
		return operation.Result{Next: "rest", Warnings: []string{"loud"}}, err
	})
}

func TestMain(m *testing.M) {
	// In place of an upstream program, one that says how it was called.
	echo := func() int {
		fmt.Printf("%q endpoints=%s cert=%s\n", os.Args, os.Getenv("ETCDCTL_ENDPOINTS"), os.Getenv("ETCDCTL_CERT"))
		return 7
	}
	run := func() {
		os.Exit(Main(Distribution{
			Name: "keelson", Version: "v1.2.3", Profiles: cis.Profiles(), Checks: cis.Checks(), ToolSets: append(toolsets.All(), echoes{}),
			Stacks:   []stack.Definition{{Name: coredns.Name, Render: coredns.Render}},
			Programs: map[string]func() int{"etcdctl": echo},
		}, os.Args))
	}
	testscript.Main(m, map[string]func(){"keelson": run, "etcdctl": run})
}

func TestSessions(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata", Cmds: map[string]func(*testscript.TestScript, bool, []string){
		// exits CODE COMMAND...
		"exits": func(ts *testscript.TestScript, _ bool, args []string) {
			code := 0
			if exit := new(exec.ExitError); errors.As(ts.Exec(args[1], args[2:]...), &exit) {
				code = exit.ExitCode()
			}
			if strconv.Itoa(code) != args[0] {
				ts.Fatalf("exit code %d, want %s", code, args[0])
			}
		},
	}})
}

func TestAWrongStackFailsAtTheStart(t *testing.T) {
	for want, definition := range map[string]stack.Definition{
		`stack "access": the name is taken`:         {Name: "access"},
		`stack "network-policy": the name is taken`: {Name: "network-policy"},
		`stack "kube-scheduler": its static pod`:    {Name: "kube-scheduler", StaticPod: "pod.yaml"},
	} {
		definition.Render = coredns.Render
		if _, err := (Distribution{Name: "keelson", Stacks: []stack.Definition{definition}}).validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestADistributionReplacesOnlyCommandsThatTheEngineCanSpare(t *testing.T) {
	run := func(context.Context, ExtraEnv) error { return cmdutil.ErrExitCode{Code: 42} }
	for name, want := range map[string]int{"audit": 42, "node": 42, "new": 42, "server": 1, "New": 1} {
		if got := Main(Distribution{Name: "acme", Commands: []Extra{{Name: name, Run: run}}}, []string{"acme", name, "--help"}); got != want {
			t.Errorf("%s: exit code %d, want %d", name, got, want)
		}
	}
}

func TestFlagsMayStandAnywhere(t *testing.T) {
	commands := new(app).root().Commands
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		groups := [][]string{{"-f"}, {"-n", "-1"}, {"--data-dir", "kubelet"}, {"--config=-f"}, {"etcd"}, {"-"}}
		random.Shuffle(len(groups), func(i, j int) { groups[i], groups[j] = groups[j], groups[i] })
		groups = groups[:random.IntN(len(groups)+1)]
		flags, args := []string{"logs"}, []string{"--"}
		for _, group := range groups {
			if len(group[0]) > 1 && strings.HasPrefix(group[0], "-") {
				flags = append(flags, group...)
			} else {
				args = append(args, group...)
			}
		}
		words := append([]string{"logs"}, slices.Concat(groups...)...)
		if got, want := cmdutil.FlagsFirst(commands, words), slices.Concat(flags, args); !slices.Equal(got, want) {
			t.Fatalf("%q: got %q, want %q", words, got, want)
		}
	}
	for _, untouched := range [][]string{{"kubectl", "get", "pods", "-A"}, {"sandbox", "exec", "ls", "--host", "x"}} {
		if got := cmdutil.FlagsFirst(commands, untouched); !slices.Equal(got, untouched) {
			t.Errorf("got %q, want %q", got, untouched)
		}
	}
}

// Under the unit, 2 means that the node is not started again.
func TestAFailedChildIsNoWrongUsage(t *testing.T) {
	failure := fmt.Errorf("restore: %w", exec.Command("sh", "-c", "exit 2").Run())
	if code := (&app{stderr: io.Discard}).exitCode(failure); code != 1 {
		t.Errorf("%v ends the program with %d, want 1", failure, code)
	}
}
