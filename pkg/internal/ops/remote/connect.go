package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/tunnel"
)

const (
	dialTimeout = 8 * time.Second
	// Role has the rights that a tunnel needs.
	Role = "keelson:remote"
)

// ProxyName is the name under which RBAC sees the tunnel to a server.
func ProxyName(server string) string { return fmt.Sprintf("https:%s:%d", server, layout.NodeAPIPort) }

// Refusal is an answer that repeating the request soon will not change.
type Refusal struct {
	// Status is HTTP's.
	Status int
	health.Problem
}

func (r *Refusal) Error() string {
	if r.Fix == "" {
		return r.Message
	}
	return r.Message + "; " + r.Fix
}

// NoRole is the refusal of a user who may not open a tunnel.
func NoRole() *Refusal {
	return &Refusal{http.StatusForbidden, health.Problem{
		Code: health.CodeForbidden, Severity: health.Error, Message: "you may not run commands on nodes", Fix: "an administrator can bind the ClusterRole " + Role + " to you",
	}}
}

// connection sends a call's requests through whichever server has its node.
type connection struct {
	config *rest.Config
	call   Call
	// server is nil until one has answered, and after it has failed.
	server *http.Client
}

func (c *connection) close() {
	if c.server != nil {
		utilnet.CloseIdleConnectionsFor(c.server.Transport)
		c.server = nil
	}
}

// send tries each server once. body, if there is one, is read again for each attempt. The caller closes the answer.
func (c *connection) send(ctx context.Context, method, route string, body io.ReadSeeker) (io.ReadCloser, error) {
	if c.server != nil {
		answer, err := c.through(ctx, c.server, method, route, body)
		if _, final := errors.AsType[*Refusal](err); err == nil || final {
			return answer, err
		}
		c.close()
	}
	servers, err := c.servers(ctx)
	if err != nil {
		return nil, err
	}
	var failures []error
	for _, name := range servers {
		server, err := c.tunnelTo(name)
		if err != nil {
			return nil, err
		}
		answer, err := c.through(ctx, server, method, route, body)
		if c.server = server; err == nil {
			return answer, nil
		}
		if c.close(); errors.As(err, new(*Refusal)) {
			return nil, err
		} else if !errors.Is(err, errElsewhere) {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		}
	}
	if len(failures) < len(servers) && c.call.Node != "" {
		failures = append([]error{fmt.Errorf("%s has no channel to a server: its host or its supervisor is down, it cannot reach the servers, or its build is too old", c.call.Node)}, failures...)
	}
	return nil, cmp.Or(errors.Join(failures...), errors.New("no server can run it"))
}

// servers lists the servers to try, those that are ready first. A server's own commands need that server.
func (c *connection) servers(ctx context.Context) (names []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	core, err := corev1client.NewForConfig(c.config)
	if err != nil {
		return nil, err
	}
	list, err := core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/control-plane"})
	switch {
	case apierrors.IsForbidden(err):
		return nil, NoRole()
	case apierrors.IsUnauthorized(err):
		return nil, &Refusal{http.StatusUnauthorized, health.Problem{Message: "the API does not accept your kubeconfig", Fix: "it may have expired; get a new one"}}
	case err != nil:
		return nil, fmt.Errorf("the API does not answer: %w", err)
	}
	var others []string
	for _, node := range list.Items {
		if node.Name == c.call.Node {
			return []string{node.Name}, nil
		}
		if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			names = append(names, node.Name)
		} else {
			others = append(others, node.Name)
		}
	}
	return append(names, others...), nil
}

// tunnelTo returns a client whose connections go through the API server to a server's supervisor.
func (c *connection) tunnelTo(server string) (*http.Client, error) {
	outer, inner := rest.CopyConfig(c.config), rest.CopyConfig(c.config)
	outer.NextProtos, inner.NextProtos = []string{"http/1.1"}, []string{"http/1.1"}
	core, err := corev1client.NewForConfig(outer)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(outer)
	if err != nil {
		return nil, err
	}
	address := core.RESTClient().Post().Resource("nodes").Name(ProxyName(server)).SubResource("proxy").Suffix(TunnelRoute).URL().String()
	inner.ServerName, inner.Proxy = clusterinfo.NodeAPIName, http.ProxyURL(nil)
	inner.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, dialTimeout)
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, nil)
		if err != nil {
			return nil, err
		}
		conn, err := tunnel.Dial(transport, request)
		switch refused, is := errors.AsType[*tunnel.Refused](err); {
		case !is:
			return conn, err
		case refused.Code == http.StatusForbidden:
			return nil, NoRole()
		case refused.Code == http.StatusNotFound:
			return nil, errors.New("its build is too old for this")
		}
		return nil, errors.New("its host or its supervisor is down")
	}
	return rest.HTTPClientFor(inner)
}

var errElsewhere = errors.New("the node has no channel to this server")

func (c *connection) through(ctx context.Context, server *http.Client, method, route string, body io.ReadSeeker) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+clusterinfo.NodeAPIName+route, nil)
	if err != nil {
		return nil, err
	} else if body != nil {
		if _, err := body.Seek(0, io.SeekStart); err != nil {
			return nil, err
		}
		request.Body = io.NopCloser(body)
	}
	c.call.Put(request.Header)
	response, err := server.Do(request)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err) // without the URL
	} else if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	refusal := &Refusal{Status: response.StatusCode}
	switch {
	case json.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&refusal.Problem) != nil:
		return nil, errors.New("it answers " + response.Status)
	case response.StatusCode == http.StatusMisdirectedRequest:
		return nil, errElsewhere
	case response.StatusCode >= http.StatusInternalServerError:
		return nil, errors.New(refusal.Error())
	}
	return nil, refusal
}
