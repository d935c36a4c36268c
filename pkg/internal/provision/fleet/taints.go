package fleet

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// mayNeedTaints reports whether an agent's taints may differ from its config. Kubernetes does not let an agent change its own taints.
func mayNeedTaints(h *host) bool {
	return isAgent(h) && isMember(h) && (hasProblem(h, health.CodeTaints) || configDiffers(h) && strings.Contains(string(h.config)+h.facts["config"], "nodeTaints"))
}

// setTaints changes agents' taints through a server. Each agent then records which taints came from its config, so that other
// taints are never removed.
func (f *Fleet) setTaints(ctx context.Context) error {
	server := f.commandServer()
	return f.each(f.where(isKept, isMember, func(h *host) bool { return h.retaint && !f.DryRun }), func(h *host) error {
		var changes []string
		if err := f.task(h, "compare its taints").run(func(*task) (err error) {
			changes, err = taintChanges(ctx, h, server)
			return err
		}); err != nil || len(changes) == 0 && !hasProblem(h, health.CodeTaints) {
			return err
		}
		return f.task(h, "set its taints").change(func(t *task) error {
			if t.Message = strings.Join(changes, " "); len(changes) > 0 {
				if _, err := f.onCluster(ctx, t, server, slices.Concat([]string{"kubectl", "taint", "node", h.name, "--overwrite", "--"}, changes)...); err != nil {
					return err
				}
			}
			return steps(func() error { return f.mutate(h, "reload").run(ctx) }, func() error { return f.await(ctx, t, h, healthy) })
		})
	})
}

func taintChanges(ctx context.Context, h, server *host) ([]string, error) {
	var (
		node corev1.Node
		// The taints come from the host, since its other config files count too.
		settings []struct {
			Key   string
			Value any
		}
		wanted []string
	)
	if err := steps(func() error { return h.query("keelson", "config", "show", "-o", "json").decode(ctx, &settings) },
		func() error {
			return server.query("keelson", "kubectl", "get", "node", h.name, "-o", "json").decode(ctx, &node)
		}); err != nil {
		return nil, err
	}
	for _, s := range settings {
		if items, _ := s.Value.([]any); s.Key == "nodeTaints" {
			for _, item := range items {
				text, _ := item.(string)
				wanted = append(wanted, text)
			}
		}
	}
	_, changes := clusterinfo.Retaint(&node, clusterinfo.Taints(wanted))
	return changes, nil
}
