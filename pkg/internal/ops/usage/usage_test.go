package usage

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metricsv1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

func TestAnHourIsKept(t *testing.T) {
	var h History
	add := func(unix int64, names ...string) {
		var nodes []metricsv1.NodeMetrics
		for _, name := range names {
			nodes = append(nodes, metricsv1.NodeMetrics{ObjectMeta: metav1.ObjectMeta{Name: name}, Usage: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("1Ki"),
			}})
		}
		h.add(time.Unix(unix, 0), nodes)
	}
	expect := func(node string, want ...Sample) {
		t.Helper()
		if got := h.Of(node); !slices.Equal(got, want) {
			t.Errorf("%q has %v, want %v", node, got, want)
		}
	}
	add(0, "a", "b")
	add(15)
	add(30, "a")
	expect("", Sample{0, 0.5, 2048}, Sample{30, 0.25, 1024})
	add(3600, "a")
	expect("a", Sample{30, 0.25, 1024}, Sample{3600, 0.25, 1024})
	expect("b")
	add(100, "a") // the clock was set back
	expect("a", Sample{30, 0.25, 1024}, Sample{100, 0.25, 1024})
}
