package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
)

const (
	nodeComponent = "node"
	dnsComponent  = coredns.Name
)

// component is a part of the node, and the way to see whether it works.
type part struct {
	name string
	// needs names the components whose failure would explain this one's. They stand earlier in the list.
	needs []string
	check func(context.Context) (health.Component, error)
}

func (c part) look(ctx context.Context) (health.Component, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return c.check(ctx)
}

func (p *pass) components() []part {
	child := func(name string, check func(context.Context) error, needs ...string) part {
		return part{name, needs, func(ctx context.Context) (health.Component, error) {
			err := p.children.Explain(name, check(ctx))
			state := p.children.State(name)
			return health.Component{PID: state.PID, Restarts: state.Restarts}, err
		}}
	}
	pod := func(name string, check func(context.Context) error, needs ...string) part {
		return part{name, append([]string{component.Containerd, component.Kubelet}, needs...), func(ctx context.Context) (health.Component, error) {
			return p.lookAtStaticPod(ctx, name, check)
		}}
	}
	endpoint := p.clients.endpoint
	all := []part{
		child(component.Containerd, p.runtime.Check),
		child(component.Kubelet, endpoint("http", layout.KubeletHealthPort, "/healthz"), component.Containerd),
	}
	if other := p.spec.RuntimeEndpoint; other != "" {
		all[0].check = func(ctx context.Context) (_ health.Component, err error) {
			if err = p.runtime.Check(ctx); err != nil {
				err = fmt.Errorf("%w; it is your own, at %s", err, other)
			}
			return health.Component{}, err
		}
	}
	if p.isServer() {
		all = append(slices.Insert(all, 1, child(component.Etcd, p.clients.roster.Etcd.Check)),
			pod(component.APIServer, p.reachOwnAPI, component.Etcd),
			pod(component.ControllerManager, endpoint("https", layout.ControllerManagerPort, "/healthz"), component.APIServer),
			pod(component.Scheduler, endpoint("https", layout.SchedulerPort, "/readyz"), component.APIServer))
	}
	all = append(all,
		child(component.Balancer, p.reachServers, component.APIServer),
		child(component.KubeProxy, endpoint("http", layout.ProxyHealthPort, "/livez"), component.Balancer),
		child(component.PodNetwork, p.clients.podNetwork, component.Balancer, component.ControllerManager),
		part{nodeComponent, []string{component.Kubelet, component.APIServer, component.Balancer, component.ControllerManager, component.PodNetwork}, p.lookAtNode})
	all = append(all,
		child(component.RegistryRelay, p.reachRelay),
		child(component.ImageShare, func(ctx context.Context) error { return dial(ctx, p.record.Address, layout.SharePort) }),
		part{dnsComponent, []string{nodeComponent, component.Scheduler, component.KubeProxy}, p.lookAtDNS})
	return slices.DeleteFunc(all, func(c part) bool {
		_, isChild := p.Target.Processes[c.name]
		_, isPod := p.Target.StaticPods[c.name]
		return !isChild && !isPod && c.name != nodeComponent && c.name != component.Containerd && (c.name != dnsComponent || !p.hasDNS())
	})
}

func (p *pass) hasDNS() bool { return p.input.HasStack(coredns.Name) }

// ownAPI is the URL of a server's API server.
func (p *pass) ownAPI() string { return layout.URL(p.record.LocalAPI(), layout.APIPort) }

func (p *pass) reachOwnAPI(ctx context.Context) error {
	return p.clients.answers(p.ownAPI() + "/readyz")(ctx)
}

func (p *pass) reachServers(ctx context.Context) error {
	if err := p.clients.endpoint("https", p.input.BalancerPort(), "/readyz")(ctx); err != nil {
		var addresses []netip.Addr
		for _, server := range nodestate.LoadView(p.Layout).Servers {
			addresses = append(addresses, server.Address)
		}
		return fmt.Errorf("no API server is ready on port %d of %s; see `keelson logs %s`: %w", layout.APIPort, clusterinfo.Join(addresses), component.Balancer, err)
	}
	return nil
}

// lookAtStaticPod checks the pod of the planned revision, so that an answer from the one that it
// replaces does not count.
func (p *pass) lookAtStaticPod(ctx context.Context, name string, check func(context.Context) error) (health.Component, error) {
	container, err := p.runtime.SystemContainer(ctx,
		map[string]string{"component": name}, map[string]string{render.RevisionAnnotation: p.Target.StaticPods[name].Revision})
	if err != nil {
		return health.Component{}, err
	}
	if err = errors.New("its container is not running"); container.Running {
		err = check(ctx)
	}
	if err != nil && container.Crash != nil {
		err = container.Crash
	}
	return health.Component{Container: container.ID, Restarts: container.Restarts}, err
}

func (p *pass) lookAtNode(ctx context.Context) (health.Component, error) {
	node, err := p.clients.api.CoreV1().Nodes().Get(ctx, p.record.NodeName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = errors.New("there is no such Node; if it was deleted, `keelson stop` and a new start register it again")
	} else if err == nil {
		err = members.Ready(node)
	}
	return health.Component{}, err
}

// lookAtDNS asks what a pod would, at the address that a pod would use.
func (p *pass) lookAtDNS(ctx context.Context) (health.Component, error) {
	node := p.input.Node
	err := resolves(ctx, node.DNS(), "kubernetes.default.svc."+node.ClusterDomain+".", node.APIServiceIP())
	container, lookErr := p.runtime.SystemContainer(ctx, coredns.Labels(), nil)
	if err != nil && container.Crash != nil && !container.Running {
		err = container.Crash
	} else if err != nil && lookErr != nil {
		err = fmt.Errorf("%w; see `keelson kubectl -n kube-system describe pods -l k8s-app=kube-dns` on a server", err)
	}
	return health.Component{Container: container.ID, Restarts: container.Restarts}, err
}

func resolves(ctx context.Context, server netip.Addr, name string, want netip.Addr) (err error) {
	kind := dns.TypeAAAA
	if want.Is4() {
		kind = dns.TypeA
	}
	// A packet that is sent before kube-proxy has its rules is never answered, so the first wait is short.
	for _, patience := range []time.Duration{200 * time.Millisecond, time.Second, 3 * time.Second} {
		var answer *dns.Msg
		client := dns.Client{Timeout: patience}
		answer, _, err = client.ExchangeContext(ctx, new(dns.Msg).SetQuestion(name, kind), netip.AddrPortFrom(server, 53).String())
		if err != nil {
			continue
		}
		for _, record := range answer.Answer {
			if record.Header().Rrtype == kind && dns.Field(record, 1) == want.String() {
				return nil
			}
		}
		return fmt.Errorf("%s answers %s for %s", server, dns.RcodeToString[answer.Rcode], name)
	}
	return fmt.Errorf("%s does not answer: %w", server, err)
}
