package cluster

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

// Taints reads those of the texts that are taints. Of two with one key and effect, the later one counts.
func Taints(texts []string) (taints []corev1.Taint) {
	for _, text := range texts {
		if taint, err := ParseTaint(text); err == nil {
			taints = append(slices.DeleteFunc(taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }), taint)
		}
	}
	return taints
}
