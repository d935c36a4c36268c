package backup

import (
	"fmt"
	"log/slog"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// ServerAt returns the Server for the node on this host. If no build is installed, it uses the running binary, self.
func ServerAt(l layout.Layout, record nodestate.Record, self version.Info, log *slog.Logger) Server {
	server := Server{Tools: Tools{Executable: payload.Self}, Layout: l, Record: record, Runs: self, Log: log}
	if base := launcher.Base(l); base.Etcd != "" && base.Build != self.Build {
		server.Executable, server.Runs = launcher.Path(l, base.Build), base
	}
	return server
}

// KeepTheKey returns the advice to keep a copy of the recovery key, for the user of a new cluster.
func KeepTheKey(l layout.Layout) string {
	return "Keep a copy of " + l.RecoveryKey + " away from the servers: no snapshot can be restored without it."
}

// Table lists snapshots for people, with a row of headings.
func Table(entries []Entry) [][]string {
	rows := [][]string{{"CREATED", "REASON", "CLUSTER", "KUBERNETES", "SIZE", "LOCATION"}}
	for _, e := range entries {
		if e.Branch != 0 {
			e.Cluster += " (restored " + clusterinfo.TimeOf(e.Branch).Format(time.RFC3339) + ")"
		}
		rows = append(rows, []string{e.Created.Format(time.RFC3339), string(e.Reason), e.Cluster, e.Kubernetes, fmt.Sprintf("%.1f MiB", float64(e.Size)/(1<<20)), e.Location})
	}
	return rows
}
