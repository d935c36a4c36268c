package toolsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/drain"

	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

type nodeInput struct {
	Node string `json:"node" jsonschema:"the node's name"`
}

func schedule(allowed bool) operation.Func[nodeInput] {
	return func(ctx context.Context, env operation.Env, in nodeInput) (result operation.Result, err error) {
		ctx, cancel := context.WithTimeout(ctx, lookTimeout)
		defer cancel()
		node, err := env.Clientset.CoreV1().Nodes().Get(ctx, in.Node, metav1.GetOptions{})
		if err == nil {
			err = drain.RunCordonOrUncordon(&drain.Helper{Ctx: ctx, Client: env.Clientset}, node, !allowed)
		}
		if err != nil {
			return result, err
		} else if allowed {
			fmt.Fprintln(env.Out, node.Name, "takes pods.")
			return result, nil
		}
		fmt.Fprintln(env.Out, node.Name, "is cordoned.")
		return operation.Result{Next: "uncordon " + node.Name + " when it is to take pods again"}, nil
	}
}

type drainInput struct {
	nodeInput
	Timeout            string `json:"timeout,omitempty" jsonschema:"how long the pods may take to go, such as 90s (default: 5m)"`
	Force              bool   `json:"force,omitempty" jsonschema:"also evict pods that no controller would make again"`
	DeleteEmptyDirData bool   `json:"deleteEmptyDirData,omitempty" jsonschema:"also evict pods whose emptyDir volumes would be lost"`
}

func drainNode(ctx context.Context, env operation.Env, in drainInput) (operation.Result, error) {
	timeout, err := time.ParseDuration(cmp.Or(in.Timeout, "5m"))
	if err != nil || timeout <= 0 {
		return operation.Result{}, errors.New("timeout must be a time such as 2m")
	}
	result, err := schedule(false)(ctx, env, in.nodeInput)
	if err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+lookTimeout)
	defer cancel()
	helper := &drain.Helper{
		Ctx: ctx, Client: env.Clientset, Timeout: timeout, GracePeriodSeconds: -1, EvictErrorRetryDelay: 5 * time.Second,
		Force: in.Force, DeleteEmptyDirData: true, IgnoreAllDaemonSets: true, Out: env.Out, ErrOut: env.Out,
		// In the place of kubectl's check, which would trip on metrics-server.
		AdditionalFilters: []drain.PodFilter{func(pod corev1.Pod) drain.PodDeleteStatus {
			if ended := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed; !in.DeleteEmptyDirData && !ended && addon.HasEmptyDirData(pod.Spec) {
				return drain.MakePodDeleteStatusWithError("Pods with local storage (use --delete-empty-dir-data to override)")
			}
			return drain.MakePodDeleteStatusOkay()
		}},
	}
	list, errs := helper.GetPodsForDeletion(in.Node)
	if len(errs) > 0 {
		result.Next = "drain it again with force or delete-empty-dir-data, as the error says; or uncordon it"
		return result, errors.Join(errs...)
	} else if warnings := list.Warnings(); warnings != "" {
		result.Warnings = []string{warnings}
	}
	pods := list.Pods()
	if err := helper.DeleteOrEvictPods(pods); err != nil {
		return result, err
	}
	fmt.Fprintf(env.Out, "%s is drained. Pods evicted: %d.\n", in.Node, len(pods))
	return result, nil
}
