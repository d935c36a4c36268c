// Package podnet is the child process that connects a node's pods to those of other nodes, using flannel's backends, and filters their
// traffic. It only reads from the API. The routes and rules that it sets up stay when it exits.
package podnet

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/network/netpol"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

type options struct {
	kubeconfig, node, link, backend, health, cniCache string
	addresses                                         []netip.Addr
	podCIDR, serviceCIDR, routed                      clusterinfo.Ranges
	mtu                                               int
	policy                                            bool
}

// Main runs the child, and returns its exit code.
func Main() int {
	var o options
	flags := flag.NewFlagSet(component.PodNetwork, flag.ContinueOnError)
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "credentials for the API")
	flags.StringVar(&o.node, "node", "", "name of this node")
	flags.StringVar(&o.link, "link", "", "link that leads to the other nodes")
	flags.StringVar(&o.backend, "backend", "", "vxlan or host-gw")
	flags.StringVar(&o.health, "health", "", "address to serve /healthz on")
	flags.TextVar(&o.podCIDR, "pod-cidr", clusterinfo.Ranges{}, "the cluster's ranges of pods")
	flags.TextVar(&o.serviceCIDR, "service-cidr", clusterinfo.Ranges{}, "the cluster's ranges of Services")
	flags.TextVar(&o.routed, "routed-networks", clusterinfo.Ranges{}, "networks that may route to pods and Services")
	flags.StringVar(&o.cniCache, "cni-cache", "", "directory in which the runtime keeps the CNI plugins' results")
	flags.IntVar(&o.mtu, "mtu", 0, "MTU of pods")
	flags.BoolVar(&o.policy, "network-policy", false, "enforce NetworkPolicy")
	flags.Func("addresses", "this node's addresses", func(list string) error {
		for text := range strings.SplitSeq(list, ",") {
			addr, err := netip.ParseAddr(text)
			if err != nil {
				return err
			}
			o.addresses = append(o.addresses, addr)
		}
		return nil
	})
	if flags.Parse(os.Args[1:]) != nil {
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	if err := run(ctx, o); err != nil && ctx.Err() == nil {
		klog.Error(err)
		return 1
	}
	return 0
}

func run(ctx context.Context, o options) error {
	config, err := clientcmd.BuildConfigFromFlags("", o.kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.health)
	if err != nil {
		return err
	}
	var state report
	state.set(routesPart, errors.New("the Node has no pod subnet yet, or the API does not answer"))
	state.set(policyPart, errors.New("the rules for pods' traffic have not been written yet"))

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return httpserver.Serve(ctx, listener, &state, httpserver.Options{}) })
	members := make(chan netpol.Nodes, 1)
	group.Go(func() error {
		return netpol.Run(ctx, netpol.Options{
			Client: client, Node: o.node, Nodes: members, Policy: o.policy, CNICacheDir: o.cniCache,
			Perimeter: netpol.Perimeter{Pods: o.podCIDR, Services: o.serviceCIDR, Routed: o.routed, Tunnel: o.backend == clusterinfo.VXLAN, Link: o.link},
			Log:       slog.New(logr.ToSlogHandler(klog.Background())), Report: func(err error) { state.set(policyPart, err) },
		})
	})
	group.Go(func() error {
		// Wait until Nodes can be listed. A refused informer waits for seconds, and the rights arrive only with the first server's
		// stacks.
		if err := retry.Until(ctx, func(ctx context.Context) error {
			_, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 1})
			return err
		}); err != nil {
			return err
		}
		nodes := watchNodes(client, o.podCIDR)
		group.Go(func() error { nodes.run(ctx); return nil })
		own, err := nodes.await(ctx, o.node)
		if err != nil {
			return err
		}
		admit := func(others map[string]peer) {
			// Only the latest list matters.
			select {
			case <-members:
			default:
			}
			members <- filterNodes(own, others)
		}
		admit(nodes.peers())
		return runFlannel(ctx, o, &leases{nodes: nodes, own: own, admit: admit, report: func(err error) { state.set(routesPart, err) }})
	})
	return group.Wait()
}

func filterNodes(own peer, others map[string]peer) netpol.Nodes {
	addresses := slices.Clone(own.addresses)
	for _, p := range others {
		addresses = append(addresses, p.addresses...)
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return netpol.Nodes{Subnets: own.subnets, Addresses: slices.Compact(addresses)}
}

const (
	routesPart = iota
	policyPart
)

// report answers /healthz with what is wrong. The text of an answer with status 200 is a warning.
type report struct {
	mu    sync.Mutex
	parts [2]error
}

func (r *report) set(part int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parts[part] = err
}

func (r *report) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	r.mu.Lock()
	err := cmp.Or(r.parts[:]...)
	r.mu.Unlock()
	if errors.Is(err, netpol.ErrStale) {
		http.Error(w, err.Error(), http.StatusOK)
	} else if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
