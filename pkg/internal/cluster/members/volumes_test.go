package members

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichClaimsANodeStrands(t *testing.T) {
	var nodes []corev1.Node
	for _, name := range []string{"leaving", "staying"} {
		nodes = append(nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}})
	}
	volume := func(claim string, phase corev1.PersistentVolumePhase, hosts ...string) (v corev1.PersistentVolume) {
		v.Spec.ClaimRef, v.Status.Phase = &corev1.ObjectReference{Namespace: "app", Name: claim}, phase
		if len(hosts) > 0 {
			v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: hosts}},
			}}}}
		}
		return v
	}
	got := stranded([]corev1.PersistentVolume{
		volume("local", corev1.VolumeBound, "leaving"), volume("released", corev1.VolumeReleased, "leaving"), volume("elsewhere", corev1.VolumeBound, "staying"),
		volume("zonal", corev1.VolumeBound, "leaving", "staying"), volume("nfs", corev1.VolumeBound),
	}, nodes, "leaving")
	if !slices.Equal(got, []string{"app/local"}) {
		t.Errorf("got %q", got)
	}
}
