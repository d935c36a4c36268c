// Package teardown stops a node and takes it off its host. It works from the node's records alone, so it
// does the same whether the supervisor is running, has exited or has crashed.
package teardown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/vipguard"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/process"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const supervisorGrace = 30 * time.Second

// Node is a node whose supervisor lock is held, so that nothing can start it.
type Node struct {
	// Within limits how long a stop may take. Zero means no limit.
	Within time.Duration

	layout  layout.Layout
	machine machine
	log     *slog.Logger
}

// Hold ends the supervisor, if one is running, and calls do with its lock held.
func Hold(ctx context.Context, l layout.Layout, log *slog.Logger, do func(*Node) error) error {
	for holder := (process.ID{}); ; {
		lock, err := supervise.Lock(l.Lock)
		var held *supervise.HeldError
		switch {
		case err == nil:
			return errors.Join(do(Held(l, log)), lock.Close())
		case !errors.As(err, &held):
			return err
		case held.PID == 0:
			return errors.New("keelson runs in another process namespace; stop it from there")
		}
		id, err := process.Identify(held.PID)
		// Signal a process only if it still holds the lock after it was identified, in case its id was reused.
		if err == nil && id == holder {
			log.Info(fmt.Sprintf("stopping the supervisor, process %d", held.PID))
			err = signalAndWait(ctx, id, supervisorGrace)
		}
		holder = id
		if err != nil && !errors.Is(err, process.ErrGone) {
			return fmt.Errorf("stop the supervisor: %w", err)
		}
	}
}

// Held returns the Node for a caller that already holds the lock.
func Held(l layout.Layout, log *slog.Logger) *Node {
	return &Node{layout: l, machine: thisMachine{}, log: log}
}

// signalAndWait ends a process and waits for it. If grace is zero, it sends SIGKILL at once.
func signalAndWait(ctx context.Context, id process.ID, grace time.Duration) error {
	handle, err := id.Open()
	if err != nil {
		return err
	}
	defer handle.Close()
	if grace > 0 {
		return handle.Terminate(ctx, grace)
	}
	if err := handle.Signal(syscall.SIGKILL); err != nil {
		return err
	}
	return handle.Wait(ctx)
}

// Stop ends every pod and child process, releases the floating addresses, and unmounts the pods' mounts. If graceful is set,
// pods first leave their Services, and get their hooks and their grace period.
func (n *Node) Stop(ctx context.Context, graceful bool) error {
	if err := n.stopProcesses(ctx, graceful); err != nil {
		return err
	}
	err := vipguard.Release(n.layout.VIPClaims, n.log)
	// Another distribution's kubelet would use the same directory.
	if nodestate.HasNode(n.layout) && len(nodestate.ForeignKubernetes(n.layout)) == 0 {
		err = errors.Join(err, n.unmountVolumes(func(string) bool { return true }))
	}
	if dir, missing := filepath.EvalSymlinks(n.layout.ContainerdState); missing == nil {
		err = errors.Join(err, n.unmountBelow(dir))
	}
	return err
}

func (n *Node) stopProcesses(ctx context.Context, graceful bool) error {
	recorded, err := supervise.Children(n.layout.ChildrenDir)
	if err != nil {
		return err
	}
	if len(recorded) == 0 {
		return n.killLeftovers(ctx)
	}
	children, err := supervise.Open(n.layout.ChildrenDir, n.layout.LogDir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer children.Close()

	// Stop the kubelet first, or it would start the pods again.
	if err := children.Stop(ctx, component.Kubelet); err != nil {
		return err
	}
	if containerd, ok := recorded[component.Containerd]; ok {
		n.log.Info("stopping pods")
		// Only containerd can stop a pod gracefully, so a dead containerd is started again for that.
		err := children.Ensure(ctx, containerd.Spec)
		if err == nil {
			err = n.stopPods(ctx, graceful)
		}
		if err != nil {
			n.log.Warn(fmt.Sprintf("%v; killing what is left", err))
		}
	} else if socket, err := os.Readlink(n.layout.ContainerdSocket); err == nil {
		n.log.Info(fmt.Sprintf("stopping the pods of the containerd at %s", socket))
		if err := n.stopPods(ctx, graceful); err != nil {
			return fmt.Errorf("%w; start that containerd, or remove the link %s to go on without it", err, n.layout.ContainerdSocket)
		} else if err := os.Remove(n.layout.ContainerdSocket); err != nil {
			return err
		}
	}
	for name := range recorded {
		if err := children.Stop(ctx, name); err != nil {
			return err
		}
	}
	return n.killLeftovers(ctx)
}

// StopControlPlane ends etcd, the kubelet and the static pods. Workloads run on.
func (n *Node) StopControlPlane(ctx context.Context) error {
	recorded, err := supervise.Children(n.layout.ChildrenDir)
	if err != nil || len(recorded) == 0 {
		return err
	}
	children, err := supervise.Open(n.layout.ChildrenDir, n.layout.LogDir, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer children.Close()
	if err := children.Stop(ctx, component.Kubelet); err != nil {
		return err
	}
	if containerd, ok := recorded[component.Containerd]; ok {
		if err := children.Ensure(ctx, containerd.Spec); err != nil {
			return err
		}
	}
	if _, err := os.Lstat(n.layout.ContainerdSocket); err == nil || recorded[component.Containerd].Spec.Name != "" {
		// The static pods get no grace period: their caches hold the old data, and they have nothing to save.
		if err := n.withRuntime(ctx, 0, func(ctx context.Context, runtime *cri.Runtime) error {
			names, err := runtime.StaticComponents(ctx, render.RevisionAnnotation)
			for _, name := range names {
				failure := runtime.StopStatic(ctx, name, 0)
				if failure == nil {
					failure = runtime.SkipBackOff(ctx, name)
				}
				err = errors.Join(err, failure)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return errors.Join(children.Stop(ctx, component.Etcd), vipguard.Release(n.layout.VIPClaims, n.log))
}

func (n *Node) withRuntime(ctx context.Context, grace time.Duration, do func(context.Context, *cri.Runtime) error) error {
	runtime, err := cri.Connect(n.layout.ContainerdSocket)
	if err != nil {
		return err
	}
	defer runtime.Close()
	ctx, cancel := context.WithTimeout(ctx, grace+Overhead)
	defer cancel()
	starting, cancel := context.WithTimeout(ctx, supervisorGrace)
	defer cancel()
	if err := retry.Until(starting, runtime.Check); err != nil {
		return fmt.Errorf("wait for containerd: %w", err)
	}
	return do(ctx, runtime)
}
