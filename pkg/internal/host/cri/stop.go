package cri

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// MaxGrace caps the grace period of a static pod, in seconds.
const MaxGrace = 30

// StopOutdated stops each static pod whose annotation differs from the value that current holds for its component.
func (r *Runtime) StopOutdated(ctx context.Context, annotation string, current map[string]string) error {
	return r.stopMatching(ctx, MaxGrace, func(pod *runtimeapi.PodSandbox) bool {
		want, ours := current[pod.GetLabels()["component"]]
		have, stamped := pod.GetAnnotations()[annotation]
		return isStatic(pod) && ours && stamped && have != want && pod.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	})
}

// SkipBackOff makes the kubelet start a static pod at once. It removes the pod's exited containers, because the kubelet backs off only
// while it sees an exited container. It then stops the sandbox, which makes the kubelet sync the pod again. The containers' logs stay.
func (r *Runtime) SkipBackOff(ctx context.Context, component string) error {
	ended, err := r.api.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_EXITED},
		LabelSelector: map[string]string{namespaceLabel: "kube-system", "io.kubernetes.container.name": component},
	}})
	if err != nil {
		return err
	}
	for _, container := range ended.GetContainers() {
		if _, err := r.api.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container.GetId()}); err != nil {
			return err
		}
	}
	return r.StopStatic(ctx, component, 0)
}

// StopStatic stops the static pod of one component.
func (r *Runtime) StopStatic(ctx context.Context, component string, maxGrace int64) error {
	return r.stopMatching(ctx, maxGrace, func(pod *runtimeapi.PodSandbox) bool {
		return isStatic(pod) && pod.GetLabels()["component"] == component && pod.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	})
}

// StaticComponents names the components whose static pods have an annotation.
func (r *Runtime) StaticComponents(ctx context.Context, annotation string) (names []string, err error) {
	pods, err := r.api.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	for _, pod := range pods.GetItems() {
		if name := pod.GetLabels()["component"]; isStatic(pod) && pod.GetAnnotations()[annotation] != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

func isStatic(pod *runtimeapi.PodSandbox) bool {
	return pod.GetAnnotations()[sourceAnnotation] == "file"
}

func (r *Runtime) stopMatching(ctx context.Context, maxGrace int64, match func(*runtimeapi.PodSandbox) bool) error {
	pods, err := r.api.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return fmt.Errorf("list pods: %w", err)
	}
	errs := make([]error, len(pods.GetItems()))
	var stopping sync.WaitGroup
	for i, pod := range pods.GetItems() {
		if match(pod) {
			stopping.Go(func() { errs[i] = r.StopPod(ctx, podOf(pod), time.Duration(maxGrace)*time.Second) })
		}
	}
	stopping.Wait()
	return errors.Join(errs...)
}
