package conformance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/tests/internal/rig"
)

// batch is how many specs one process of the suite runs. Its start takes seconds, and an interruption loses its results.
const batch = 10

// selected asks the suite what a filter selects. A dry run needs no cluster.
func selected(t *testing.T, filter ...string) (specs []string) {
	report := filepath.Join(t.TempDir(), "junit.xml")
	if out, err := exec.Command(build.Path(built+suite), append(filter, "--ginkgo.dry-run", "--ginkgo.junit-report="+report)...).CombinedOutput(); err != nil {
		t.Fatalf("list the specs: %v\n%s", err, out)
	}
	all, err := specsIn(report)
	must(t, err)
	for name, spec := range all {
		if spec.Status == passed {
			specs = append(specs, name)
		}
	}
	slices.Sort(specs)
	return specs
}

// run runs the specs that have not passed: first those that can share the cluster, procs at a time, and then the others.
func run(t *testing.T, host *rig.SandboxHost, r *results, procs int) {
	var slow, usual, alone []string
	for _, spec := range r.open() {
		switch {
		case strings.Contains(spec, "[Serial]"), strings.Contains(spec, "[Disruptive]"):
			alone = append(alone, spec)
		case strings.Contains(spec, "[Slow]"):
			slow = append(slow, spec)
		default:
			usual = append(usual, spec)
		}
	}
	var started atomic.Int32
	phase := func(procs int, batches [][]string) {
		var group errgroup.Group
		group.SetLimit(procs)
		for _, specs := range batches {
			group.Go(func() error {
				found, err := runBatch(t, host, fmt.Sprintf("%sreport-%d.xml", onServer, started.Add(1)), specs)
				progress, saveErr := r.add(found...)
				t.Log(time.Now().Format(time.TimeOnly), progress)
				return errors.Join(err, saveErr)
			})
		}
		must(t, group.Wait())
	}
	phase(procs, slices.Concat(deal(slow, len(slow)), deal(usual, max(procs, (len(usual)+batch-1)/batch))))
	phase(1, deal(alone, (len(alone)+batch-1)/batch))
}

// deal spreads specs over at most n batches like cards, since neighbours take about as long as each other.
func deal(specs []string, n int) [][]string {
	batches := make([][]string, min(n, len(specs)))
	for i, spec := range specs {
		batches[i%len(batches)] = append(batches[i%len(batches)], spec)
	}
	return batches
}

func runBatch(t *testing.T, host *rig.SandboxHost, report string, specs []string) (found []result, err error) {
	args := []string{
		onServer + suite, "--kubeconfig=/etc/kubernetes/admin.conf", "--kubectl-path=" + onServer + "kubectl", "--provider=skeleton",
		"--ginkgo.no-color", "--ginkgo.silence-skips", "--ginkgo.timeout=1h", "--ginkgo.junit-report=" + report,
	}
	for _, spec := range specs {
		args = append(args, "--ginkgo.focus="+regexp.QuoteMeta(spec)+"$")
	}
	out, runErr := host.Command(t.Context(), args...).CombinedOutput()
	all, err := specsIn(host.Path(report))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the suite left no report: %w\n%s", runErr, out)
	} else if err != nil {
		return nil, err
	}
	for _, spec := range specs {
		if all[spec].Name == "" {
			return found, fmt.Errorf("the suite did not come to %s: %w\n%s", spec, runErr, out)
		}
		if found = append(found, all[spec]); all[spec].Status != passed {
			t.Logf("%s: %s: %.500s", all[spec].Status, spec, all[spec].why())
		}
	}
	return found, os.Remove(host.Path(report))
}
