package clusterinfo

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// ParseTaint reads KEY[=VALUE]:EFFECT, as kubectl does. Its error continues a sentence about the text.
func ParseTaint(text string) (corev1.Taint, error) {
	rest, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(rest, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	if !slices.Contains(effects, taint.Effect) || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0 {
		return corev1.Taint{}, errors.New("is not a taint; write KEY=VALUE:EFFECT or KEY:EFFECT, with the effect NoSchedule, PreferNoSchedule or NoExecute")
	}
	return taint, nil
}

// Taints parses the texts, and skips those that are not taints. If two have the same key and effect, the later one wins.
func Taints(texts []string) (taints []corev1.Taint) {
	for _, text := range texts {
		if taint, err := ParseTaint(text); err == nil {
			taints = append(slices.DeleteFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }), taint)
		}
	}
	return taints
}

// TaintsAnnotation lists the taints that a Node has from its config, so that others' are never removed.
const TaintsAnnotation = "keelson.dev/taints"

// Retaint returns what a Node's taints are to become if its config has the wanted ones, and the changes as kubectl takes them.
func Retaint(node *corev1.Node, want []corev1.Taint) (taints []corev1.Taint, changes []string) {
	former := Taints(strings.Split(node.Annotations[TaintsAnnotation], ","))
	find := func(in []corev1.Taint, taint corev1.Taint) int {
		return slices.IndexFunc(in, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
	}
	for _, taint := range node.Spec.Taints {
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
