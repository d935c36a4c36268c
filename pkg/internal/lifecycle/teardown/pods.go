package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// This file decides in which order a node's pods stop, and how much time they get.

const (
	// DefaultGrace is the default of the key maxGracePeriod.
	DefaultGrace = 3 * time.Minute
	// Overhead is the longest that a stop takes beyond the grace period.
	Overhead = 90 * time.Second

	// The waves before the control plane's share the grace period plus laterWaves. A wave that starts after that time gets leastLimit.
	laterWaves = 25 * time.Second
	leastLimit = 5 * time.Second
)

// wave is a group of pods that end together.
type wave int

const (
	workloads wave = iota
	// daemonsOnVolumes still need the storage pods.
	daemonsOnVolumes
	// daemons are the DaemonSets, the storage pods and the cluster's add-ons. The other pods may need them until they have stopped.
	daemons
	controlPlane
)

func waveOf(pod cri.Pod) wave {
	late := pod.OfDaemonSet || pod.Critical || pod.Namespace == metav1.NamespaceSystem
	switch {
	case pod.Static:
		return controlPlane
	case pod.ServesMounts:
		return daemons
	case pod.OnRemoteVolume && late:
		return daemonsOnVolumes
	case !pod.OnRemoteVolume && (late || pod.Privileged):
		return daemons
	}
	return workloads
}

// limitOf returns the longest grace period for a wave that starts when elapsed has passed since the first wave began.
func limitOf(w wave, bound, elapsed time.Duration) time.Duration {
	if w == controlPlane {
		return min(bound, cri.MaxGrace*time.Second)
	}
	return min(bound, max(bound+laterWaves-elapsed, leastLimit))
}

// bound returns the key maxGracePeriod, cut down to fit into Within.
func (n *Node) bound() time.Duration {
	maintenance, _ := nodestate.LoadMaintenance(n.layout) // damage to it must not hold up a stop
	bound := cmp.Or(config.Duration(maintenance.MaxGracePeriod), DefaultGrace)
	if fits := max(n.Within-Overhead, leastLimit); n.Within > 0 && fits < bound {
		n.log.Warn(fmt.Sprintf("pods get at most %s, since systemd waits only %s for this", fits, n.Within))
		return fits
	}
	return bound
}

func (n *Node) stopPods(ctx context.Context, graceful bool) error {
	var bound time.Duration
	if graceful {
		bound = n.bound()
	}
	return n.withRuntime(ctx, bound, func(ctx context.Context, runtime *cri.Runtime) error {
		// kube-vip stops first, while its API server runs. It can then resign, and the next holder need not wait for the lease to expire.
		errs := []error{runtime.StopStatic(ctx, component.KubeVIP, cri.MaxGrace)}
		pods, err := runtime.Pods(ctx)
		if err != nil {
			return err
		}
		var services *services
		if graceful {
			services = n.readServices(ctx, pods)
		}
		began := time.Now()
		for w := workloads; w <= controlPlane; w++ {
			group := slices.DeleteFunc(slices.Clone(pods), func(pod cri.Pod) bool { return waveOf(pod) != w })
			if w == daemons && graceful {
				// Unmount now, so that the stopped pods' writes reach the storage pods while those still run.
				errs = append(errs, n.unmountVolumes(func(uid string) bool {
					return !slices.ContainsFunc(pods, func(pod cri.Pod) bool { return pod.UID == uid && waveOf(pod) >= daemons })
				}))
			}
			services.withdraw(ctx, group)
			failures := make([]error, len(group))
			var stopping sync.WaitGroup
			for i, pod := range group {
				stopping.Go(func() { failures[i] = runtime.StopPod(ctx, pod, limitOf(w, bound, time.Since(began))) })
			}
			stopping.Wait()
			errs = append(errs, failures...)
		}
		return errors.Join(errs...)
	})
}

// unmountVolumes detaches the volumes of pods that have ended, and the drivers' node-wide mounts. The kubelet mounts them again
// when it starts, as it does after a boot.
func (n *Node) unmountVolumes(ended func(uid string) bool) error {
	dir, err := filepath.EvalSymlinks(n.layout.KubeletDir)
	if err != nil {
		return nil // there is none
	}
	return n.unmount(func(point string) bool {
		rest, ofPod := strings.CutPrefix(point, dir+"/pods/")
		uid, _, _ := strings.Cut(rest, "/")
		return ofPod && ended(uid) || strings.HasPrefix(point, dir+"/plugins/kubernetes.io/")
	})
}
