// Package usage keeps an hour of the nodes' CPU and memory use, because metrics-server has only the latest values.
package usage

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	metricsv1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

const (
	// every matches metrics-server's own interval.
	every = 15 * time.Second
	kept  = time.Hour
)

// Sample is one measurement, with CPU in cores and Memory in bytes.
type Sample struct {
	Unix        int64
	CPU, Memory float32
}

// History is empty until Follow runs. It is safe for concurrent use.
type History struct {
	mu sync.Mutex
	// nodes holds the samples by node name. The empty name holds the sum over all nodes.
	nodes map[string][]Sample
}

// Of returns a node's samples, oldest first. For an empty name it returns the whole cluster's samples.
func (h *History) Of(node string) []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.nodes[node])
}

// Follow samples until ctx ends. Without metrics-server there are no samples.
func (h *History) Follow(ctx context.Context, api rest.Interface) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var list metricsv1.NodeMetricsList
		if content, err := api.Get().AbsPath("/apis", metricsv1.SchemeGroupVersion.String(), "nodes").Timeout(every).MaxRetries(0).DoRaw(ctx); err == nil {
			_ = json.Unmarshal(content, &list)
		}
		h.add(time.Now(), list.Items)
	}, every)
}

func (h *History) add(now time.Time, nodes []metricsv1.NodeMetrics) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.nodes == nil {
		h.nodes = map[string][]Sample{}
	}
	sum := Sample{Unix: now.Unix()}
	for _, node := range nodes {
		s := Sample{sum.Unix, float32(node.Usage.Cpu().AsApproximateFloat64()), float32(node.Usage.Memory().AsApproximateFloat64())}
		h.nodes[node.Name] = append(h.nodes[node.Name], s)
		sum.CPU, sum.Memory = sum.CPU+s.CPU, sum.Memory+s.Memory
	}
	if len(nodes) > 0 {
		h.nodes[""] = append(h.nodes[""], sum)
	}
	for name, samples := range h.nodes {
		h.nodes[name] = slices.DeleteFunc(samples, func(s Sample) bool { return s.Unix <= now.Add(-kept).Unix() || s.Unix > sum.Unix })
	}
	maps.DeleteFunc(h.nodes, func(_ string, samples []Sample) bool { return len(samples) == 0 })
}
