package members

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/kubectl/pkg/drain"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Removal takes one node out of its cluster.
type Removal struct {
	Name string
	// DrainTimeout bounds the eviction of its pods, and is 0 if that is done. With Force, the removal goes on when that fails.
	DrainTimeout time.Duration
	Force        bool
	// Strand lets it go on though the node has the only copy of a claim's data.
	Strand bool
	// Confirm is asked once the removal is known to be possible, before anything changes. It is given those claims.
	Confirm func(node store.Node, stranded []string) error
	Logf    func(format string, args ...any)
}

// Remove drains a node, writes its tombstone, and deletes its etcd member and its Node. If it is cut
// short after the tombstone, the servers finish it.
func (r *Roster) Remove(ctx context.Context, removal Removal) error {
	contents, err := r.Read(ctx)
	if err != nil {
		return err
	}
	node, known := contents.Nodes[removal.Name]
	for _, tombstone := range contents.Tombstones {
		if !known && tombstone.Node.Name == removal.Name && !tombstone.Finished {
			node, known = tombstone.Node, true
		}
	}
	if !known {
		return fmt.Errorf("the cluster has no node named %q; see `keelson node list`", removal.Name)
	}
	survivor, err := r.checkQuorum(ctx, contents, node)
	if err != nil {
		return err
	}
	stranded, err := r.claimsOn(ctx, survivor, node.Name)
	if err != nil && !removal.Strand {
		return fmt.Errorf("look for claims whose data is on %s: %w; --force goes on without knowing", node.Name, err)
	} else if len(stranded) > 0 && !removal.Strand {
		return fmt.Errorf("%s has the only copy of the data of these claims: %s. Their pods can run nowhere else.\n"+
			"Copy the data and delete the claims, or pass --force; the data stays on that host's disk. Nothing was changed", node.Name, strings.Join(stranded, ", "))
	}
	if err := removal.Confirm(node, stranded); err != nil {
		return err
	}
	// Through a server that stays, since this one may be the one that goes.
	if r, err = r.through(survivor); err != nil {
		return err
	}
	defer r.Close()

	if err := r.drain(ctx, removal); err != nil && !removal.Force {
		return fmt.Errorf("drain %s: %w\nIt is still a member, and may be cordoned. Run this again, with --force to remove it with its pods, or run `keelson kubectl uncordon %[1]s`", node.Name, err)
	} else if err != nil {
		removal.Logf("warning: going on though the drain failed: %v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	// The drain may have taken minutes.
	if _, err := r.checkQuorum(ctx, contents, node); err != nil {
		return err
	}
	if contents, err = r.Registry.Update(ctx, func(c *store.Contents) error { c.Bury(node, time.Now().UTC()); return nil }); err != nil {
		return err
	}
	if node.Role == clusterinfo.Server {
		r.relieve(ctx, node.Addresses[0], removal.Logf)
	}
	r.awaitLockout(ctx, contents.View().Servers, node, removal.Logf)
	if err := retry.Until(ctx, func(ctx context.Context) error { return r.Finish(ctx, contents.Tombstones[node.KeyID].Node) }); err != nil {
		return fmt.Errorf("%s is locked out, and the servers will finish its removal when they can: %w", node.Name, err)
	}
	return nil
}

// relieve takes etcd's lead from a server that leaves, since writes would otherwise wait for an election.
func (r *Roster) relieve(ctx context.Context, server netip.Addr, logf func(string, ...any)) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if err := r.Etcd.TakeLeadFrom(ctx, server); err != nil {
		logf("warning: etcd will elect a leader: %v", err)
	}
}

// checkQuorum refuses a removal that would leave too few healthy voters, and returns the address of one that stays.
func (r *Roster) checkQuorum(ctx context.Context, contents *store.Contents, node store.Node) (survivor netip.Addr, err error) {
	quorum := r.Etcd.Survey(ctx, contents.View().Servers)
	leaving := MemberOf(quorum, node)
	voters, healthy := 0, 0
	var down []string
	for _, member := range quorum.Members {
		if member.Role == health.Learner || leaving != nil && member == *leaving {
			continue
		}
		if voters++; !member.Healthy {
			down = append(down, member.Name)
			continue
		}
		// One whose API server answers, if there is any.
		if healthy++; !survivor.IsValid() || !r.Serves(ctx, survivor) {
			survivor, _ = netip.ParseAddr(member.Address)
		}
	}
	switch {
	case voters == 0:
		return survivor, fmt.Errorf("%s is the cluster's only server; to delete the cluster, run `keelson reset` there", node.Name)
	case healthy < etcd.Majority(voters):
		return survivor, fmt.Errorf("removing %s would cost the quorum: %d of the %d servers left would be healthy, and %d must be; first bring back or remove %s",
			node.Name, healthy, voters, etcd.Majority(voters), strings.Join(down, ", "))
	}
	return survivor, nil
}

// ask runs one request against the API server of another server.
func (r *Roster) ask(ctx context.Context, server netip.Addr, request func(context.Context, kubernetes.Interface) error) error {
	api, err := kubernetes.NewForConfig(&rest.Config{Host: layout.URL(server, layout.APIPort), Transport: r.http})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return request(ctx, api)
}

// Serves reports whether a server's API server is ready.
func (r *Roster) Serves(ctx context.Context, server netip.Addr) bool {
	return r.ask(ctx, server, func(ctx context.Context, api kubernetes.Interface) error {
		return api.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	}) == nil
}

func (r *Roster) drain(ctx context.Context, removal Removal) error {
	if removal.DrainTimeout == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, removal.DrainTimeout+requestTimeout)
	defer cancel()
	object, err := r.API.CoreV1().Nodes().Get(ctx, removal.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	removal.Logf("draining %s", removal.Name)
	helper := &drain.Helper{
		Ctx: ctx, Client: r.API, Timeout: removal.DrainTimeout, GracePeriodSeconds: -1, EvictErrorRetryDelay: 5 * time.Second,
		// The node is going, and what is only on it goes with it.
		Force: true, DeleteEmptyDirData: true, IgnoreAllDaemonSets: true,
		Out: lines(removal.Logf), ErrOut: lines(removal.Logf),
	}
	if err := drain.RunCordonOrUncordon(helper, object, true); err != nil {
		return err
	}
	// No kubelet is there to end the pods, so their ends are not waited for. The Node may not say so yet.
	if Ready(object) != nil || !r.kubeletAnswers(ctx, removal.Name) {
		helper.SkipWaitForDeleteTimeoutSeconds, helper.GracePeriodSeconds = 1, 1
	}
	return drain.RunNodeDrain(helper, removal.Name)
}

func (r *Roster) kubeletAnswers(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return r.API.CoreV1().RESTClient().Get().Resource("nodes").Name(name).SubResource("proxy").Suffix("healthz").Do(ctx).Error() == nil
}

// lines passes what is written to it on to a log.
type lines func(format string, args ...any)

func (logf lines) Write(text []byte) (int, error) {
	logf("  %s", bytes.TrimSpace(text))
	return len(text), nil
}

// awaitLockout waits until each API server refuses the node, so that it cannot register again once its Node is deleted.
func (r *Roster) awaitLockout(ctx context.Context, servers []clusterinfo.Peer, node store.Node, logf func(string, ...any)) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	kubelet := render.IdentitiesOf(node.Name, node.KeyID, node.Addresses).Kubelet
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: kubelet.CommonName, Groups: kubelet.Groups,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Resource: "nodes"},
	}}
	var waiting sync.WaitGroup
	for _, server := range servers {
		waiting.Go(func() {
			if !r.Serves(ctx, server.Address) {
				logf("%s does not answer; it will lock %s out when it is back", server.Name, node.Name)
			} else if retry.Until(ctx, func(ctx context.Context) error {
				return r.ask(ctx, server.Address, func(ctx context.Context, api kubernetes.Interface) error {
					answer, err := api.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
					if err == nil && answer.Status.Allowed {
						err = errors.New("still allowed")
					}
					return err
				})
			}) != nil {
				logf("warning: %s still accepts the certificates of %s; see `keelson status` there", server.Name, node.Name)
			}
		})
	}
	waiting.Wait()
}

// Finish deletes the etcd member and the Node of a node that has its tombstone. It can be run again.
func (r *Roster) Finish(ctx context.Context, node store.Node) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	peers, err := r.Etcd.Peers(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(peers, func(p etcd.Peer) bool { return p.ID == node.Member }) {
		if err := r.Etcd.Remove(ctx, node.Member); err != nil {
			return err
		}
	}
	if err := r.API.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	_, err = r.Registry.Update(ctx, func(c *store.Contents) error {
		if tombstone, ok := c.Tombstones[node.KeyID]; ok {
			tombstone.Finished = true
			c.Tombstones[node.KeyID] = tombstone
		}
		return nil
	})
	return err
}
