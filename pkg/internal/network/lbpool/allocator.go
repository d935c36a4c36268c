package lbpool

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/kubeevent"
)

// Ledger names the ConfigMap in kube-system in which a server reserves addresses before it writes them to Services. If two servers
// both think that they are the allocator, only one of them can update the ConfigMap.
const Ledger = "keelson-vip-pool"

const (
	ledgerKey = "promised"
	manager   = "keelson-pool"
	// recheckAfter bounds how long it takes to notice a change to anything other than a LoadBalancer Service or the config.
	recheckAfter = 5 * time.Minute
)

const loadBalancerType = "spec.type=" + string(corev1.ServiceTypeLoadBalancer)

func loadBalancers(ctx context.Context, api kubernetes.Interface) ([]corev1.Service, error) {
	list, err := api.CoreV1().Services("").List(ctx, metav1.ListOptions{FieldSelector: loadBalancerType})
	if err != nil {
		return nil, fmt.Errorf("list LoadBalancer Services: %w", err)
	}
	return list.Items, nil
}

// InUse lists the addresses that kube-vip may be announcing for Services. The value is true if the pool has since refused the address.
func InUse(ctx context.Context, api kubernetes.Interface) (refused map[netip.Addr]bool, err error) {
	services, err := loadBalancers(ctx, api)
	refused = map[netip.Addr]bool{}
	for _, s := range services {
		if !announced(&s) {
			continue
		}
		for _, addr := range slices.Concat(annotated(&s), parse(s.Spec.LoadBalancerIP), shown(&s)) {
			_, judged := s.Annotations[givenAnnotation]
			refused[addr] = refused[addr] || parked(&s) || judged && !slices.Contains(annotated(&s), addr)
		}
	}
	return refused, err
}

// Allocator gives addresses from the pool to the Services that lack them. virtual is the API's floating address.
func Allocator(api kubernetes.Interface, virtual string, pool []string) controller.Loop {
	return controller.Loop{
		Name: "address pool", Every: recheckAfter, Retry: 2 * time.Second, Timeout: 30 * time.Second,
		Sources: []controller.Source{{Client: api.CoreV1().RESTClient(), Resource: "services", Example: new(corev1.Service), Fields: loadBalancerType}},
		Sync: func(ctx context.Context) error {
			settled, err := allocate(ctx, api, virtual, pool)
			if err == nil && !settled {
				return controller.ErrPending
			}
			return err
		},
	}
}

// allocate runs the allocation once. If it had something to write, another run is due: the write may have freed an address, or may
// have lost a conflict.
func allocate(ctx context.Context, api kubernetes.Interface, virtual string, pool []string) (settled bool, err error) {
	// Read the ledger before the Services, so that no promise in the ledger refers to a newer Service version than was read.
	ledger, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, Ledger, metav1.GetOptions{})
	if err != nil {
		return false, fmt.Errorf("read the ConfigMap kube-system/%s: %w; if it was deleted, SIGHUP to a server's supervisor makes it again", Ledger, err)
	}
	in, err := read(ctx, api, virtual, pool)
	if err != nil {
		return false, err
	}
	for line := range strings.Lines(ledger.Data[ledgerKey]) {
		text, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		for _, addr := range parse(text) {
			in.promised[addr] = version
		}
	}

	decided := decide(in)
	if len(decided.updates) > 0 {
		var lines []string
		for addr, version := range decided.promised {
			lines = append(lines, addr.String()+" "+version+"\n")
		}
		slices.Sort(lines)
		ledger.Data = map[string]string{ledgerKey: strings.Join(lines, "")}
		if _, err := api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Update(ctx, ledger, metav1.UpdateOptions{FieldManager: manager}); apierrors.IsConflict(err) {
			return false, nil
		} else if err != nil {
			return false, fmt.Errorf("update the ConfigMap kube-system/%s: %w", Ledger, err)
		}
	}
	var errs []error
	for _, s := range decided.updates {
		_, err := api.CoreV1().Services(s.Namespace).Update(ctx, s, metav1.UpdateOptions{FieldManager: manager})
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("annotate the Service %s: %w", nameOf(s), err))
		}
	}
	events := kubeevent.Recorder{API: api, Component: manager}
	for _, w := range decided.warnings {
		errs = append(errs, events.Warn(ctx, "v1", "Service", w.service, w.reason, w.message))
	}
	return len(decided.updates) == 0, errors.Join(errs...)
}

func read(ctx context.Context, api kubernetes.Interface, virtual string, pool []string) (state, error) {
	in := state{reserved: map[netip.Addr]string{}, promised: map[netip.Addr]string{}}
	for _, text := range pool {
		span, err := clusterinfo.ParseSpan(text)
		if err != nil {
			return in, fmt.Errorf("vip.pool: %s %w", text, err)
		}
		in.pool = append(in.pool, span)
	}
	for _, addr := range parse(virtual) {
		in.reserved[addr] = "the address of the API"
	}
	nodes, err := api.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return in, fmt.Errorf("list Nodes: %w", err)
	}
	for _, node := range nodes.Items {
		for _, address := range node.Status.Addresses {
			for _, addr := range parse(address.Address) {
				in.reserved[addr] = "the address of a node"
			}
		}
	}
	services, err := api.CoreV1().Services("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return in, fmt.Errorf("list Services: %w", err)
	}
	for i := range services.Items {
		in.services = append(in.services, &services.Items[i])
	}
	return in, nil
}
