package registration

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Look is the health check of the Node.
func (n Node) Look(ctx context.Context) (health.Component, error) {
	node, err := n.API.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = errors.New("there is no such Node; if it was deleted, `keelson stop` and a new start register it again")
	} else if err == nil {
		err = members.Ready(node)
	}
	return health.Component{}, err
}

// Problems lists what the Node object shows to be wrong. A shortage is an error, since the kubelet then evicts pods and takes no new ones.
func (n Node) Problems(ctx context.Context) (problems health.Problems) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	node, err := n.API.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return nil // Look reports it
	}
	if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == corev1.NodeInternalIP }); i >= 0 &&
		node.Annotations[clusterinfo.ProvidedAddresses] != "" && !slices.ContainsFunc(n.Addresses, func(own netip.Addr) bool { return own.String() == node.Status.Addresses[i].Address }) {
		internal := node.Status.Addresses[i].Address
		problems = append(problems, health.Problem{
			Code: health.CodeInternalIP, Severity: health.Warning, Fix: "set nodeIP to " + internal + ", and run `keelson reload`",
			Message: fmt.Sprintf("the cloud says that this node's InternalIP is %s, and the node uses %s, so `kubectl logs`, `exec` and `top` fail for its pods", internal, n.Addresses[0]),
		})
	}
	for _, condition := range node.Status.Conditions {
		short, known := map[corev1.NodeConditionType]struct {
			code    health.Code
			of, fix string
		}{
			corev1.NodeDiskPressure:   {health.CodeDiskPressure, "disk space or inodes", "free some room"},
			corev1.NodeMemoryPressure: {health.CodeMemoryPressure, "memory", "see `keelson kubectl top pods -A` on a server, and give pods memory limits"},
			corev1.NodePIDPressure:    {health.CodePIDPressure, "process ids", "find the pod that starts so many, and set podPidsLimit in kubelet.config"},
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
