package disk

import (
	"context"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Watcher reports a node's disk that is full or nearly full, and what has filled it. The zero value is ready for use.
type Watcher struct {
	users    []User
	next     time.Time
	measured string
}

// Look checks the node's disks. It returns the first full or nearly full disk as a health.Problems error.
func (w *Watcher) Look(ctx context.Context, l layout.Layout) error {
	const full, measureEvery, longestMeasure = 64 << 20, 15 * time.Second, 20 * time.Second
	for _, dir := range []string{l.DataDir, l.EtcdDataDir, l.KubeletDir, l.LogDir} {
		found, err := facts.ReadDisk(dir)
		// The warning starts where the kubelet begins to evict pods.
		if err != nil || found.Size == 0 || found.Free >= max(full, min(found.Size/100*15, 3<<30)) {
			continue
		}
		if began := time.Now(); began.After(w.next) || dir != w.measured {
			ctx, cancel := context.WithTimeout(ctx, longestMeasure)
			w.users = Largest(ctx, l, dir)
			cancel()
			w.measured, w.next = dir, time.Now().Add(max(measureEvery, 20*time.Since(began)))
		}
		problem := health.Problem{
			Severity: health.Warning, Message: Describe(dir, found, w.users),
			Fix: "free some room there, or grow the disk; a claim's size is not enforced, and deleting a claim deletes its data",
		}
		if found.Free < full {
			problem.Severity = health.Error
		}
		return health.Problems{problem}
	}
	w.next = time.Time{}
	return nil
}
