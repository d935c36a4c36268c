// Package election picks one server at a time for a job, by a Lease in kube-system.
package election

import (
	"context"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// Candidate is one server.
type Candidate struct {
	API         kubernetes.Interface
	Lease, Node string
	// Lead does the job until its context ends.
	Lead func(context.Context)
	// Follow, if set, is called when another server becomes the leader.
	Follow func()
}

// Run takes part in the election until ctx ends. It does not release the Lease, so that a server stays the leader across a reload.
func (c Candidate) Run(ctx context.Context) {
	ctx = klog.NewContext(ctx, logr.Discard())
	for ctx.Err() == nil {
		var leading sync.WaitGroup
		led := make(chan struct{})
		term, end := context.WithCancel(ctx)
		leading.Go(func() {
			select {
			case <-term.Done():
			case <-led:
				c.Lead(term)
			}
		})
		leaderelection.RunOrDie(term, leaderelection.LeaderElectionConfig{
			Lock: &resourcelock.LeaseLock{
				LeaseMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: c.Lease},
				Client:    c.API.CoordinationV1(), LockConfig: resourcelock.ResourceLockConfig{Identity: c.Node},
			},
			LeaseDuration: 20 * time.Second, RenewDeadline: 15 * time.Second, RetryPeriod: 5 * time.Second,
			Callbacks: leaderelection.LeaderCallbacks{
				OnStartedLeading: func(context.Context) { close(led) }, OnStoppedLeading: end,
				OnNewLeader: func(node string) {
					if node != c.Node && c.Follow != nil {
						c.Follow()
					}
				},
			},
		})
		end()
		leading.Wait()
	}
}
