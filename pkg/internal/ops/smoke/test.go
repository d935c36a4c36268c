// Package smoke tests a cluster from within: whether hosts reach each other's ports, and whether pods start, resolve names and reach
// Services. It creates objects in kube-system, and deletes them again.
package smoke

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubectl/pkg/util/podutils"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	runLabel, podLabel = "keelson.dev/smoke-test", "keelson.dev/smoke-test-pod"
	namespace          = metav1.NamespaceSystem
)

// Test is a ring of pods, one on each node. A pod is ready once it has reached the next pod by the name of that pod's Service.
type Test struct {
	Nodes []string
	// BinDir is where every node has its programs. Domain is the cluster's DNS domain.
	BinDir, Domain string
	Timeout        time.Duration
}

// Run runs the test. It first deletes what an earlier run has left, so two concurrent runs cannot both pass.
func (t Test) Run(ctx context.Context, api kubernetes.Interface) (err error) {
	if err := sweep(ctx, api); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		err = errors.Join(err, sweep(ctx, api))
	}()
	run := component.SmokeTest + "-" + rand.String(5)
	if err := t.create(ctx, api, run); err != nil {
		return err
	}
	var waiting []corev1.Pod
	err = wait.PollUntilContextTimeout(ctx, 500*time.Millisecond, t.Timeout, false, func(ctx context.Context) (bool, error) {
		list, err := api.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: runLabel + "=" + run})
		if err != nil {
			return false, nil // an API server may still be restarting
		}
		waiting = nil
		for _, pod := range list.Items {
			if !podutils.IsPodReady(&pod) {
				waiting = append(waiting, pod)
			}
		}
		return len(waiting) == 0 && len(list.Items) == len(t.Nodes), nil
	})
	if err == nil || ctx.Err() != nil {
		return err
	}
	lines := []string{fmt.Sprintf("the smoke test has not passed in %s", t.Timeout)}
	for _, pod := range waiting {
		lines = append(lines, fmt.Sprintf("  the pod on %s: %s", pod.Spec.NodeName, explain(ctx, api, pod)))
	}
	return errors.New(strings.Join(lines, "\n"))
}

func (t Test) create(ctx context.Context, api kubernetes.Interface, run string) error {
	ofRun := map[string]string{runLabel: run}
	// Allow the test's traffic, because a profile may deny traffic by default.
	if _, err := api.NetworkingV1().NetworkPolicies(namespace).Create(ctx, &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: run, Labels: ofRun},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: metav1.LabelSelector{MatchLabels: ofRun}, Ingress: []networkingv1.NetworkPolicyIngressRule{{}}, Egress: []networkingv1.NetworkPolicyEgressRule{{}},
		},
	}, metav1.CreateOptions{}); err != nil {
		return err
	}
	meta := func(i int) metav1.ObjectMeta {
		name := fmt.Sprintf("%s-%d", run, i%len(t.Nodes))
		return metav1.ObjectMeta{Name: name, Labels: map[string]string{runLabel: run, podLabel: name}}
	}
	// Create all Services first, because DNS caches that a name was missing.
	for i := range t.Nodes {
		if _, err := api.CoreV1().Services(namespace).Create(ctx, &corev1.Service{ObjectMeta: meta(i), Spec: corev1.ServiceSpec{
			Selector: meta(i).Labels, PublishNotReadyAddresses: true, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(port)}},
		}}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	for i, node := range t.Nodes {
		spec := addon.Builtin(t.BinDir, corev1.Container{
			Name: component.SmokeTest, Args: []string{node, fmt.Sprintf("%s.%s.svc.%s.", meta(i+1).Name, namespace, t.Domain), t.Nodes[(i+1)%len(t.Nodes)]},
			ReadinessProbe: &corev1.Probe{ProbeHandler: addon.Get("/ready", port), PeriodSeconds: 1},
		})
		spec.NodeName, spec.RestartPolicy, spec.Tolerations = node, corev1.RestartPolicyNever, []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		spec.AutomountServiceAccountToken, spec.EnableServiceLinks = new(false), new(false)
		spec.TerminationGracePeriodSeconds, spec.ActiveDeadlineSeconds = new(int64(1)), new(int64(t.Timeout.Seconds())+60)
		if _, err := api.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{ObjectMeta: meta(i), Spec: spec}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

// explain says why a pod is not ready, using the pod's last log line or its last warning event.
func explain(ctx context.Context, api kubernetes.Interface, pod corev1.Pod) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if pod.Status.Phase != corev1.PodPending {
		said, err := api.CoreV1().Pods(namespace).GetLogs(pod.Name, &corev1.PodLogOptions{TailLines: new(int64(1))}).DoRaw(ctx)
		if err != nil {
			return "it is not ready, and its log cannot be read: " + err.Error()
		}
		return strings.TrimSpace(string(said))
	}
	events, err := api.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + pod.Name})
	if err != nil || len(events.Items) == 0 {
		return "it has not started; see whether the node is Ready"
	}
	return "it has not started: " + events.Items[len(events.Items)-1].Message
}

func sweep(ctx context.Context, api kubernetes.Interface) error {
	ours := metav1.ListOptions{LabelSelector: runLabel}
	services, err := api.CoreV1().Services(namespace).List(ctx, ours)
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		err = errors.Join(err, api.CoreV1().Services(namespace).Delete(ctx, service.Name, metav1.DeleteOptions{}))
	}
	return errors.Join(err, api.CoreV1().Pods(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, ours),
		api.NetworkingV1().NetworkPolicies(namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, ours))
}
