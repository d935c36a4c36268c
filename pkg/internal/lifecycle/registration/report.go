package registration

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// RepeatErrorsEvery is how often a node repeats a report that has an error. That tells it from the last words of a dead host.
const RepeatErrorsEvery = 30 * time.Second

// Publish puts a report on the Node. It writes nothing while the Node has the same problems already.
func (n Node) Publish(ctx context.Context, report health.Report) error {
	node, err := n.API.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	now, fails := metav1.Now(), slices.ContainsFunc(report.Problems, health.Reported.IsError)
	condition := conditionOf(report, now)
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == condition.Type }); i >= 0 {
		var stored health.Report
		_ = json.Unmarshal([]byte(node.Annotations[health.ReportAnnotation]), &stored) // then it resembles nothing
		was := node.Status.Conditions[i]
		if stored.Resembles(report) && (!fails || now.Sub(was.LastHeartbeatTime.Time).Abs() < RepeatErrorsEvery) {
			return nil
		} else if was.Status == condition.Status {
			condition.LastTransitionTime = was.LastTransitionTime
		}
	}
	text, err := json.Marshal(report)
	if err != nil {
		return err
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"annotations": map[string]string{health.ReportAnnotation: string(text)}},
		"status":   map[string]any{"conditions": []corev1.NodeCondition{condition}},
	})
	if err == nil {
		_, err = n.API.CoreV1().Nodes().PatchStatus(ctx, n.Name, patch)
	}
	return err
}

func conditionOf(report health.Report, now metav1.Time) corev1.NodeCondition {
	condition := corev1.NodeCondition{
		Type: health.ReportCondition, Status: corev1.ConditionFalse, Reason: "NoProblem", Message: "Keelson finds no problem on this node",
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	var messages []string
	for _, p := range report.Problems {
		messages = append(messages, p.Message)
	}
	if len(messages) > 0 {
		condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, "HasWarnings", strings.Join(messages, "; ")
		if report.Problems[0].IsError() {
			condition.Reason = health.ReasonErrors
		}
	}
	return condition
}
