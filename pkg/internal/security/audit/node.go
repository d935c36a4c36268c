package audit

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Processes returns an Env's Process. The command line is the kernel's, and not what anybody meant it to be.
func Processes(ctx context.Context, l layout.Layout, runtime *cri.Runtime) func(string) (Process, error) {
	return func(component string) (Process, error) {
		children, err := supervise.Children(l.ChildrenDir)
		child, isChild := children[component]
		pid := child.PID
		if !isChild && err == nil {
			ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			pid, err = runtime.SystemProcess(ctx, component)
		}
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if err != nil {
			return Process{}, fmt.Errorf("%s is not running: %w", component, err)
		} else if len(line) == 0 {
			return Process{}, fmt.Errorf("%s is not running", component)
		}
		return Process{PID: pid, Args: strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:]}, nil
	}
}
