package nodelb

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

const (
	// lookEvery is how often a node looks at its sockets while a Service is served. The kernel has no event for a new listener.
	lookEvery = 5 * time.Second
	// keptFor is how long a port counts as used after its listener has gone, so that a program keeps its port across a restart.
	keptFor = time.Minute
)

// Reporter tells the cluster which ports of one node are free.
type Reporter struct {
	// API needs only a kubelet's rights.
	API       kubernetes.Interface
	Policy    Policy
	Node      string
	Addresses []netip.Addr
	// Own lists the ports of the node's components, which are never free.
	Own []render.Port

	services *controller.Cache[*corev1.Service]
	pods     *controller.Cache[*corev1.Pod]
	// lastUsed holds when each port was last seen in use. It is nil until the Node has been read.
	lastUsed map[port]time.Time
	reported report
	due      time.Time
}

// report holds the values of the two annotations.
type report struct{ free, used string }

// Run reports until ctx ends. While no Service is to be served, it only waits for one.
func (r *Reporter) Run(ctx context.Context, outcome func(name string, err error)) {
	changed := new(controller.Signal)
	r.services = loadBalancers(r.API, changed)
	r.pods = &controller.Cache[*corev1.Pod]{
		Changed: changed, Trim: onlyPorts,
		Source: controller.Source{Client: r.API.CoreV1().RESTClient(), Resource: "pods", Example: new(corev1.Pod), Fields: "spec.nodeName=" + r.Node},
	}
	defer func() { r.services.Stop(); r.pods.Stop() }()
	controller.Run(ctx, outcome, controller.Loop{Name: "free ports", Signals: []*controller.Signal{changed}, Due: func() time.Time { return r.due }, Sync: r.sync})
}

// onlyPorts reduces a pod to one container with all of the pod's ports. A pod that has ended has none.
func onlyPorts(pod *corev1.Pod) *corev1.Pod {
	var all corev1.Container
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			all.Ports = append(all.Ports, c.Ports...)
		}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}, Spec: corev1.PodSpec{Containers: []corev1.Container{all}},
	}
}

func (r *Reporter) sync(ctx context.Context) error {
	r.due = time.Time{}
	services, err := r.services.List(ctx)
	if err != nil {
		return err
	} else if err := r.recall(ctx); err != nil {
		return err
	}
	services = slices.DeleteFunc(services, func(s *corev1.Service) bool { return !r.Policy.serves(s) })
	pods, err := r.pods.ListIf(ctx, len(services) > 0)
	if err != nil {
		return err
	} else if len(services) == 0 {
		return r.send(ctx, report{})
	}
	open, err := facts.Listeners()
	if err != nil {
		return err
	}
	r.due = time.Now().Add(lookEvery)
	return r.send(ctx, r.assess(time.Now(), services, pods, open))
}

// recall reads the last report. After a reboot, a program that has not started yet still has its port.
func (r *Reporter) recall(ctx context.Context) error {
	if r.lastUsed != nil {
		return nil
	}
	node, err := r.API.CoreV1().Nodes().Get(ctx, r.Node, metav1.GetOptions{})
	if err != nil {
		return err
	}
	r.lastUsed, r.reported = map[port]time.Time{}, report{node.Annotations[freeAnnotation], node.Annotations[usedAnnotation]}
	for p := range sets.New(listed(node, usedAnnotation)...).Delete(listed(node, freeAnnotation)...) {
		r.lastUsed[p] = time.Now()
	}
	return nil
}

func (r *Reporter) assess(now time.Time, services []*corev1.Service, pods []*corev1.Pod, open []facts.Listener) report {
	// Clients get their ports from here up. Reporting those would mean a write for every DNS query.
	const firstEphemeral = 32768
	wanted, served := sets.New[port](), sets.New[port]()
	for _, s := range services {
		wanted.Insert(portsOf(s)...)
		if slices.ContainsFunc(texts(r.Addresses), func(own string) bool { return slices.Contains(shown(s), own) }) {
			served.Insert(portsOf(s)...)
		}
	}
	for _, l := range open {
		p := hostPort(int(l.Port()), l.UDP)
		if (l.Addr().IsUnspecified() || slices.Contains(r.Addresses, l.Addr())) && (l.Port() < firstEphemeral || !l.UDP || wanted.Has(p)) {
			r.lastUsed[p] = now
		}
	}
	for _, own := range r.Own {
		r.lastUsed[hostPort(own.Number, own.UDP)] = now
	}
	for _, pod := range pods {
		for _, p := range pod.Spec.Containers[0].Ports {
			if p.HostPort != 0 {
				r.lastUsed[portOf(p.HostPort, p.Protocol)] = now
			}
		}
	}
	maps.DeleteFunc(r.lastUsed, func(_ port, at time.Time) bool { return now.Sub(at) >= keptFor })
	used := sets.KeySet(r.lastUsed)
	return report{strings.Join(sets.List(wanted.Difference(used)), ","), strings.Join(sets.List(used.Union(served)), ",")}
}

func hostPort(number int, udp bool) port {
	if udp {
		return portOf(int32(number), corev1.ProtocolUDP)
	}
	return portOf(int32(number), corev1.ProtocolTCP)
}

func (r *Reporter) send(ctx context.Context, now report) error {
	if now == r.reported {
		return nil
	}
	annotations := map[string]any{freeAnnotation: now.free, usedAnnotation: now.used}
	if now == (report{}) {
		annotations = map[string]any{freeAnnotation: nil, usedAnnotation: nil}
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotations}}) // it holds only text
	if _, err := r.API.CoreV1().Nodes().Patch(ctx, r.Node, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: manager}); err != nil {
		return fmt.Errorf("annotate the Node: %w", err)
	}
	r.reported = now
	return nil
}
