package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/platform/doctest"
)

func TestGeneratedPageOfMetrics(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(Reading{Cluster: &checkup.Verdict{Findings: make([]checkup.Finding, 1)}, Certificates: make([]nodestate.Certificate, 1), Status: health.Status{
		Components: make([]health.Component, 1), Steps: make([]health.Step, 1), Problems: make(health.Problems, 1), Etcd: new(health.Quorum),
	}})
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	text := "A node serves these when you [set `metricsAddress`](../maintain/monitor.md#scrape-metrics). Only servers have those of the cluster, of etcd and of snapshots.\n" +
		"The usual `go_` and `process_` metrics describe the supervisor.\n\n| metric | type | labels | meaning |\n| --- | --- | --- | --- |\n"
	for _, family := range families {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, "`"+label.GetName()+"`")
		}
		text += fmt.Sprintf("| `%s` | %s | %s | %s |\n", family.GetName(), strings.ToLower(family.GetType().String()), strings.Join(labels, ", "), family.GetHelp())
	}
	doctest.Page(t, "metrics", "Metrics", "pkg/internal/ops/metrics", text)
}
