package imageshare

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

type options struct {
	address                                 netip.Addr
	socket, kubeconfig, ca, serving, client string
}

// Main runs the child until a signal kills it; there is nothing to clean up. Main returns an exit code only if the child cannot run.
func Main() int {
	var o options
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.TextVar(&o.address, "address", netip.Addr{}, "the node's address")
	flags.StringVar(&o.socket, "containerd", "", "containerd's socket")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "a kubeconfig that may watch nodes")
	flags.StringVar(&o.ca, "ca", "", "the cluster's CA")
	flags.StringVar(&o.serving, "serving", "", "the path, without .crt and .key, of the certificate for the node's address")
	flags.StringVar(&o.client, "client", "", "the same for the certificate with which it calls other nodes")
	if flags.Parse(os.Args[1:]) != nil {
		return 2
	}
	logger := logtext.WithTime(os.Stderr)
	logger.Error("cannot serve", "error", o.run(logger))
	return 1
}

func (o options) run(logger *slog.Logger) error {
	ca, caErr := certutil.NewPool(o.ca)
	own, ownErr := tls.LoadX509KeyPair(o.client+".crt", o.client+".key")
	runtime, runtimeErr := cri.Connect(o.socket)
	peers, peersErr := o.watchPeers()
	serving, servingErr := tls.LoadX509KeyPair(o.serving+".crt", o.serving+".key")
	if err := errors.Join(caErr, ownErr, servingErr, runtimeErr, peersErr); err != nil {
		return err
	}
	client, err := containerd.NewWithConn(runtime.Conn())
	if err != nil {
		return err
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: ca, Certificates: []tls.Certificate{own}}, DisableCompression: true,
		TLSHandshakeTimeout: 10 * time.Second, ResponseHeaderTimeout: 30 * time.Second, IdleConnTimeout: 30 * time.Second,
	}
	handler := server{store{client.ContentStore(), client.ImageService().Get}, peers, transport, logger}.handler()
	return httpserver.ListenAndServe(context.Background(), netip.AddrPortFrom(o.address, layout.SharePort).String(), handler, httpserver.Options{
		TLS: &tls.Config{Certificates: []tls.Certificate{serving}, ClientCAs: ca, ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13}, Log: logger,
	})
}

// watchPeers watches the Nodes for the life of the process, and returns a function that lists them.
func (o options) watchPeers() (func() []peer, error) {
	config, err := clientcmd.BuildConfigFromFlags("", o.kubeconfig)
	if err != nil {
		return nil, err
	}
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	nodes, watching := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(api.CoreV1().RESTClient(), "nodes", metav1.NamespaceAll, fields.Everything()),
		ObjectType:    new(corev1.Node), Handler: cache.ResourceEventHandlerFuncs{},
	})
	go watching.RunWithContext(context.Background())
	return func() []peer {
		peers := []peer{{addresses: []netip.Addr{o.address}}}
		for _, item := range nodes.List() {
			peers = append(peers, o.peerOf(item.(*corev1.Node)))
		}
		return peers
	}, nil
}

func (o options) peerOf(node *corev1.Node) (p peer) {
	p.addresses = clusterinfo.AddressesOf(node)
	if len(p.addresses) > 0 && p.addresses[0] != o.address {
		p.origin = netip.AddrPortFrom(p.addresses[0], layout.SharePort).String()
		p.ask = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	}
	return p
}
