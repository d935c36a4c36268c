package registration

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cluster/members"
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

// Pressure lists what the node is short of. These are errors, since the kubelet then evicts pods and takes no new ones.
func (n Node) Pressure(ctx context.Context) (problems health.Problems) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	node, err := n.API.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return nil // Look reports it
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
