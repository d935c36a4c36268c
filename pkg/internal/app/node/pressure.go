package node

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/host/disk"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// What a node does and says when it runs short of disk, memory or processes.

// keepEtcdsRoom looks every second while the disk is nearly full, and otherwise seldom.
func keepEtcdsRoom() func(context.Context, *pass) error {
	var (
		reserve disk.Reserve
		next    time.Time
		outcome error
	)
	return func(_ context.Context, p *pass) error {
		if time.Now().Before(next) || !p.stored().Created {
			return outcome
		}
		reserve.Data, reserve.Dir = p.Layout.EtcdDataDir, p.Layout.EtcdReserveDir
		var low bool
		if low, outcome = reserve.Keep(time.Now(), p.children.State(component.Etcd).Unstable); !low {
			next = time.Now().Add(choreInterval)
		}
		return outcome
	}
}

// watchDisks names a disk of the node's that is full, or nearly, and what has filled it.
func watchDisks() func(context.Context, *pass) error {
	const full, measureEvery, longestMeasure = 64 << 20, 15 * time.Second, 20 * time.Second
	var (
		users    []disk.User
		next     time.Time
		measured string
	)
	return func(ctx context.Context, p *pass) error {
		for _, dir := range []string{p.Layout.DataDir, p.Layout.EtcdDataDir, p.Layout.KubeletDir, p.Layout.LogDir} {
			found, err := facts.ReadDisk(dir)
			// Up to where the kubelet evicts pods.
			if err != nil || found.Size == 0 || found.Free >= max(full, min(found.Size/100*15, 3<<30)) {
				continue
			}
			if began := time.Now(); began.After(next) || dir != measured {
				ctx, cancel := context.WithTimeout(ctx, longestMeasure)
				users = disk.Largest(ctx, p.Layout, dir)
				cancel()
				measured, next = dir, time.Now().Add(max(measureEvery, 20*time.Since(began)))
			}
			problem := health.Problem{
				Severity: health.Warning, Message: disk.Describe(dir, found, users),
				Fix: "free some room there, or grow the disk; a claim's size is not enforced, and deleting a claim deletes its data",
			}
			if found.Free < full {
				problem.Severity = health.Error
			}
			return health.Problems{problem}
		}
		next = time.Time{}
		return nil
	}
}

// pressureProblems are errors, since the kubelet then evicts pods and takes no new ones.
func (p *pass) pressureProblems(ctx context.Context) (problems health.Problems) {
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	node, err := p.clients.api.CoreV1().Nodes().Get(ctx, p.record.NodeName, metav1.GetOptions{})
	if err != nil {
		return nil // which shows as the node's failure
	}
	for _, condition := range node.Status.Conditions {
		short, known := map[corev1.NodeConditionType]struct{ code, of, fix string }{
			corev1.NodeDiskPressure:   {"disk-pressure", "disk space or inodes", "free some room"},
			corev1.NodeMemoryPressure: {"memory-pressure", "memory", "see `keelson kubectl top pods -A` on a server, and give pods memory limits"},
			corev1.NodePIDPressure:    {"pid-pressure", "process ids", "find the pod that starts so many, and set podPidsLimit in kubelet.config"},
		}[condition.Type]
		if known && condition.Status == corev1.ConditionTrue {
			problems = append(problems, health.Problem{
				Code: short.code, Severity: health.Error, Message: "the node is short of " + short.of + ", so the kubelet evicts pods and refuses new ones",
				Fix: short.fix + "; the kubelet takes pods again five minutes after the shortage has ended, by default",
			})
		}
	}
	return problems
}
