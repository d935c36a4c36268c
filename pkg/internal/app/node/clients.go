package node

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/retry"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

const (
	// glanceTimeout is for a look that `keelson status` or a task can do without.
	glanceTimeout  = 2 * time.Second
	checkTimeout   = 5 * time.Second
	requestTimeout = 30 * time.Second
)

// clients are a reconcile run's connections to the node's components and to other servers. None of them takes a
// proxy from the environment.
type clients struct {
	// api is a server's own API server, as an administrator. On an agent it is any API server, as the kubelet.
	api     kubernetes.Interface
	http    *http.Client
	nodeAPI *nodeapi.Client
	// Only a server has these.
	cluster      *members.Client
	stacks       *engine.Cluster
	stopWatching func()
}

// newClients sends no request, except that a server starts to watch the cluster's store.
func newClients(planned *inputs.Planned, storeChanged func()) (c *clients, err error) {
	c = &clients{}
	in, desired := planned.Inputs, planned.Desired
	ca, err := pki.ParseCertificate(desired.Input.CA)
	if err != nil {
		return nil, err
	} else if c.nodeAPI, err = in.Caller().Connect(ca); err != nil {
		return nil, err
	}
	if in.IsServer() {
		if c.cluster, err = members.Open(desired.Input.Secrets, in.Record.LocalAPI()); err != nil {
			return nil, err
		}
		c.api, c.http = c.cluster.API, &http.Client{Transport: c.cluster.Config.Transport}
		if c.stacks, err = engine.Connect(c.cluster.Config); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() { c.cluster.Store.Watch(ctx, storeChanged) })
		c.stopWatching = func() { cancel(); watching.Wait() }
		return c, nil
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(desired.Target.Content(in.Layout.Kubeconfig(component.Kubelet)))
	if err != nil {
		return nil, err
	}
	config.QPS, config.Proxy = -1, http.ProxyURL(nil)
	if c.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	c.api, err = kubernetes.NewForConfigAndClient(config, c.http)
	return c, err
}

func (c *clients) close() {
	c.nodeAPI.Close()
	c.http.CloseIdleConnections()
	if c.cluster != nil {
		c.stopWatching()
		c.cluster.Close()
	}
}

func bounded(try func(context.Context) error) func(context.Context) error {
	return retry.Within(requestTimeout, try)
}
