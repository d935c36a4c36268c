package selinux

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/opencontainers/selinux/go-selinux"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// Stamp records the time since which containerd has been confined. Call it before starting a confined containerd. It first calls stop
// to end an unconfined containerd, so that every pod created after the recorded time is confined.
func Stamp(l layout.Layout, confined bool, stop func() error) error {
	if !confined {
		return atomicfile.Remove(l.ContainerdConfinedSinceStamp)
	} else if _, err := since(l.NodeLayout); err == nil {
		return nil
	} else if err := stop(); err != nil {
		return err
	}
	return atomicfile.WriteFile(l.ContainerdConfinedSinceStamp, []byte(time.Now().UTC().Format(time.RFC3339Nano)+"\n"), 0o644)
}

func since(l layout.NodeLayout) (time.Time, error) {
	content, err := os.ReadFile(l.ContainerdConfinedSinceStamp)
	if err != nil {
		return time.Time{}, err
	}
	return time.Parse(time.RFC3339Nano, strings.TrimSpace(string(content)))
}

// Checks lists the audit checks for SELinux confinement.
func Checks() []audit.Check {
	return []audit.Check{{
		ID: "keelson.selinux.1", Title: "SELinux is enforcing, and confines containerd",
		Fix: "run `setenforce 1`, set SELINUX=enforcing in /etc/selinux/config, and restart the supervisor",
		Run: whenConfined(func(_ context.Context, env audit.Env, _ time.Time) audit.Verdict {
			containerd, err := env.Process(component.Containerd)
			if err != nil {
				return audit.Verdict{Result: audit.Fail, Detail: err.Error()}
			}
			switch label, _ := selinux.PidLabel(containerd.PID); {
			case selinux.EnforceMode() != selinux.Enforcing:
				return audit.Verdict{Result: audit.Fail, Detail: "SELinux is not enforcing"}
			case label != layout.ProcessContext(layout.RuntimeType):
				return audit.Verdict{Result: audit.Fail, Detail: "containerd runs as " + label}
			default:
				return audit.Verdict{Result: audit.Pass, Detail: "containerd runs as " + label}
			}
		}),
	}, {
		ID: "keelson.selinux.2", Title: "No container is older than the confinement",
		Fix: "delete those pods, or reboot the host; their successors are confined",
		Run: whenConfined(func(ctx context.Context, env audit.Env, began time.Time) audit.Verdict {
			older, err := olderThan(ctx, layout.New(env.Layout.DataDir), began)
			when := began.Format(time.RFC3339)
			if err != nil {
				return audit.Verdict{Result: audit.Fail, Detail: err.Error()}
			} else if len(older) > 0 {
				return audit.Verdict{Result: audit.Fail, Detail: fmt.Sprintf("these are of pods from before %s: %s", when, strings.Join(older, ", "))}
			}
			return audit.Verdict{Result: audit.Pass, Detail: "every pod that runs is from after " + when}
		}),
	}}
}

func olderThan(ctx context.Context, l layout.Layout, began time.Time) ([]string, error) {
	runtime, err := cri.Connect(l.ContainerdSocket)
	if err != nil {
		return nil, err
	}
	defer runtime.Close()
	return runtime.ContainersOfPodsBefore(ctx, began)
}

func whenConfined(check func(context.Context, audit.Env, time.Time) audit.Verdict) func(context.Context, audit.Env) audit.Verdict {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		began, err := since(env.Layout)
		if errors.Is(err, fs.ErrNotExist) {
			return audit.Verdict{Result: audit.NotApplicable, Detail: "this node does not confine containerd"}
		} else if err != nil {
			return audit.Verdict{Result: audit.Fail, Detail: fmt.Sprintf("%s: %v", env.Layout.ContainerdConfinedSinceStamp, err)}
		}
		return check(ctx, env, began)
	}
}
