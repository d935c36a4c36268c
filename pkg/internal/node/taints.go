package node

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/health"
)

// taintsAnnotation lists the taints that a Node has from its config, so that others' are never removed.
const taintsAnnotation = "keelson.dev/taints"

// keepTaints follows a change of the config. The kubelet sets taints only when it registers, and Kubernetes does
// not let an agent change its own later.
func (p *pass) keepTaints(ctx context.Context) error {
	nodes := p.clients.api.CoreV1().Nodes()
	node, err := nodes.Get(ctx, p.record.NodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var owned []string
	for _, taint := range p.Plan.NodeTaints {
		owned = append(owned, taint.ToString())
	}
	was, now := node.Annotations[taintsAnnotation], strings.Join(owned, ",")
	taints, changes := retaint(node.Spec.Taints, cluster.Taints(strings.Split(was, ",")), p.Plan.NodeTaints)
	var pending error
	if len(changes) > 0 && !p.isServer() {
		pending = errors.New("an agent cannot change its own")
	}
	p.note(health.Problem{
		Code: "taints", Severity: health.Warning,
		Fix: "run `keelson kubectl taint node " + node.Name + " --overwrite " + strings.Join(changes, " ") + "` on a server, and then `keelson reload` here",
	}, "the Node's taints are not those of the config", pending)
	if pending != nil || len(changes) == 0 && was == now {
		return nil
	}
	node.Spec.Taints = taints
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, taintsAnnotation, now)
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}

// retaint returns what a Node's taints are to become, and the changes as kubectl takes them.
func retaint(have, former, want []corev1.Taint) (taints []corev1.Taint, changes []string) {
	find := func(in []corev1.Taint, taint corev1.Taint) int {
		return slices.IndexFunc(in, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
	}
	for _, taint := range have {
		if find(former, taint) >= 0 && find(want, taint) < 0 {
			changes = append(changes, taint.ToString()+"-")
		} else {
			taints = append(taints, taint)
		}
	}
	for _, taint := range want {
		if i := find(taints, taint); i < 0 {
			taints, changes = append(taints, taint), append(changes, taint.ToString())
		} else if taints[i].Value != taint.Value {
			taints[i], changes = taint, append(changes, taint.ToString())
		}
	}
	return taints, changes
}
