package storage

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/component-helpers/storage/volume"
)

func TestOnlyAReleasedVolumesOwnDirectoryIsDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*corev1.PersistentVolume)
		want   string
	}{
		"released": {func(*corev1.PersistentVolume) {}, "delete /volumes/pvc-1_ns_data in /srv"},
		"on NFS": {func(v *corev1.PersistentVolume) {
			v.Annotations[volume.AnnDynamicallyProvisioned] = nfsProvisioner
			v.Spec.Local, v.Spec.NFS = nil, &corev1.NFSVolumeSource{Server: "nas", Path: "/export/pvc-1_ns_data"}
		}, "delete /volumes/pvc-1_ns_data in nas:/export"},
		"bound":               {func(v *corev1.PersistentVolume) { v.Status.Phase = corev1.VolumeBound }, ""},
		"retained":            {func(v *corev1.PersistentVolume) { v.Spec.PersistentVolumeReclaimPolicy = "Retain" }, ""},
		"being handed over":   {func(v *corev1.PersistentVolume) { v.Spec.ClaimRef.UID = "" }, ""},
		"another provisioner": {func(v *corev1.PersistentVolume) { v.Annotations[volume.AnnDynamicallyProvisioned] = "other" }, ""},
		"another directory":   {func(v *corev1.PersistentVolume) { v.Spec.Local.Path = "/srv/pvc-1_ns_data/.." }, "its directory was not made for it"},
		"a node that is gone": {func(v *corev1.PersistentVolume) { v.Annotations[nodeAnnotation] = "two" }, "its node is gone"},
	} {
		v := &corev1.PersistentVolume{
			ObjectMeta: metav1.ObjectMeta{Name: "pvc-1", Annotations: map[string]string{volume.AnnDynamicallyProvisioned: localProvisioner, nodeAnnotation: "one"}},
			Spec:       corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{UID: "1"}, PersistentVolumeReclaimPolicy: "Delete"},
			Status:     corev1.PersistentVolumeStatus{Phase: corev1.VolumeReleased},
		}
		v.Spec.Local = &corev1.LocalVolumeSource{Path: "/srv/pvc-1_ns_data"}
		c.change(v)
		api := fake.NewClientset(v, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "one"}})
		// Each controller runs after the other too, and must leave the other's pod alone.
		for _, name := range []string{localProvisioner, nfsProvisioner, localProvisioner} {
			if err := (&provisioner{name: name, api: api}).sync(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if slices.ContainsFunc(api.Actions(), func(a clienttesting.Action) bool { return a.Matches("delete", "pods") }) {
			t.Errorf("%s: a helper pod was deleted", name)
		}
		got := ""
		pods, _ := api.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
		for _, pod := range pods.Items {
			if got += strings.Join(pod.Spec.Containers[0].Args, " ") + " in "; pod.Spec.Volumes[1].NFS != nil {
				got += pod.Spec.Volumes[1].NFS.Server + ":" + pod.Spec.Volumes[1].NFS.Path
			} else {
				got += pod.Spec.Volumes[1].HostPath.Path
			}
		}
		events, _ := api.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		for _, event := range events.Items {
			got += strings.FieldsFunc(event.Message, func(r rune) bool { return r == ',' || r == ';' })[0]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
