package operation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

type hostSet struct{}

func (hostSet) Name() string { return "host" }

func (hostSet) Register(r *Registrar) {
	AddOnHost(r, "where", "print the data directory", Read, func(_ context.Context, env HostEnv, _ struct{}) (Result, error) {
		fmt.Fprint(env.Out, env.Layout.DataDir)
		return Result{Next: "go on"}, errors.New("it failed")
	})
}

func TestAnOperationOnTheHost(t *testing.T) {
	all, err := Collect([]ToolSet{hostSet{}})
	if err != nil || !all[0].OnHost {
		t.Fatalf("got %+v and %v", all, err)
	}
	call, _ := all[0].Bind(nil)
	if outcome, err := Capture(t.Context(), call, nil); err == nil || outcome.Output != "" {
		t.Errorf("it ran for a caller who was not given the host: %+v", outcome)
	}

	var lines bytes.Buffer
	Stream(WithHost(t.Context(), layout.NodeLayout{DataDir: "/data"}), call, nil, &lines)
	for text, want := range map[string]string{lines.String(): "/data, go on, it failed", "": ", , its process has ended without a result: EOF"} {
		call, _ := all[0].InProcess(func() *exec.Cmd { return exec.Command("printf", "%s", text) }).Bind(nil)
		if outcome, err := Capture(t.Context(), call, nil); fmt.Sprint(outcome.Output, ", ", outcome.Next, ", ", err) != want {
			t.Errorf("through a process: got %+v and %v, want %q", outcome, err, want)
		}
	}
}
