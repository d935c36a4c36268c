package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"keelson.dev/keelson/pkg/internal/host/supervise"
)

// Labels and annotations that the kubelet sets.
const (
	namespaceLabel   = "io.kubernetes.pod.namespace"
	graceAnnotation  = "io.kubernetes.pod.terminationGracePeriod"
	sourceAnnotation = "kubernetes.io/config.source"
)

// ErrNoPod means that the runtime answered, and has no container of the pod.
var ErrNoPod = errors.New("the kubelet has not started its pod")

// Container is the latest container of a pod.
type Container struct {
	ID       string
	Restarts int
	// Crash says how this container or its predecessor failed, with its last log lines.
	Crash error
	// Running is false before the container has started and after it has ended.
	Running bool
	// Ended is zero until the container has ended.
	Started, Ended time.Time
	PodAnnotations map[string]string
}

// SystemContainer finds the latest container of the pod in kube-system that has these labels and annotations.
func (r *Runtime) SystemContainer(ctx context.Context, labels, annotations map[string]string) (Container, error) {
	selector := map[string]string{namespaceLabel: "kube-system"}
	for key, value := range labels {
		selector[key] = value
	}
	pods, err := r.api.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{
		LabelSelector: selector, State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY},
	}})
	if err != nil {
		return Container{}, err
	}
	var containers []*runtimeapi.Container
	annotationsOf := map[string]map[string]string{}
	for _, pod := range pods.GetItems() {
		if !hasAll(pod.GetAnnotations(), annotations) {
			continue
		}
		list, err := r.api.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{PodSandboxId: pod.GetId()}})
		if err != nil {
			return Container{}, err
		}
		containers, annotationsOf[pod.GetId()] = append(containers, list.GetContainers()...), pod.GetAnnotations()
	}
	if len(containers) == 0 {
		return Container{}, ErrNoPod
	}
	slices.SortFunc(containers, func(a, b *runtimeapi.Container) int { return cmp.Compare(b.GetCreatedAt(), a.GetCreatedAt()) })
	latest := containers[0]
	found := Container{
		ID: latest.GetId(), Restarts: int(latest.GetMetadata().GetAttempt()), PodAnnotations: annotationsOf[latest.GetPodSandboxId()],
		Running: latest.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING, Started: time.Unix(0, latest.GetCreatedAt()),
	}
	if i := slices.IndexFunc(containers, func(c *runtimeapi.Container) bool {
		return c.GetState() == runtimeapi.ContainerState_CONTAINER_EXITED
	}); i >= 0 {
		answer, err := r.api.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: containers[i].GetId()})
		if err != nil {
			return found, nil // the container was removed meanwhile
		}
		found.Crash = describeExit(answer.GetStatus())
		if i == 0 {
			found.Ended = time.Unix(0, answer.GetStatus().GetFinishedAt())
		}
	}
	return found, nil
}

// SystemProcess returns the process id of a static pod's container, or 0 if the container is not running.
func (r *Runtime) SystemProcess(ctx context.Context, component string) (int, error) {
	container, err := r.SystemContainer(ctx, map[string]string{"component": component}, nil)
	if err != nil || !container.Running {
		return 0, err
	}
	answer, err := r.api.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.ID, Verbose: true})
	if err != nil {
		return 0, err
	}
	var info struct{ PID int }
	err = json.Unmarshal([]byte(answer.GetInfo()["info"]), &info)
	return info.PID, err
}

func hasAll(have, want map[string]string) bool {
	for key, value := range want {
		if have[key] != value {
			return false
		}
	}
	return true
}

func describeExit(status *runtimeapi.ContainerStatus) error {
	how := strings.TrimSuffix(status.GetReason()+": "+status.GetMessage(), ": ")
	lines := supervise.ReadTail(status.GetLogPath())
	for i, line := range lines {
		lines[i], _ = LogText(line)
	}
	return fmt.Errorf("%s exited with status %d (%s); its last lines:\n%s",
		status.GetMetadata().GetName(), status.GetExitCode(), how, strings.Join(supervise.Excerpt(lines), "\n"))
}

// LogText returns what a container wrote, given a line of its log file: "time stream F|P text". partial is set when the text continues
// on the next line.
func LogText(line string) (text string, partial bool) {
	fields := strings.SplitN(line, " ", 4)
	if len(fields) < 4 {
		return line, false
	}
	return fields[3], fields[2] == "P"
}

// ContainersOfPodsBefore lists the running containers of the pods that were created before moment, as NAMESPACE/POD/CONTAINER.
func (r *Runtime) ContainersOfPodsBefore(ctx context.Context, moment time.Time) (names []string, err error) {
	pods, podsErr := r.api.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	containers, err := r.api.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
	}})
	for _, pod := range pods.GetItems() {
		for _, container := range containers.GetContainers() {
			if container.GetPodSandboxId() == pod.GetId() && pod.GetCreatedAt() < moment.UnixNano() {
				names = append(names, pod.GetMetadata().GetNamespace()+"/"+pod.GetMetadata().GetName()+"/"+container.GetMetadata().GetName())
			}
		}
	}
	slices.Sort(names)
	return names, cmp.Or(podsErr, err)
}
