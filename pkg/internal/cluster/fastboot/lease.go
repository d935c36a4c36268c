package fastboot

import (
	"context"
	"os"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/model/component"
)

const (
	longestWait = 20 * time.Second
	// forRelease is upstream's own pause between two attempts.
	forRelease = 2 * time.Second
)

// AwaitOwnLease holds the controller manager or the scheduler, which args[0] names, back until its first attempt on its lease
// can succeed, or for twenty seconds. After a refusal it would sleep for up to four, and its informers for longer. It never fails.
func AwaitOwnLease(args []string) error {
	kubeconfig := os.Getenv(component.LeaseVariable)
	if kubeconfig == "" {
		return nil
	}
	// The program itself reports a bad kubeconfig.
	if config, err := clientcmd.BuildConfigFromFlags("", kubeconfig); err == nil {
		config.QPS = -1
		if api, err := kubernetes.NewForConfig(config); err == nil {
			awaitLease(context.Background(), api, args[0])
		}
	}
	return nil
}

func awaitLease(ctx context.Context, api kubernetes.Interface, name string) {
	var firstSeen time.Time
	_ = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, longestWait, true, func(ctx context.Context) (bool, error) {
		lease, err := api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return apierrors.IsNotFound(err), nil
		} else if firstSeen.IsZero() {
			firstSeen = time.Now()
		}
		return !heldHere(lease) || time.Since(firstSeen) > forRelease, nil
	})
}

func heldHere(lease *coordinationv1.Lease) bool {
	host, err := os.Hostname()
	return err == nil && lease.Spec.HolderIdentity != nil && strings.HasPrefix(*lease.Spec.HolderIdentity, host+"_")
}

// ReleaseLease frees a lease that a dead process of this host holds, which would last for fifteen seconds more.
// runningSince says when the program that now runs was started, or is zero if none does.
func ReleaseLease(ctx context.Context, api kubernetes.Interface, name string, runningSince func() (time.Time, error)) error {
	// The lease first: if a new process takes it meanwhile, the update fails.
	leases := api.CoordinationV1().Leases(metav1.NamespaceSystem)
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil || !heldHere(lease) || lease.Spec.RenewTime == nil {
		return err
	}
	if started, err := runningSince(); err != nil || !started.IsZero() && lease.Spec.RenewTime.After(started) {
		return err
	}
	lease.Spec.HolderIdentity = nil
	_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	return err
}
