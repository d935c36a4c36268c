package cri

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	httpprobe "k8s.io/kubernetes/pkg/probe/http"
)

// These let Keelson stop a pod as the kubelet would, when the kubelet is not running.

const (
	preStopAnnotation = "io.kubernetes.container.preStopHandler"
	portsAnnotation   = "io.kubernetes.container.ports"
	// A container whose preStop hook has used up the grace period still gets this long to exit, as it does from the kubelet.
	leastGrace = 2 * time.Second
)

// Pod holds the facts that decide when and how a pod is stopped.
type Pod struct {
	ID, Namespace, Name, UID string
	Static, OfDaemonSet      bool
	// ServesMounts is set if the pod makes mounts for the host, as a CSI driver does.
	ServesMounts, Privileged bool
	// OnRemoteVolume is set if the pod uses a CSI, NFS, iSCSI or Fibre Channel volume.
	OnRemoteVolume bool

	// The runtime does not know these two, so the caller sets them. Critical follows from the pod's priority. Sidecars names the
	// containers that stop after the others.
	Critical bool
	Sidecars []string
}

func podOf(sandbox *runtimeapi.PodSandbox) Pod {
	name := sandbox.GetMetadata()
	return Pod{
		ID: sandbox.GetId(), Namespace: name.GetNamespace(), Name: name.GetName(), UID: name.GetUid(),
		Static: isStatic(sandbox), OfDaemonSet: sandbox.GetLabels()["pod-template-generation"] != "",
	}
}

// Pods lists every pod that the runtime has.
func (r *Runtime) Pods(ctx context.Context) (pods []Pod, err error) {
	list, err := r.api.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{})
	if err != nil {
		return nil, fmt.Errorf("list pods: %w", err)
	}
	remote := regexp.MustCompile(`/(volumes|plugins)/kubernetes\.io[~/](csi|nfs|iscsi|fc)/`)
	for _, sandbox := range list.GetItems() {
		pod := podOf(sandbox)
		for _, container := range r.running(ctx, pod) {
			answer, _ := r.api.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.GetId(), Verbose: true})
			for _, mount := range answer.GetStatus().GetMounts() {
				pod.ServesMounts = pod.ServesMounts || mount.GetPropagation() == runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL
				pod.OnRemoteVolume = pod.OnRemoteVolume || remote.MatchString(mount.GetHostPath())
			}
			var info struct{ Config runtimeapi.ContainerConfig }
			_ = json.Unmarshal([]byte(answer.GetInfo()["info"]), &info) // on failure, the pod counts as unprivileged
			pod.Privileged = pod.Privileged || info.Config.GetLinux().GetSecurityContext().GetPrivileged()
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

func (r *Runtime) running(ctx context.Context, pod Pod) []*runtimeapi.Container {
	list, _ := r.api.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{ // StopPodSandbox kills the rest
		PodSandboxId: pod.ID, State: &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
	}})
	return list.GetContainers()
}

// StopPod runs each container's preStop hook and then signals the container. Both fit in the pod's grace period, capped at limit.
func (r *Runtime) StopPod(ctx context.Context, pod Pod, limit time.Duration) error {
	began := time.Now()
	var main, all sync.WaitGroup
	containers := r.running(ctx, pod)
	isSidecar := func(c *runtimeapi.Container) bool { return slices.Contains(pod.Sidecars, c.GetMetadata().GetName()) }
	main.Add(len(slices.DeleteFunc(slices.Clone(containers), isSidecar)))
	for _, container := range containers {
		all.Go(func() {
			grace := limit
			if seconds, err := strconv.ParseInt(container.GetAnnotations()[graceAnnotation], 10, 32); err == nil {
				grace = min(limit, time.Duration(seconds)*time.Second)
			}
			if grace > 0 {
				r.runPreStop(ctx, pod, container, began.Add(grace))
			}
			if isSidecar(container) {
				main.Wait()
			} else {
				defer main.Done()
			}
			left := max(time.Until(began.Add(grace)), min(grace, leastGrace))
			// A container that does not stop here is killed with its pod below.
			_, _ = r.api.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: container.GetId(), Timeout: int64(left.Round(time.Second).Seconds())})
		})
	}
	all.Wait()
	if _, err := r.api.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: pod.ID}); err != nil {
		return fmt.Errorf("stop the pod %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return nil
}

// runPreStop runs a container's preStop hook. Like the kubelet, it ignores a hook that fails.
func (r *Runtime) runPreStop(ctx context.Context, pod Pod, container *runtimeapi.Container, deadline time.Time) {
	var hook corev1.LifecycleHandler
	if json.Unmarshal([]byte(container.GetAnnotations()[preStopAnnotation]), &hook) != nil {
		return
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	switch {
	case hook.Exec != nil:
		_, _ = r.api.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: container.GetId(), Cmd: hook.Exec.Command})
	case hook.HTTPGet != nil:
		r.getHook(ctx, pod, container, hook.HTTPGet)
	case hook.Sleep != nil:
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(hook.Sleep.Seconds) * time.Second):
		}
	}
}

func (r *Runtime) getHook(ctx context.Context, pod Pod, container *runtimeapi.Container, get *corev1.HTTPGetAction) {
	var ports []corev1.ContainerPort
	_ = json.Unmarshal([]byte(container.GetAnnotations()[portsAnnotation]), &ports) // the container may have no ports
	answer, _ := r.api.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: pod.ID})
	// A pod on the host's network has no address of its own.
	address := cmp.Or(answer.GetStatus().GetNetwork().GetIp(), "localhost")
	request, err := httpprobe.NewRequestForHTTPGetAction(get, &corev1.Container{Ports: ports}, address, "lifecycle")
	if err != nil {
		return
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}} // as the kubelet does
	if response, err := transport.RoundTrip(request.WithContext(ctx)); err == nil {
		response.Body.Close()
	}
}
