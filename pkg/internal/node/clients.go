package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/etcd"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/stack"
)

const (
	checkTimeout   = 5 * time.Second
	requestTimeout = 30 * time.Second
	maxAnswerSize  = 8 << 20
)

// clients are the supervisor's connections to its components. Their credentials exist only in memory,
// and none of them takes a proxy from the environment.
type clients struct {
	core   typedcorev1.CoreV1Interface
	stacks *stack.Applier
	etcd   *etcd.Member
	http   *http.Client
}

func newClients(secrets *pki.Secrets) (*clients, error) {
	clusterTLS, err := clientTLS(secrets, pki.ClusterCA, "system:masters")
	if err != nil {
		return nil, err
	}
	etcdTLS, err := clientTLS(secrets, pki.EtcdCA)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{TLSClientConfig: clusterTLS, ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute}
	api := &rest.Config{Host: (&url.URL{Scheme: "https", Host: render.Local(layout.APIPort)}).String(), Transport: transport, QPS: -1}

	c := &clients{http: &http.Client{Transport: transport}}
	if c.core, err = typedcorev1.NewForConfig(api); err != nil {
		return nil, err
	}
	if c.stacks, err = stack.NewApplier(api); err != nil {
		return nil, err
	}
	c.etcd, err = etcd.Connect(render.Local(layout.EtcdClientPort), etcdTLS)
	return c, err
}

func clientTLS(secrets *pki.Secrets, authority string, groups ...string) (*tls.Config, error) {
	pair, err := secrets.Ensure(pki.Identity{Authority: authority, CommonName: "keelson:supervisor", Groups: groups, Client: true}, pki.KeyPair{}, time.Now())
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(secrets.Files[authority+".crt"])
	return &tls.Config{Certificates: []tls.Certificate{certificate}, RootCAs: roots}, err
}

func (c *clients) close() {
	c.etcd.Close()
	c.http.CloseIdleConnections()
}

// endpoint returns a check that a local health endpoint answers 200.
func (c *clients) endpoint(scheme string, port int, path string) func(context.Context) error {
	address := scheme + "://" + render.Local(port) + path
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
