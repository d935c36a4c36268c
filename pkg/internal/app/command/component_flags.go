package command

import (
	"context"
	"encoding/json"
	"os/exec"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// flagLister is the argv[0] that makes the binary print its components' flags.
const flagLister = "component-flags"

func (a *app) listFlags() error {
	all := map[string]map[string]bool{}
	for _, program := range []string{component.APIServer, component.ControllerManager, component.Scheduler, component.Kubelet, component.KubeProxy, component.Etcd} {
		all[program] = a.Flags(program)
	}
	return json.NewEncoder(a.stdout).Encode(all)
}

// flagsFromChild is Distribution.Flags for the supervisor. It asks a child process, because the supervisor has not initialized the
// components' packages. If the child cannot be started, a wrong flag is caught only by the trial of the config.
func flagsFromChild(ctx context.Context) func(program string) map[string]bool {
	var (
		mu  sync.Mutex
		all map[string]map[string]bool
	)
	return func(program string) map[string]bool {
		mu.Lock()
		defer mu.Unlock()
		if all == nil {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			child := exec.CommandContext(ctx, payload.Self)
			child.Args = []string{flagLister}
			out, _ := child.Output() // complete JSON shows that the child succeeded
			_ = json.Unmarshal(out, &all)
		}
		return all[program]
	}
}
