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

func measureFile(f *figures, path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	encoder, err := zstd.NewWriter(nil)
	if err != nil {
		return err
	}
	defer encoder.Close()
	f.add("MB  file", float64(len(content))/1e6)
	f.add("MB  file, with zstd", float64(len(encoder.EncodeAll(content, nil)))/1e6)
	return nil
}

// memory is that of a host's processes, in bytes.
type memory struct {
	pss map[string]uint64 // by process name
	rss uint64
}

// readMemory counts everything on the host but its init and the demo app. The app's shims and pause containers count.
func readMemory(host *rig.SandboxHost) (memory, error) {
	m := memory{pss: map[string]uint64{}}
	proc, err := procfs.NewFS(host.Path("/proc"))
	if err != nil {
		return m, err
	}
	processes, err := proc.AllProcs()
	for _, process := range processes {
		name, nameErr := process.Comm()
		usage, usageErr := process.ProcSMapsRollup()
		if nameErr == nil && usageErr == nil && process.PID != 1 && name != "demo" {
			m.pss[name] += usage.Pss
			m.rss += usage.Rss
		}
	}
	return m, err
}

func (m memory) addTo(f *figures) {
	total := uint64(0)
	for _, name := range slices.Sorted(maps.Keys(m.pss)) {
		f.add("MiB PSS of "+name, float64(m.pss[name])/mib)
		total += m.pss[name]
	}
	f.add("MiB PSS in all", float64(total)/mib)
	f.add("MiB baseline: the same processes sharing nothing (RSS)", float64(m.rss)/mib)
}
