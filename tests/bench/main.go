// Command bench measures a cold start, idle memory and the size of the file, on isolated sandbox hosts.
//
// Each figure stands beside a baseline from the same run. With -against, that is another keelson file,
// in alternate rounds. Always, it is what this machine needs for the bare work: to copy the file to
// disk, to start the same app on a cluster that is already up, and to hold the processes unshared.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

func main() {
	rounds := flag.Int("rounds", 5, "number of cold starts")
	settle := flag.Duration("settle", 15*time.Second, "how long the cluster idles before its memory is read")
	against := flag.String("against", "", "another keelson `file` to measure in alternate rounds")
	flag.Parse()
	if err := run(*rounds, *settle, *against); err != nil {
		log.Fatal(err)
	}
}

func run(rounds int, settle time.Duration, against string) (err error) {
	if rounds < 1 {
		return errors.New("-rounds must be at least 1")
	}
	build, err := rig.OpenBuild()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, build.Close()) }()
	files := []string{build.Keelson}
	if against != "" {
		other, err := build.Isolate(against)
		if err != nil {
			return err
		}
		files = append(files, other)
	}

	results := make([]*figures, len(files))
	for i, file := range files {
		results[i] = new(figures)
		if err := measureFile(results[i], file); err != nil {
			return err
		}
	}
	for round := range rounds {
		for i, file := range files {
			fmt.Fprintf(os.Stderr, "round %d of %d\n", round+1, rounds)
			if err := measureRound(results[i], build, file, settle); err != nil {
				return err
			}
		}
	}

	fmt.Printf("Median (least to most) of %d rounds, on %d cores.\n\n", rounds, runtime.NumCPU())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if against != "" {
		fmt.Fprintf(table, "\tthis build\t%s\n", against)
	}
	for _, name := range results[0].names {
		fmt.Fprint(table, name)
		for _, result := range results {
			fmt.Fprint(table, "\t", result.summary(name))
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

// figures holds the samples of each figure, in the order in which they were first taken.
type figures struct {
	names   []string
	samples map[string][]float64
}

func (f *figures) add(name string, value float64) {
	if f.samples == nil {
		f.samples = map[string][]float64{}
	}
	if f.samples[name] == nil {
		f.names = append(f.names, name)
	}
	f.samples[name] = append(f.samples[name], value)
}

func (f *figures) summary(name string) string {
	sorted := slices.Sorted(slices.Values(f.samples[name]))
	switch n := len(sorted); n {
	case 0:
		return "-"
	case 1:
		return fmt.Sprintf("%6.1f", sorted[0])
	default:
		return fmt.Sprintf("%6.1f (%.1f to %.1f)", (sorted[(n-1)/2]+sorted[n/2])/2, sorted[0], sorted[n-1])
	}
}
