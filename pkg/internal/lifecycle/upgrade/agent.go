package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// Agent is a node's part in the upgrade of a whole cluster. It tells the cluster which build the node runs, and does what the
// cluster asks. The zero value is ready for use.
type Agent struct {
	report store.Report
	// told is the last report that the cluster took, in the epoch toldIn.
	told   store.Report
	toldIn int64
}

// Host is what an Agent needs of a running node.
type Host struct {
	Runs clusterinfo.Build
	// Metadata is the running build's, and Trial the latest trial of a candidate.
	Metadata launcher.Metadata
	Trial    launcher.Trial
	View     clusterinfo.View
	// Report sends a report to the cluster, and returns what the cluster asks of the node.
	Report func(context.Context, store.Report) (store.UpgradeRequest, error)
	// Prepare gets that ready for the node's next start, and Restart brings that start about.
	Prepare func(context.Context, store.UpgradeRequest) error
	Restart func()
	Log     *slog.Logger
}

// Sync returns controller.ErrPending for as long as it must be called again without an event.
func (a *Agent) Sync(ctx context.Context, h Host) error {
	if h.Metadata.Committing != "" || h.Trial.Pending() {
		return controller.ErrPending
	}
	a.report.Runs = h.Runs
	if a.report.Failed == "" && h.Trial.Order != "" {
		a.fail(h.Trial.Order, h.Trial.Rejected)
	} else if a.report.Failed == "" && h.Metadata.CommitOrder != "" {
		a.fail(h.Metadata.CommitOrder, h.Metadata.CommitFailed)
	}
	if a.report == a.told && h.View.Epoch == a.toldIn && !h.View.Upgrading {
		return nil
	}
	asking, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	order, err := h.Report(asking, a.report)
	if err != nil {
		return controller.ErrPending // the node reports it as a failure of etcd, or of following the cluster
	}
	a.told, a.toldIn = a.report, h.View.Epoch
	if done := order.Build.ID == h.Runs.ID && !order.Back && (!order.Commit || h.Runs.Held == ""); order.ID == "" || order.ID == a.report.Failed || done {
		return controller.ErrPending
	}
	switch err := h.Prepare(ctx, order); {
	case err == nil:
		h.Restart()
	case errors.Is(err, nodeapi.ErrUnavailable):
		return err
	default:
		what := "upgrade to "
		if order.Back {
			what = "rollback from "
		}
		h.Log.Warn("the cluster's "+what+order.Build.Version+" has failed here", "error", err)
		a.fail(order.ID, err.Error())
	}
	return controller.ErrPending
}

func (a *Agent) fail(order, why string) {
	a.report.Failed, a.report.Failure = order, fmt.Sprintf("%.1000s", why)
}

// PrepareOrder is Host.Prepare for the node on this host. servers hand out the build.
func PrepareOrder(ctx context.Context, l layout.Layout, order store.UpgradeRequest, servers *nodeapi.Client, log *slog.Logger) error {
	if order.Back {
		previous, err := previousBuild(l)
		if err != nil {
			return err
		}
		log.Info("going back to the build " + previous + ", as the cluster asks")
		return launcher.Try(l, previous, launcher.Terms{Order: order.ID})
	}
	if order.Commit {
		log.Info("committing the upgrade to " + order.Build.Version + ", as the cluster asks")
		return BeginCommit(ctx, l, Here(l), launcher.Terms{Order: order.ID}, log)
	} else if !payload.IsID(order.Build.ID) || order.SHA256 == "" {
		return errors.New("the upgrade request names no build")
	}
	// The server that hands the build out has it already.
	delivery := Delivery{Size: -1, Checksums: order.SHA256, Signature: order.Signature}
	sum, _ := payload.Checksum(launcher.Path(l, order.Build.ID))
	var err error
	if sum == order.SHA256 {
		delivery.Body, err = os.Open(launcher.Path(l, order.Build.ID))
	} else {
		delivery.Body, delivery.Size, err = servers.Download(ctx, order.Build.ID)
	}
	if err != nil {
		return err
	}
	log.Info("upgrading to " + order.Build.Version + ", as the cluster asks")
	taken, err := Take(ctx, l, delivery)
	if err != nil {
		return err
	}
	return launcher.Try(l, taken.Build, launcher.Terms{Order: order.ID})
}

// CommonBuilds names the builds that run the cluster's built-in pods. It is empty until all nodes of a platform run the same one.
func CommonBuilds(contents *store.Contents) string {
	byPlatform := map[string]string{}
	for _, node := range contents.Nodes {
		if runs := node.Runs; runs.Held != "" || cmp.Or(byPlatform[runs.Platform], runs.ID) != runs.ID {
			return ""
		} else if runs.ID != "" {
			byPlatform[runs.Platform] = runs.ID
		}
	}
	return strings.Join(slices.Sorted(maps.Values(byPlatform)), ",")
}

// Halted returns the problem of a rollout that has halted, as its error.
func Halted(r store.Rollout) error {
	if r.Phase != store.Halted {
		return nil
	}
	return health.Problems{{
		Severity: health.Warning, Message: "the cluster's upgrade to " + r.Build.Version + " has halted: " + r.Message,
		Fix: "remove the cause, and run `keelson upgrade resume`; or run `keelson upgrade abort`",
	}}
}
