package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

// A last snapshot that is older than this deserves a warning, with any usual schedule.
const oldSnapshot = 8 * 24 * time.Hour

// tile is one figure of the overview.
type tile struct {
	Title, Value, Detail string
	Tone                 tone
	URL                  string
}

func (v *visit) statusTiles(look Look) []tile {
	snapshot := snapshotTile(look.Snapshot, v.Node)
	if op, err := v.operation("snapshot", "save"); err == nil && v.offers(rightTo(op)) {
		snapshot.URL = path("operations", op.Set, op.Name)
	}
	tiles := []tile{quorumTile(look.Status.Etcd), stacksTile(look.Stacks), certificatesTile(look.Certificates), snapshot, v.auditTile(look.Status)}
	if contents := v.Store.Last(); contents != nil {
		tiles = append(tiles, upgradeTile(contents, v.Version))
	}
	return tiles
}

func quorumTile(q *health.Quorum) tile {
	if q == nil || q.Voters == 0 {
		return tile{"Quorum", "unknown", "etcd does not answer", bad, ""}
	}
	t := tile{"Quorum", fmt.Sprint(q.Healthy, " of ", q.Voters), count(q.Tolerates, "server") + " may fail", good, ""}
	if q.Tolerates == 0 {
		t.Detail = "no server may fail"
	}
	if !q.Held {
		t.Detail, t.Tone = "lost", bad
	} else if q.Healthy < q.Voters {
		t.Tone = warn
	}
	return t
}

func stacksTile(records []engine.Record) tile {
	if len(records) == 0 {
		return tile{"Stacks", "unknown", "the API does not list them", warn, ""}
	}
	counts := map[engine.State]int{}
	for _, record := range records {
		counts[record.State]++
	}
	t := tile{"Stacks", fmt.Sprint(counts[engine.Ready], " of ", len(records)), "ready", good, ""}
	if counts[engine.Failed] > 0 {
		t.Tone = bad
	} else if counts[engine.Progressing]+counts[engine.Orphaned] > 0 {
		t.Tone = warn
	}
	return t
}

func certificatesTile(all []nodestate.Certificate) tile {
	if len(all) == 0 {
		return tile{"Certificates", "unknown", "none can be read", bad, ""}
	}
	first := slices.MinFunc(all, func(a, b nodestate.Certificate) int { return a.Expires.Compare(b.Expires) })
	t := tile{"Certificates", span(time.Until(first.Expires)), "left; renewed in " + span(time.Until(first.Renews)), good, ""}
	switch now := time.Now(); {
	case now.After(first.Expires):
		t.Value, t.Detail, t.Tone = "expired", t.Value+" ago", bad
	case first.Authority:
		t.Detail = "left of the CA"
	case now.After(first.Renews):
		t.Detail = "left; renewal is due"
	}
	if t.Tone == good && first.Problem(time.Now()) != nil {
		t.Tone = warn
	}
	return t
}

func snapshotTile(last time.Time, node string) tile {
	if last.IsZero() {
		return tile{"Last snapshot", "none yet", "on " + node, warn, ""}
	}
	return tile{"Last snapshot", span(time.Since(last)) + " ago", "on " + node, map[bool]tone{false: good, true: warn}[time.Since(last) > oldSnapshot], ""}
}

func (v *visit) auditTile(status health.Status) tile {
	t := tile{Title: "Security audit", Value: "…", Detail: "running"}
	if status.Phase != health.Running { // an audit now would be cached with misleading results
		t.Detail = "once the server is up"
		return t
	}
	if v.offers(auditRight()) {
		t.URL = "/audit"
	}
	if report := v.latestAudit().Report; report != nil {
		passed := report.Counts["pass"] + report.Counts["warn"]
		t.Value, t.Detail = fmt.Sprint(passed, " of ", passed+report.Counts["fail"]), "pass, with the profile "+status.Profile
		t.Tone = map[bool]tone{true: good, false: warn}[report.Passed]
	}
	return t
}

func upgradeTile(contents *store.Contents, version string) tile {
	rollout := contents.Rollout
	if !rollout.Busy() {
		return tile{"Version", version, "no upgrade is under way", good, ""}
	}
	done := 0
	for name, node := range contents.Nodes {
		if _, active := rollout.Active[name]; node.Runs.ID == rollout.Build.ID && !active {
			done++
		}
	}
	var now []string
	for _, name := range slices.Sorted(maps.Keys(rollout.Active)) {
		now = append(now, strings.ToLower(string(rollout.Active[name].Stage))+" "+name)
	}
	t := tile{"Upgrade to " + rollout.Build.Version, fmt.Sprint(done, " of ", len(contents.Nodes)), cmp.Or(strings.Join(now, ", "), "nodes are done"), warn, ""}
	switch rollout.Phase {
	case store.RollingBack:
		t.Title, t.Value, t.Detail = "Rollback from "+rollout.Build.Version, fmt.Sprint(done+len(rollout.Active), " to go"), strings.Join(slices.Sorted(maps.Keys(rollout.Active)), ", ")
	case store.Halted:
		t.Detail, t.Tone = "halted", bad
	case store.AwaitingCommit:
		t.Detail = "waits to be committed"
	}
	return t
}
