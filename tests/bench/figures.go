package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
)

// figures is a column: the samples of each figure, in the order in which they were first taken.
type figures struct {
	title   string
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

func (f *figures) has(name string) bool { return len(f.samples[name]) > 0 }

func (f *figures) median(name string) float64 {
	sorted := slices.Sorted(slices.Values(f.samples[name]))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func (f *figures) summary(name string) string {
	switch samples := f.samples[name]; len(samples) {
	case 0:
		return "-"
	case 1:
		return fmt.Sprintf("%.1f", samples[0])
	default:
		return fmt.Sprintf("%.1f (%.1f to %.1f)", f.median(name), slices.Min(samples), slices.Max(samples))
	}
}

// target bounds the ratio of two columns' medians.
type target struct {
	ratio   float64
	atLeast bool
}

func (t target) judge(ratio float64) string {
	bound, met := "most", ratio <= t.ratio
	if t.atLeast {
		bound, met = "least", ratio >= t.ratio
	}
	return fmt.Sprintf("at %s %g: %s", bound, t.ratio, map[bool]string{true: "met", false: "MISSED"}[met])
}

// printTable gives the median and the spread of each figure, and the ratio of the first column to the last.
func printTable(columns []*figures, targets map[string]target) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	var names []string
	fmt.Fprint(table, "median (least to most)")
	for _, column := range columns {
		fmt.Fprint(table, "\t", column.title)
		for _, name := range column.names {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	fmt.Fprintln(table, "\tratio\ttarget")
	first, last := columns[0], columns[len(columns)-1]
	for _, name := range names {
		fmt.Fprint(table, name)
		for _, column := range columns {
			fmt.Fprint(table, "\t", column.summary(name))
		}
		var ratio, verdict string
		if first != last && first.has(name) && last.has(name) {
			ratio = fmt.Sprintf("%.2f", first.median(name)/last.median(name))
			if wanted, found := targets[name]; found {
				verdict = wanted.judge(first.median(name) / last.median(name))
			}
		}
		fmt.Fprintf(table, "\t%s\t%s\n", ratio, verdict)
	}
	return table.Flush()
}
