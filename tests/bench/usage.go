package main

import (
	"maps"
	"os"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/prometheus/procfs"

	"keelson.dev/keelson/tests/internal/rig"
)

const mib = 1 << 20

// compressedSize is in MB.
func compressedSize(paths []string) (float64, error) {
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		return 0, err
	}
	defer encoder.Close()
	size := 0
	for _, path := range paths {
		content, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		size += len(encoder.EncodeAll(content, nil))
	}
	return float64(size) / 1e6, nil
}

// usage is that of a host's processes. Memory is in MiB.
type usage struct {
	byName          map[string]float64
	pss, anonymous  float64
	seconds, kibOut float64
}

// readUsage counts everything on the host but its init and the demo program, whose shims and pause containers count.
func readUsage(host *rig.SandboxHost) (usage, error) {
	u := usage{byName: map[string]float64{}}
	proc, err := procfs.NewFS(host.Path("/proc"))
	if err != nil {
		return u, err
	}
	processes, err := proc.AllProcs()
	for _, process := range processes {
		stat, statErr := process.Stat()
		memory, memoryErr := process.ProcSMapsRollup()
		io, ioErr := process.IO()
		if statErr != nil || memoryErr != nil || ioErr != nil || process.PID == 1 || stat.Comm == "demo" {
			continue // or it has just ended
		}
		u.byName[stat.Comm] += float64(memory.Pss) / mib
		u.pss += float64(memory.Pss) / mib
		u.anonymous += float64(memory.Anonymous) / mib
		const ticks = 100
		u.seconds += stat.CPUTime() + float64(stat.CUTime+stat.CSTime)/ticks
		u.kibOut += float64(io.WriteBytes) / 1024
	}
	return u, err
}

// addIdle adds what a role's host holds now, and what it has used since an earlier look.
func (u usage) addIdle(f *figures, role string, earlier usage, seconds float64) {
	f.add("idle "+role+", MiB", u.pss)
	f.add("idle "+role+", MiB that are not files' pages", u.anonymous)
	for _, name := range slices.Sorted(maps.Keys(u.byName)) {
		f.add("  "+role+"'s "+name, u.byName[name])
	}
	f.add("idle "+role+", % of a core", 100*(u.seconds-earlier.seconds)/seconds)
	f.add("idle "+role+", KiB/s written", (u.kibOut-earlier.kibOut)/seconds)
}
