package teardown

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/host/cri"
)

func TestTheOrderOfPods(t *testing.T) {
	for name, test := range map[string]struct {
		pod  cri.Pod
		want wave
	}{
		"an application":               {cri.Pod{}, workloads},
		"a database on NFS":            {cri.Pod{OnRemoteVolume: true}, workloads},
		"a privileged one on NFS":      {cri.Pod{OnRemoteVolume: true, Privileged: true}, workloads},
		"a log shipper on NFS":         {cri.Pod{OfDaemonSet: true, OnRemoteVolume: true}, daemonsOnVolumes},
		"a DaemonSet":                  {cri.Pod{OfDaemonSet: true}, daemons},
		"a CSI driver":                 {cri.Pod{ServesMounts: true, OnRemoteVolume: true}, daemons},
		"a storage server":             {cri.Pod{Privileged: true}, daemons},
		"a pod of a critical priority": {cri.Pod{Critical: true}, daemons},
		"DNS":                          {cri.Pod{Namespace: "kube-system"}, daemons},
		"the API server":               {cri.Pod{Namespace: "kube-system", Static: true}, controlPlane},
	} {
		if got := waveOf(test.pod); got != test.want {
			t.Errorf("%s: got wave %d, want %d", name, got, test.want)
		}
	}
}

func TestAllWavesFitTheBoundAndItsOverhead(t *testing.T) {
	const withdrawal = 5 * time.Second
	for _, bound := range []time.Duration{time.Second, 10 * time.Second, DefaultGrace, 25 * time.Minute} {
		if got := limitOf(workloads, bound, withdrawal); got != bound {
			t.Errorf("applications get %s of %s", got, bound)
		}
		elapsed := withdrawal
		for w := workloads; w <= controlPlane; w++ {
			elapsed += limitOf(w, bound, elapsed)
		}
		if elapsed > bound+Overhead {
			t.Errorf("with a bound of %s, pods that use all their time take %s", bound, elapsed)
		}
	}
}

func TestWhatADrainEvicts(t *testing.T) {
	scratch := []corev1.Volume{{VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	for _, test := range []struct {
		owner          string
		volumes        []corev1.Volume
		giveUp, evicts bool
	}{
		{"ReplicaSet", nil, false, true}, {"ReplicaSet", scratch, false, false}, {"ReplicaSet", scratch, true, true},
		{"", nil, true, false}, {"DaemonSet", nil, true, false}, {"Node", nil, true, false},
	} {
		pod := corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{}}, Volumes: test.volumes}}
		if test.owner != "" {
			pod.OwnerReferences = []metav1.OwnerReference{{Kind: test.owner, Controller: new(true)}}
		}
		if why, _ := (Drain{DeleteEmptyDirData: test.giveUp}).whyStays(pod); (why == "") != test.evicts {
			t.Errorf("%+v: got %q", test, why)
		}
	}
}

func TestADrainWaitsUntilTheKubeletHasLetGo(t *testing.T) {
	for name, test := range map[string]struct {
		meta  metav1.ObjectMeta
		waits bool
	}{
		"it has ended by itself":    {metav1.ObjectMeta{}, false},
		"it has ended, and is held": {metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now()), DeletionGracePeriodSeconds: new(int64(30))}, true},
		"only a finalizer holds it": {metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now()), DeletionGracePeriodSeconds: new(int64(0))}, false},
	} {
		pod := corev1.Pod{ObjectMeta: test.meta, Status: corev1.PodStatus{Phase: corev1.PodSucceeded}}
		if why, _ := (Drain{}).whyStays(pod); (why == "") != test.waits {
			t.Errorf("%s: got %q", name, why)
		}
	}
}
