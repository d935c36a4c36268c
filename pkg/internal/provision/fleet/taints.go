package fleet

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// mayNeedTaints is true of an agent whose taints may not be those of its config. Kubernetes does not let an agent change its own.
func mayNeedTaints(h *host) bool {
	return isAgent(h) && isMember(h) && (hasProblem(h, "taints") || configDiffers(h) && strings.Contains(string(h.config)+h.found["config"], "nodeTaints"))
}

// setTaints has a server make the change. The agent then notes which taints are its config's, so that others' are never removed.
func (f *Fleet) setTaints(ctx context.Context) error {
	server := f.via()
	return f.each(f.where(isKept, isMember, func(h *host) bool { return h.retaint && !f.DryRun }), func(h *host) error {
		var changes []string
		if err := f.task(h, "compare its taints").look(func(*task) (err error) {
			changes, err = taintChanges(ctx, h, server)
			return err
		}); err != nil || len(changes) == 0 && !hasProblem(h, "taints") {
			return err
		}
		return f.task(h, "set its taints").change(func(t *task) error {
			if t.Message = strings.Join(changes, " "); len(changes) > 0 {
				if _, err := f.onCluster(ctx, t, server, slices.Concat([]string{"kubectl", "taint", "node", h.name, "--overwrite", "--"}, changes)...); err != nil {
					return err
				}
			}
			return steps(func() error { return f.order(h, "reload").run(ctx) }, func() error { return f.await(ctx, t, h, healthy) })
		})
	})
}

func taintChanges(ctx context.Context, h, server *host) ([]string, error) {
	var (
		node corev1.Node
		// The host is asked, since its other config files count too.
		settings []struct {
			Key   string
			Value any
		}
		wanted []string
	)
	if err := steps(func() error { return h.ask("keelson", "config", "show", "-o", "json").decode(ctx, &settings) },
		func() error {
			return server.ask("keelson", "kubectl", "get", "node", h.name, "-o", "json").decode(ctx, &node)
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
