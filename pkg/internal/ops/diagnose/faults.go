// Package diagnose finds known faults, each with its fix, and packs what other people need in order to help. It changes nothing.
package diagnose

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/components"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// sign is a pattern of log lines that have a known cause.
type sign struct {
	logs         []string
	pattern      string
	code         health.Code
	message, fix string
}

func signs() []sign {
	etcd, runtime := []string{component.Etcd}, []string{component.Containerd, component.Kubelet}
	return []sign{
		{etcd, `slow fdatasync`, health.CodeSlowDisk, "etcd waits too long for its disk", "put dataDir on an SSD that busy workloads do not share"},
		{etcd, `high clock drift`, health.CodeClockDrift, "the servers' clocks differ", "run an NTP client on every node"},
		{etcd, `cluster ID mismatch`, health.CodeOtherCluster, "a server with the data of another epoch or cluster calls etcd", "see `keelson status` on that server, which must be able to reach port 9345 of this one"},
		{components.Children(), `no space left on device`, health.CodeDiskWasFull, "a write has failed on a full disk", "free some room; the components go on by themselves"},
		{runtime, `(?i)inotify.*(too many open files|no space left)`, health.CodeInotifyLimit, "the host has run out of inotify instances or watches", "raise fs.inotify.max_user_instances and max_user_watches"},
		{runtime, `failed to resolve (reference|image)|ErrImageNeverPull`, health.CodeImageMissing, "an image could not be had", "run `keelson image check` with its name; offline, use `keelson image import`"},
		{runtime, `no IP addresses available in range`, health.CodePodAddresses, "the node has no pod address left", "run fewer pods on it; a node has 253"},
		{components.Children(), `certificate has expired or is not yet valid`, health.CodeCertificateRefused, "a certificate was refused for its dates", "check the clock, and run `keelson cert check` on each node"},
	}
}

func lastMatch(l layout.Layout, name, pattern string) string {
	matches := regexp.MustCompile(pattern).MatchString
	for _, line := range slices.Backward(supervise.ReadTail(supervise.LogPath(l.LogDir, name))) {
		if matches(line) {
			return fmt.Sprintf("%.300s", Redact(line))
		}
	}
	return ""
}

// Damage reports whether a failing etcd or containerd fails because its database is damaged.
func Damage(l layout.Layout, name string) health.Problems {
	const (
		ofDatabase = `invalid database|checksum error|version mismatch|freepages: failed|invalid freelist page|page \d+ already freed|go\.etcd\.io/bbolt[.@/]|failed to recover v3 backend`
		ofLog      = `(walpb|wal): (crc mismatch|file not found|snapshot not found|max entry size|slice bounds)|failed to (open|read) WAL|cannot fetch cluster info from WAL|` +
			`tocommit\(\d+\) is out of range`
	)
	problem := health.Problem{Code: health.CodeDatabaseDamaged, Severity: health.Error, Fix: nodestate.EtcdRepair(l)}
	switch {
	case lastMatch(l, name, `no space left on device`) != "":
		return nil
	case name == component.Containerd && lastMatch(l, name, ofDatabase) != "":
		problem.Message = filepath.Join(l.ContainerdRoot, "io.containerd.metadata.v1.bolt/meta.db") + ", or the snapshotter's metadata.db, is damaged"
		problem.Fix = "run `keelson repair containerd`, which sets it aside and starts the node's pods again"
	case name == component.Etcd && lastMatch(l, name, etcdlog.Shortened) != "":
		problem.Message = "etcd's log in " + filepath.Join(l.EtcdDataDir, "member/wal") + " is damaged: it is cut short"
		if len(nodestate.LoadView(l).Servers) < 2 {
			problem.Fix = "run `keelson repair quorum`, which sets it aside and goes on from etcd's database; the writes of its last moment may be lost"
		}
	case name == component.Etcd && lastMatch(l, name, ofLog) != "":
		problem.Message = "etcd's log in " + filepath.Join(l.EtcdDataDir, "member/wal") + " is damaged"
	case name == component.Etcd && lastMatch(l, name, ofDatabase) != "":
		problem.Message = nodestate.EtcdDatabase(l) + " is damaged"
	default:
		return nil
	}
	return health.Problems{problem}
}

