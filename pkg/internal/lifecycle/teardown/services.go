package teardown

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// withdrawTimeout limits the total time that a stop spends on the API.
const withdrawTimeout = 5 * time.Second

// services takes a stopping node's pods out of their Services. It marks the pods as not ready, as their kubelet could, so
// nothing is evicted or cordoned. A nil *services does nothing.
type services struct {
	kubelet, proxy kubernetes.Interface
	ready          map[string]bool // by UID
	// left is what remains of withdrawTimeout.
	left time.Duration
	log  *slog.Logger
}

// clientOf returns a client with a component's credentials, so that a stop works on an agent too.
func clientOf(l layout.Layout, component string) (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", l.Kubeconfig(component))
	if err != nil {
		return nil, err
	}
	config.QPS, config.Proxy, config.WarningHandler = -1, http.ProxyURL(nil), rest.NoWarnings{}
	return kubernetes.NewForConfig(config)
}

func podsOn(ctx context.Context, api kubernetes.Interface, node string) ([]corev1.Pod, error) {
	list, err := api.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// readServices asks the API which pods are ready. It also adds to pods what only the API knows of them. It returns nil if the
// API does not answer.
func (n *Node) readServices(ctx context.Context, pods []cri.Pod) *services {
	s := &services{ready: map[string]bool{}, left: withdrawTimeout, log: n.log}
	err := s.spend(ctx, func(ctx context.Context) (err error) {
		if s.kubelet, err = clientOf(n.layout, component.Kubelet); err != nil {
			return err
		} else if s.proxy, err = clientOf(n.layout, component.KubeProxy); err != nil {
			return err
		}
		known, err := podsOn(ctx, s.kubelet, nodestate.Installed(n.layout).NodeName)
		for _, pod := range known {
			s.ready[string(pod.UID)] = podutils.IsPodReady(&pod)
			for i := range pods {
				if pods[i].UID == string(pod.UID) {
					describe(&pods[i], pod)
				}
			}
		}
		return err
	})
	if err != nil {
		n.log.Info("the API does not answer, so the pods stay in their Services until the cluster misses this node")
		return nil
	}
	return s
}

func describe(pod *cri.Pod, known corev1.Pod) {
	pod.Critical = strings.HasPrefix(known.Spec.PriorityClassName, "system-") // which no class of a user's may
	for _, container := range known.Spec.InitContainers {
		if container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			pod.Sidecars = append(pod.Sidecars, container.Name)
		}
	}
}

func (s *services) spend(ctx context.Context, do func(context.Context) error) error {
	defer func(began time.Time) { s.left -= time.Since(began) }(time.Now())
	ctx, cancel := context.WithTimeout(ctx, s.left)
	defer cancel()
	return do(ctx)
}

// withdraw returns once no Service sends new connections to the pods, or the time for that is up.
func (s *services) withdraw(ctx context.Context, pods []cri.Pod) {
	if s == nil {
		return
	}
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod cri.Pod) bool { return !s.ready[pod.UID] })
	if len(pods) == 0 {
		return
	}
	if err := s.spend(ctx, func(ctx context.Context) error {
		served, err := s.serves(ctx, pods)
		if err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"False","reason":"NodeStopping","lastTransitionTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
		var marking errgroup.Group
		for _, pod := range pods {
			marking.Go(func() error {
				_, err := s.kubelet.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
				return client.IgnoreNotFound(err)
			})
		}
		if err := marking.Wait(); err != nil || !served {
			return err
		}
		if err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(ctx context.Context) (bool, error) {
			served, err := s.serves(ctx, pods)
			return !served, err
		}); err != nil {
			return err
		}
		// No node reports when its proxy has caught up, so wait a moment.
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		return nil
	}); err != nil {
		s.log.Warn("some pods may still be in their Services", "error", err)
	}
}

// serves reports whether any Service has one of the pods as a ready endpoint.
func (s *services) serves(ctx context.Context, pods []cri.Pod) (bool, error) {
	list, err := s.proxy.DiscoveryV1().EndpointSlices(metav1.NamespaceAll).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return false, err
	}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			// Check Serving. Ready stays set in a Service that publishes addresses that are not ready.
			if serving := endpoint.Conditions.Serving; (serving == nil || *serving) && endpoint.TargetRef != nil &&
				slices.ContainsFunc(pods, func(pod cri.Pod) bool { return pod.UID == string(endpoint.TargetRef.UID) }) {
				return true, nil
			}
		}
	}
	return false, nil
}
