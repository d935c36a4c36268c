// Package metrics serves a supervisor's view of its node to Prometheus. The metrics' names are a stable interface for users.
package metrics

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

const (
	// A reading checks every component, so all scrapes within this time share one reading.
	freshFor       = 5 * time.Second
	maxConnections = 16
)

// Reading is the node's state at one moment.
type Reading struct {
	Status       health.Status
	Build        version.Info
	Certificates []nodestate.Certificate
	// Snapshot is when the latest snapshot was saved, or zero.
	Snapshot time.Time
	// Cluster is set on a server.
	Cluster *checkup.Verdict
}

// Collect implements prometheus.Collector.
func (r Reading) Collect(out chan<- prometheus.Metric) {
	emit := func(name, help string, value float64, labels prometheus.Labels) {
		kind := prometheus.GaugeValue
		if strings.HasSuffix(name, "_total") {
			kind = prometheus.CounterValue
		}
		if metric, err := prometheus.NewConstMetric(prometheus.NewDesc("keelson_"+name, help, nil, labels), kind, value); err == nil {
			out <- metric
		}
	}
	one := map[bool]float64{true: 1}
	emit("build_info", "Always 1. The labels give the supervisor's build.", 1, prometheus.Labels{"version": r.Build.Version, "build": r.Build.Build, "kubernetes": r.Build.Kubernetes})
	emit("healthy", "Whether keelson status would exit with 0.", one[r.Status.Healthy], nil)
	for _, c := range r.Status.Components {
		emit("component_healthy", "Whether a component passes its check.", one[c.Healthy], prometheus.Labels{"component": c.Name})
		emit("component_restarts_total", "How often a component has exited unexpectedly.", float64(c.Restarts), prometheus.Labels{"component": c.Name})
	}
	for _, step := range r.Status.Steps {
		emit("step_duration_seconds", "How long a step of the latest start or reload has taken.", step.Seconds, prometheus.Labels{"step": step.Name})
	}
	problems := map[health.Problem]float64{}
	for _, p := range r.Status.Problems {
		problems[health.Problem{Code: p.Code, Severity: p.Severity}]++
	}
	for p, count := range problems {
		emit("problems", "How many problems of a kind keelson status shows.", count, prometheus.Labels{"code": string(p.Code), "severity": string(p.Severity)})
	}
	if r.Cluster != nil {
		emit("cluster_healthy", "Whether keelson status --cluster would exit with 0.", one[r.Cluster.Healthy], nil)
		findings := map[health.Problem]float64{}
		for _, f := range r.Cluster.Findings {
			findings[health.Problem{Code: f.Code, Severity: f.Severity}]++
		}
		for p, count := range findings {
			emit("cluster_findings", "How many findings of a kind keelson status --cluster has.", count, prometheus.Labels{"code": string(p.Code), "severity": string(p.Severity)})
		}
	}
	for _, c := range r.Certificates {
		emit("certificate_expiry_timestamp_seconds", "When a certificate expires.", float64(c.Expires.Unix()), prometheus.Labels{"path": c.Path})
	}
	if quorum := r.Status.Etcd; quorum != nil {
		emit("etcd_voters", "How many members of etcd vote.", float64(quorum.Voters), nil)
		emit("etcd_healthy_voters", "How many voting members of etcd are healthy.", float64(quorum.Healthy), nil)
		emit("snapshot_timestamp_seconds", "When this server last saved a snapshot, or 0.", float64(max(0, r.Snapshot.Unix())), nil)
	}
}

// Describe implements prometheus.Collector. It describes no metrics, because the set of metrics depends on the node.
func (Reading) Describe(chan<- *prometheus.Desc) {}

// Serve answers /metrics until ctx ends.
func Serve(ctx context.Context, listener net.Listener, read func(context.Context) Reading) {
	var (
		mu     sync.Mutex
		latest Reading
		taken  time.Time
	)
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		all := prometheus.NewRegistry()
		mu.Lock()
		if time.Since(taken) > freshFor {
			latest = read(ctx)
			taken = time.Now()
		}
		all.MustRegister(latest, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		mu.Unlock()
		promhttp.HandlerFor(all, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	_ = httpserver.Serve(ctx, netutil.LimitListener(listener, maxConnections), routes,
		httpserver.Options{ReadTimeout: 5 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Second, MaxHeaderBytes: 8 << 10})
}
