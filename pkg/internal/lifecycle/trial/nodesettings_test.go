package trial

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

func TestNodeSettingsThatBreakANodeStayTakenBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), "memory.json")
	good := Applied{Config: new(config.Loaded), NodeSettings: []config.NodeSetting{{Name: "a", Revision: "1"}}}
	bad := Applied{Config: good.Config, NodeSettings: []config.NodeSetting{{Name: "a", Revision: "2"}}}
	m, replans := Open(path), 0
	var told clusterinfo.SettingsReport
	from := Source{Exchange: func(_ context.Context, report clusterinfo.SettingsReport) (*[]config.NodeSetting, error) {
		told = report
		return &bad.NodeSettings, nil
	}}
	sync := func() { _ = new(Fetcher).Sync(t.Context(), m, from, func() { replans++ }) }
	expect := func(want string) {
		t.Helper()
		if got := fmt.Sprint(config.RevisionsOf(m.NodeSettings()), " ", replans, " ", told.Failure); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	sync()
	expect("map[] 0 ") // nothing is tried before there is something to go back to
	if err := m.Keep(good); err != nil {
		t.Fatal(err)
	}
	sync()
	expect("map[a:2] 1 ")
	if err := m.Reject(bad, good, nil, "it broke"); err != nil {
		t.Fatal(err)
	}
	m = Open(path)
	sync()
	expect("map[a:1] 1 it broke")
	if problems := m.Problems(good.Config, clusterinfo.View{}); len(problems) != 1 || m.Config(good.Config) != good.Config {
		t.Errorf("the node's own config is blamed too: %v", problems)
	}
	if err := m.Forgive(); err != nil {
		t.Fatal(err)
	}
	sync()
	expect("map[a:2] 1 ")
}

func TestATrialWaitsForThePodsThatWereReady(t *testing.T) {
	pod := func(name string, ready corev1.ConditionStatus, policy corev1.RestartPolicy) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name)},
			Spec:       corev1.PodSpec{RestartPolicy: policy, Containers: []corev1.Container{{ReadinessProbe: &corev1.Probe{PeriodSeconds: 10, FailureThreshold: 3}}}},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
		}
	}
	w := WorkloadsOf([]corev1.Pod{pod("web", "True", "Always"), pod("gone", "True", "Always"), pod("job", "True", "Never"), pod("broken", "False", "Always")}, time.Now())
	if fmt.Sprint(w) != "{[web gone] 35s}" {
		t.Fatalf("got %v", w)
	}
	answers, waits := []corev1.ConditionStatus{"False", "True", "True"}, []string(nil)
	err := w.Await(t.Context(), time.Now().Add(-time.Hour), func(context.Context) ([]corev1.Pod, error) {
		defer func() { answers = answers[1:] }()
		return []corev1.Pod{pod("job", "False", "Never"), pod("broken", "False", "Always"), pod("web", answers[0], "Always")}, nil
	}, func(ctx context.Context, what string, check func(context.Context) error) error {
		waits = append(waits, what)
		return errors.Join(check(ctx))
	})
	if want := "[the pods to stay ready the pod shop/web, which was ready before, to be ready again the pods to stay ready]"; err != nil || fmt.Sprint(waits) != want {
		t.Errorf("got %q, %v", waits, err)
	}
}
