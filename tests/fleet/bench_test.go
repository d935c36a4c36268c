package fleet

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// TestBenchmark times an apply that has nothing to do, and an upload, each beside OpenSSH doing the least that is like it. It sets no limit.
func TestBenchmark(t *testing.T) {
	count, _ := strconv.Atoi(os.Getenv("BENCH_HOSTS"))
	if count == 0 {
		t.Skip("SKIPPED: this is make bench-fleet")
	}
	const concurrency = 16
	s := newSite(t, count)
	// describe gives the first few hosts a file to upload.
	describe := func(more string, uploads int) {
		text := "apiVersion: keelson.dev/v1\nkind: Fleet\nspec:\n  binary: {file: keelson-now}\n  smokeTest: false\n  config: {disable: [metrics-server]}\n  " + more + "\n  hosts:\n"
		for i, h := range s.hosts {
			files := ""
			if i < uploads {
				files = ", files: [{source: large, target: /var/lib/large}]"
			}
			text += fmt.Sprintf("    - {address: %s, role: %s%s}\n", h.Address, []string{"server", "agent"}[min(i, 1)], files)
		}
		s.write(file, text)
	}
	on := func(hosts int, command string) []string {
		return []string{"sh", "-c", fmt.Sprintf("printf '%%s\n' %s | xargs -P %d -I HOST %s", strings.Join(s.addresses(hosts), " "), concurrency, command)}
	}
	timed := func(command ...string) float64 {
		began := time.Now()
		s.Run(command...)
		return time.Since(began).Seconds()
	}
	seconds := map[string][]float64{}
	var names []string
	note := func(name string, took float64) {
		if seconds[name] = append(seconds[name], took); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	describe("concurrency: 3", 0)
	s.apply("--accept-new-host-keys")
	describe("", 0)
	t.Run("idle", func(*testing.T) {
		for range 5 {
			note("an apply with nothing to do", timed(tool, "apply", "-f", file))
			note("`ssh HOST keelson status`", timed(on(count, "ssh -n HOST keelson status")...))
		}
	})

	s.Sh("head -c 500000000 /dev/urandom >" + desk + "large")
	// The nodes share this machine's cores, also when idle. Three hosts beside all the others show what an upload costs under that load.
	for _, hosts := range slices.Compact([]int{min(3, count), count}) {
		t.Run(fmt.Sprint("upload-to-", hosts), func(*testing.T) {
			to := fmt.Sprintf(" (to %d)", hosts)
			clean := func() { s.Run(on(hosts, "ssh -n HOST rm -f /var/lib/large")...); s.Run("sync") }
			describe("", hosts)
			for range 3 {
				clean()
				copied := timed(on(hosts, "scp -q "+desk+"large HOST:/var/lib/large")...)
				note("scp of 500 MB"+to, copied)
				note("that, until it is on the disks"+to, copied+timed("sync"))
				clean()
				for _, e := range s.apply() {
					if e.Type == "phase" && e.Phase == "files" && e.State == "ok" {
						note("the upload of 500 MB"+to, e.Seconds)
					} else if e.Type == "result" {
						note("the whole apply of that, with its reloads"+to, e.Seconds)
					}
				}
				note("an apply with nothing to do, with that file"+to, timed(tool, "apply", "-f", file))
			}
		})
	}
	for _, name := range names {
		all := slices.Sorted(slices.Values(seconds[name]))
		t.Logf("BENCHMARK %d hosts, %s: %.2f s (%.2f to %.2f)", count, name, all[len(all)/2], all[0], all[len(all)-1])
	}
}
