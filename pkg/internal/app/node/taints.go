package node

import (
	"context"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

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
	was, now := node.Annotations[clusterinfo.TaintsAnnotation], strings.Join(owned, ",")
	taints, changes := clusterinfo.Retaint(node, p.Plan.NodeTaints)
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
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, clusterinfo.TaintsAnnotation, now)
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	return err
}
