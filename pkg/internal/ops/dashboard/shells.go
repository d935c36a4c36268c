package dashboard

import (
	"context"
	"errors"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/ops/nodeshell"
)

func execRight(namespace, pod string) right {
	return right{Namespace: namespace, Resource: "pods", Subresource: "exec", Name: pod, Verb: "create"}
}

func (v *visit) allowPodShell() error {
	return v.need(execRight(v.r.PathValue("namespace"), v.r.PathValue("name")), "open a shell in this pod")
}

func (v *visit) allowNodeShell() error {
	if !v.NodeShell {
		return refusal{http.StatusForbidden, "Node shells are off on this server.", "`dashboard.nodeShell: true` in its config turns them on."}
	}
	return v.need(right{Group: "*", Resource: "*", Verb: "*"}, "open a shell on a node, which is for administrators")
}

// shell is the data of a shell's page. If it has no containers, the shell is on a node.
type shell = inContainer

func (v *visit) renderShell(s shell) error {
	v.w.Header().Set(policyHeader, terminalPolicy)
	return v.render("shell", s.page("shell", s))
}

func (v *visit) podShellPage() error {
	if err := v.allowPodShell(); err != nil {
		return err
	}
	s, err := v.openContainer("Shell")
	if err != nil {
		return err
	}
	s.Stream = withQuery(path("pods", s.Namespace, s.Name, "shell", "socket"), "container", s.Container)
	return v.renderShell(s)
}

func (v *visit) nodeShellPage() error {
	if err := v.allowNodeShell(); err != nil {
		return err
	}
	h, _, err := v.openObject("nodes", "Shell")
	if err != nil {
		return err
	}
	return v.renderShell(shell{heading: h, Stream: path("nodes", h.Name, "shell", "socket")})
}

func (v *visit) podShell() error {
	if err := v.allowPodShell(); err != nil {
		return err
	}
	namespace, pod := v.r.PathValue("namespace"), v.r.PathValue("name")
	return v.withTerminal(func(ctx context.Context, t *terminal) error {
		if err := v.record("pod-shell", namespace+"/"+pod); err != nil {
			return err
		}
		shell := process{v, namespace, pod, v.query("container")}
		screen := &opening{Writer: t}
		err := shell.attach(ctx, t, screen, "sh", "-c", sayID+"; command -v bash >/dev/null && exec bash; exec sh")
		if id := screen.id(); err != nil && id != "" {
			shell.hangUp(ctx, id)
		}
		return err
	})
}

func (v *visit) nodeShell() error {
	if err := v.allowNodeShell(); err != nil {
		return err
	}
	node, err := v.api.CoreV1().Nodes().Get(v.ctx, v.r.PathValue("name"), metav1.GetOptions{})
	if err != nil {
		return err
	}
	return v.withTerminal(func(ctx context.Context, t *terminal) error {
		if describeNode(node).Tone == bad {
			return errors.New("the node is not ready, so it cannot start the shell's pod")
		} else if err := v.record("node-shell", node.Name); err != nil {
			return err
		}
		defer v.record("node-shell-end", node.Name) //nolint:errcheck // there is nothing left to refuse
		t.tell(notice{Text: "Starting a privileged pod on " + node.Name + "…"})
		return nodeshell.Shell{Node: node.Name, User: v.User, BinDir: v.BinDir, Until: v.Expires}.With(ctx, v.api, func(pod *corev1.Pod, command []string) error {
			return process{v, pod.Namespace, pod.Name, ""}.attach(ctx, t, t, command...)
		})
	})
}
