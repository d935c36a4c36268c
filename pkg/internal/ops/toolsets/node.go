package toolsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"keelson.dev/keelson/pkg/internal/cluster/drain"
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
			err = drain.Cordon(ctx, env.Clientset, node, !allowed)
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

// drainInput has the flags of `kubectl drain`.
type drainInput struct {
	nodeInput
	Timeout                  string `json:"timeout,omitempty" jsonschema:"how long the pods may take to go, such as 90s; 0s is for ever (default: 5m)"`
	Force                    bool   `json:"force,omitempty" jsonschema:"also evict pods that no controller would make again"`
	DeleteEmptyDirData       bool   `json:"deleteEmptyDirData,omitempty" flag:"delete-emptydir-data" jsonschema:"also evict pods whose emptyDir volumes would be lost"`
	IgnoreDaemonsets         *bool  `json:"ignoreDaemonsets,omitempty" jsonschema:"leave the pods of DaemonSets; that is the default, and false refuses to drain a node that has any"`
	PodSelector              string `json:"podSelector,omitempty" jsonschema:"evict only the pods with these labels, such as app=web"`
	GracePeriod              *int   `json:"gracePeriod,omitempty" jsonschema:"how many seconds each pod has to end (default: its own grace period)"`
	DisableEviction          bool   `json:"disableEviction,omitempty" jsonschema:"delete the pods, whatever their disruption budgets say"`
	SkipWaitForDeleteTimeout int    `json:"skipWaitForDeleteTimeout,omitempty" jsonschema:"do not wait for a pod that was deleted more than so many seconds ago"`
	DryRun                   string `json:"dryRun,omitempty" jsonschema:"client or server: list the pods that would go, and change nothing"`
}

func (in drainInput) drain(env operation.Env) (d drain.Drain, err error) {
	d = drain.Drain{
		API: env.Clientset, Node: in.Node, Out: env.Out, PodSelector: in.PodSelector, GracePeriod: in.GracePeriod, Delete: in.DisableEviction,
		SkipWaitAfter: in.SkipWaitForDeleteTimeout, RefuseDaemonSets: in.IgnoreDaemonsets != nil && !*in.IgnoreDaemonsets, Stays: addon.IsHelper,
	}
	if in.Force {
		d.Unmanaged = drain.Evict
	}
	if !in.DeleteEmptyDirData {
		d.HasLocalData = addon.HasEmptyDirData // kubectl's own check would refuse to evict metrics-server
	}
	if d.Timeout, err = time.ParseDuration(cmp.Or(in.Timeout, "5m")); err != nil || d.Timeout < 0 {
		return d, errors.New("timeout must be a time such as 2m")
	} else if _, err := labels.Parse(in.PodSelector); err != nil {
		return d, errors.New("the pod selector must be labels such as app=web")
	} else if !slices.Contains([]string{"", "none", "client", "server"}, in.DryRun) {
		return d, errors.New("a dry run must be client, server or none")
	}
	return d, nil
}

func drainNode(ctx context.Context, env operation.Env, in drainInput) (result operation.Result, err error) {
	d, err := in.drain(env)
	dryRun := in.DryRun != "" && in.DryRun != "none"
	if err == nil && dryRun {
		_, err = env.Clientset.CoreV1().Nodes().Get(ctx, in.Node, metav1.GetOptions{})
	} else if err == nil {
		result, err = schedule(false)(ctx, env, in.nodeInput)
	}
	if err != nil {
		return result, err
	}
	if d.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout+lookTimeout)
		defer cancel()
	}
	pods, warnings, err := d.Pods(ctx)
	if err != nil && !dryRun {
		result.Next = "drain it again with the option that the error names; or uncordon it"
	}
	if err != nil {
		return result, err
	} else if warnings != "" {
		result.Warnings = []string{warnings}
	}
	if dryRun {
		for _, pod := range pods {
			fmt.Fprintf(env.Out, "would evict %s/%s\n", pod.Namespace, pod.Name)
		}
		fmt.Fprintln(env.Out, "Nothing was changed.")
		return result, nil
	} else if err := d.EvictPods(ctx, pods); err != nil {
		return result, err
	}
	fmt.Fprintf(env.Out, "%s is drained. Pods evicted: %d.\n", in.Node, len(pods))
	return result, nil
}
