package toolsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	d := drain.Drain{API: env.Clientset, Node: in.Node, Timeout: timeout, Out: env.Out}
	if in.Force {
		d.Unmanaged = drain.Evict
	}
	if !in.DeleteEmptyDirData {
		d.HasLocalData = addon.HasEmptyDirData // kubectl's own check would refuse to evict metrics-server
	}
	pods, warnings, err := d.Pods(ctx)
	if err != nil {
		result.Next = "drain it again with force or delete-empty-dir-data, as the error says; or uncordon it"
		return result, err
	} else if warnings != "" {
		result.Warnings = []string{warnings}
	}
	if err := d.EvictPods(ctx, pods); err != nil {
		return result, err
	}
	fmt.Fprintf(env.Out, "%s is drained. Pods evicted: %d.\n", in.Node, len(pods))
	return result, nil
}
