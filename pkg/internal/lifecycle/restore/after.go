package restore

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// What a restored cluster has to do once it runs.

// ForgetFormerNodes takes the addresses off the Nodes that a snapshot has brought from another cluster, so that the pod network,
// metrics-server and the API server send nothing there. A node that comes over to this cluster sets its own again.
func ForgetFormerNodes(ctx context.Context, db *store.Store, api kubernetes.Interface, own string) error {
	contents, err := db.Read(ctx)
	if err != nil || !contents.Lineage.FormerAddresses {
		return err
	}
	nodes := api.CoreV1().Nodes()
	list, err := nodes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range list.Items {
		if node.Name == own || len(node.Status.Addresses) == 0 {
			continue
		}
		_, err := nodes.Patch(ctx, node.Name, types.MergePatchType, []byte(`{"status":{"addresses":null}}`), metav1.PatchOptions{}, "status")
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	_, err = db.Update(ctx, func(c *store.Contents) error { c.Lineage.FormerAddresses = false; return nil })
	return err
}

// Problems says what a restore has left for a person to do.
func Problems(contents *store.Contents) (problems health.Problems) {
	warn := func(code health.Code, message, fix string) {
		problems = append(problems, health.Problem{Code: code, Severity: health.Warning, Message: message, Fix: fix})
	}
	names := func(servers []clusterinfo.Peer) string {
		var all []string
		for _, server := range servers {
			all = append(all, server.Name)
		}
		return strings.Join(all, ", ")
	}
	view := contents.View()
	if _, known := view.Find(view.Pending.Server); known {
		warn(health.CodeRestorePending, fmt.Sprintf("a restore was requested on %s at %s; every server follows it once that server has carried it out", view.Pending.Server, view.Pending.Ordered.Format(time.RFC3339)),
			"start that server; or call the restore off with `keelson repair cancel` there")
	}
	if len(view.Away) > 0 {
		warn(health.CodeServersAway, "these servers do not have the cluster's data since a restore: "+names(view.Away),
			"start them, and see `keelson status` there; or run `keelson node remove` for those that are gone")
	}
	if former := contents.Former(); len(former) > 0 {
		warn(health.CodeServersAway, "these servers are of the cluster that the snapshot came from, and do not join this one by themselves: "+names(former),
			"run `keelson node remove` here for each, which changes nothing on them")
	}
	return problems
}