// Find lists what is wrong with the node on this host, errors first.
func Find(l layout.Layout, status health.Status, now time.Time) health.Problems {
	found := append(health.Problems{}, status.Problems...)
	for _, c := range status.Components {
		if !c.Healthy && c.Cause == "" && status.Phase != health.Stopped {
			found = append(found, health.Problem{Code: health.CodeUnhealthy, Severity: health.Error, Message: c.Name + ": " + c.Detail, Fix: "see `keelson logs`, and that component's"})
		}
	}
	for _, step := range status.Steps {
		if step.State == health.StepRunning && step.WaitingFor != "" {
			found = append(found, health.Problem{Code: health.CodeWaiting, Severity: health.Warning, Message: strings.TrimSuffix("the node waits for "+step.WaitingFor+": "+step.Detail, ": ")})
		}
	}
	if status.Phase == health.Stopped {
		found = slices.Concat(found, Damage(l, component.Etcd), Damage(l, component.Containerd), launcher.Problems(l))
	}
	for _, certificate := range nodestate.Certificates(l) {
		found = append(found, certificate.Problem(now)...)
	}
	found = slices.Concat(found, ofDisks(l), ofSnapshots(l, now), ofLogs(l))
	found = slices.Concat(found.Only(health.Error), found.Only(health.Warning))
	unique := health.Problems{}
	for _, problem := range found {
		if !slices.Contains(unique, problem) {
			unique = append(unique, problem)
		}
	}
	return unique
}

func ofLogs(l layout.Layout) (found health.Problems) {
	for _, s := range signs() {
		for _, name := range s.logs {
			if line := lastMatch(l, name, s.pattern); line != "" {
				found = append(found, health.Problem{Code: s.code, Severity: health.Warning, Message: s.message + "; the end of the log of " + name + " has:\n  | " + line, Fix: s.fix})
				break
			}
		}
	}
	return found
}

func ofDisks(l layout.Layout) (found health.Problems) {
	for _, dir := range []string{l.DataDir, l.KubeletDir, l.LogDir} {
		if disk, err := facts.ReadDisk(dir); err == nil && disk.Free < 4*facts.Spare {
			found = append(found, health.Problem{
				Code: health.CodeDiskSpace, Severity: health.Warning, Message: fmt.Sprintf("%s has only %d MiB free", dir, disk.Free>>20),
				Fix: "free some room: see `keelson snapshot prune`, `keelson crictl rmi --prune`, and directories named set-aside-* in " + l.DataDir,
			})
		}
	}
	return found
}

func ofSnapshots(l layout.Layout, now time.Time) health.Problems {
	record := nodestate.Installed(l)
	maintenance, _ := nodestate.LoadMaintenance(l)
	snapshots := backup.NewStore(l, maintenance.Snapshots)
	latest := snapshots.Latest(record.NodeName, backup.Scheduled, backup.Manual, backup.Upgrade)
	schedule, err := config.ParseSchedule(snapshots.Schedule)
	problem := health.Problem{Code: health.CodeSnapshotOld, Severity: health.Warning, Fix: "run `keelson snapshot save`"}
	switch {
	case record.Role != clusterinfo.Server:
		return nil
	case err != nil && latest.IsZero():
		problem.Message = "this server has no snapshot, and snapshots.schedule is off"
	case err == nil && !latest.IsZero() && now.After(schedule.Next(schedule.Next(latest.Local())).Add(time.Hour)):
		problem.Message = "this server's latest snapshot is of " + latest.Format(time.RFC3339) + ", and two have been missed since"
	default:
		return nil
	}
	return health.Problems{problem}
}

// Report returns what a node with this status tells its cluster. Unlike Find, it reads no log.
func Report(l layout.Layout, status health.Status) health.Report {
	status.Problems = slices.Clone(status.Problems)
	for _, certificate := range nodestate.Certificates(l) {
		if !certificate.Authority { // the status already has those
			status.Problems = append(status.Problems, certificate.Problem(time.Now())...)
		}
	}
	return status.Report(Redact)
}
