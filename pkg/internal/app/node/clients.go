package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

const (
	checkTimeout   = 5 * time.Second
	requestTimeout = 30 * time.Second
	maxAnswerSize  = 8 << 20
)

// clients are the supervisor's connections to its components and to other servers. None of them takes a
// proxy from the environment.
type clients struct {
	// api is a server's own API server, as an administrator. On an agent it is any, as the kubelet.
	api     kubernetes.Interface
	http    *http.Client
	nodeAPI *nodeapi.Client
	// Only a server has these.
	roster *members.Roster
	stacks *engine.Cluster
}

func newClients(node *prepared) (c *clients, err error) {
	c = &clients{}
	ca, err := pki.ParseCertificate(node.input.CA)
	if err != nil {
		return nil, err
	}
	if c.nodeAPI, err = node.nodeAPI(ca); err != nil {
		return nil, err
	}
	if node.isServer() {
		if c.roster, err = members.Open(node.input.Secrets, node.record.LocalAPI()); err != nil {
			return nil, err
		}
		c.api, c.http = c.roster.API, &http.Client{Transport: c.roster.Config.Transport}
		c.stacks, err = engine.Connect(c.roster.Config)
		return c, err
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(node.Target.Content(node.Layout.Kubeconfig(component.Kubelet)))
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
	if c.roster != nil {
		c.roster.Close()
	}
}

// endpoint returns a check that a local health endpoint answers 200.
func (c *clients) endpoint(scheme string, port int, path string) func(context.Context) error {
	return c.answers(scheme + "://" + layout.Local(port) + path)
}

func (c *clients) answers(address string) func(context.Context) error {
	return func(ctx context.Context) error {
		code, body, err := c.get(ctx, address)
		if err != nil || code == http.StatusOK {
			return err
		}
		// Kubernetes lists every check, and marks those that fail.
		var failing []string
		for line := range strings.Lines(string(body)) {
			if check, ok := strings.CutPrefix(line, "[-]"); ok {
				failing = append(failing, strings.Fields(check + " ?")[0])
			}
		}
		return fmt.Errorf("%s answers %s", address, strings.TrimSuffix(http.StatusText(code)+": "+strings.Join(failing, ", "), ": "))
	}
}

// podNetwork is the check of that child, which says in words what is wrong.
func (c *clients) podNetwork(ctx context.Context) error {
	_, err := c.askPodNetwork(ctx)
	return err
}

func (c *clients) askPodNetwork(ctx context.Context) (warning string, err error) {
	code, body, err := c.get(ctx, "http://"+layout.Local(layout.PodNetworkHealthPort)+"/healthz")
	text := strings.TrimSpace(string(body))
	if err == nil && code != http.StatusOK {
		return "", errors.New(text)
	}
	return text, err
}

func (c *clients) get(ctx context.Context, address string) (code int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerSize))
	return response.StatusCode, body, err
}

// bounded keeps one attempt from hanging on a component that has stopped answering.
func bounded(try func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		return try(ctx)
	}
}
