package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/tests/internal/rig"
)

// How the supervisor fares with more work, and over time.

const (
	metricsAddress = "127.0.0.1:9400"

	resident   = "supervisor, MiB resident"
	liveHeap   = "supervisor, MiB of heap at which it next collects"
	goroutines = "supervisor, goroutines"
	openFiles  = "supervisor, open files"
)

// withServer runs use on a healthy server with the default features, and these lines in its config.
func withServer(ctx context.Context, build *rig.Build, spec string, use func(*cluster) error) error {
	k := keelson{build, build.Keelson, "  metricsAddress: " + metricsAddress + "\n" + spec}
	return withHosts(ctx, build, k, 1, func(c *cluster) error {
		if err := errors.Join(k.serve(ctx, c), c.connect(ctx), on(ctx, c.server, keelsonOnHost, "status", "--wait")); err != nil {
			return err
		}
		return use(c)
	})
}

// addSupervisor adds what the supervisor says of itself.
func (c *cluster) addSupervisor(ctx context.Context, f *figures, suffix string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+metricsAddress+"/metrics", nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DialContext: c.server.Dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	all, err := parser.TextToMetricFamilies(response.Body)
	if err != nil {
		return err
	}
	for _, m := range []struct {
		figure, metric string
		unit           float64
	}{{resident, "process_resident_memory_bytes", mib}, {liveHeap, "go_memstats_next_gc_bytes", mib}, {goroutines, "go_goroutines", 1}, {openFiles, "process_open_fds", 1}} {
		samples := all[m.metric].GetMetric()
		if len(samples) != 1 {
			return fmt.Errorf("the supervisor has no metric %s", m.metric)
		}
		f.add(m.figure+suffix, samples[0].GetGauge().GetValue()/m.unit)
	}
	return nil
}

// scale gives fresh servers a load and ten times that. Linear growth is a ratio of at most ten.
func scale(build *rig.Build, o options) error {
	const podTime, objectTime, withPods, withObjects = "start of 10 or 100 pods, s", "500 or 5,000 objects in manifests/, s", ", with the pods", ", with the objects"
	large, small := &figures{title: "ten times the load"}, &figures{title: "the load"}
	for n := range o.rounds {
		for times, f := range map[int]*figures{1: small, 10: large} {
			progress("round %d of %d: %s", n+1, o.rounds, f.title)
			ctx, cancel := context.WithTimeout(context.Background(), 20*time.Minute)
			measure := func(figure, suffix string, load func(*cluster) (time.Duration, error)) error {
				return withServer(ctx, build, "", func(c *cluster) error {
					took, err := load(c)
					if f.add(figure, took.Seconds()); err != nil {
						return err
					}
					time.Sleep(o.settle / 3)
					return c.addSupervisor(ctx, f, suffix)
				})
			}
			err := measure(objectTime, withObjects, func(c *cluster) (time.Duration, error) { return c.dropObjects(ctx, 500*times) })
			if err == nil {
				err = measure(podTime, withPods, func(c *cluster) (time.Duration, error) { return c.startPods(ctx, "many", c.server, int32(10*times)) })
			}
			if cancel(); err != nil {
				return err
			}
		}
	}
	linear := target{ratio: 10}
	return printTable([]*figures{large, small}, map[string]target{podTime: linear, objectTime: linear, resident + withPods: linear, resident + withObjects: linear})
}

// dropObjects puts ConfigMaps in manifests/: half of them in one file, and the others fifty to a file. The clock runs from
// the first that the cluster has to the last, since the node looks at the directory only every few seconds.
func (c *cluster) dropObjects(ctx context.Context, count int) (time.Duration, error) {
	const staging, dir = "/var/lib/keelson/staging", "/var/lib/keelson/manifests"
	files := map[int][]byte{}
	for i := range count {
		file := max(i, count/2-1) / 50
		files[file] = fmt.Appendf(files[file], "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: dropped-%d, labels: {dropped: 'yes'}}, data: {key: value}}\n", i)
	}
	for file, content := range files {
		if err := c.server.Put(fmt.Sprintf("%s/%d.yaml", staging, file), content, 0o644); err != nil {
			return 0, err
		}
	}
	watch, err := c.api.CoreV1().ConfigMaps(metav1.NamespaceDefault).Watch(ctx, metav1.ListOptions{LabelSelector: "dropped"})
	if err != nil {
		return 0, err
	}
	defer watch.Stop()
	if err := errors.Join(os.MkdirAll(c.server.Path(dir), 0o700), os.Rename(c.server.Path(staging), c.server.Path(dir+"/dropped"))); err != nil {
		return 0, err
	}
	var first time.Time
	seen := map[string]bool{}
	for event := range watch.ResultChan() {
		if len(seen) == 0 {
			first = time.Now()
		}
		if object, ok := event.Object.(metav1.Object); ok {
			seen[object.GetName()] = true
		}
		if len(seen) == count {
			return time.Since(first), nil
		}
	}
	return 0, fmt.Errorf("the watch has ended after %d of %d objects: %w", len(seen), count, context.Cause(ctx))
}

// churn starts and deletes pods without a pause, and sets the last quarter of the time beside the second. The first is for warming up.
func churn(build *rig.Build, o options) error {
	const atOnce = 5
	ctx, cancel := context.WithTimeout(context.Background(), o.churn+10*time.Minute)
	defer cancel()
	quarters, pods := []*figures{{}, {title: "second quarter"}, {title: "third quarter"}, {title: "last quarter"}}, 0
	if err := withServer(ctx, build, "", func(c *cluster) error {
		for started := time.Now(); time.Since(started) < o.churn; pods += atOnce {
			quarter, name := quarters[min(3, 4*time.Since(started)/o.churn)], fmt.Sprint("churn-", pods)
			if _, err := c.startPods(ctx, name, c.server, atOnce); err != nil {
				return err
			}
			if err := errors.Join(c.addSupervisor(ctx, quarter, ""), c.api.AppsV1().Deployments(metav1.NamespaceDefault).Delete(ctx, name, metav1.DeleteOptions{})); err != nil {
				return err
			}
			if err := await(ctx, "the pods to go", func() bool {
				time.Sleep(time.Second)
				left, err := c.api.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
				return err == nil && len(left.Items) == 0
			}); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	fmt.Printf("%d pods came and went in %s\n", pods, o.churn)
	flat := target{ratio: 1.05}
	return printTable([]*figures{quarters[3], quarters[2], quarters[1]}, map[string]target{resident: flat, liveHeap: flat, goroutines: flat, openFiles: flat})
}
