package workload

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

const (
	user           = "keelson:cluster-api"
	requestTimeout = 10 * time.Second
	maxAnswerSize  = 1 << 20
)

// Census asks for the state of the servers and of etcd.
func (c *Cluster) Census(ctx context.Context) (census adminapi.Census, err error) {
	err = c.ask(ctx, requestTimeout, "", adminapi.CensusRoute, struct{}{}, &census)
	return census, err
}

// Grant creates, renews or revokes a token.
func (c *Cluster) Grant(ctx context.Context, grant adminapi.Grant) error {
	return c.ask(ctx, requestTimeout, "", adminapi.GrantRoute, grant, new(struct{}))
}

// Remove takes a node out of the cluster, and a server out of etcd.
func (c *Cluster) Remove(ctx context.Context, removal adminapi.Removal) error {
	return c.ask(ctx, adminapi.Timeout, removal.Name, adminapi.RemovalRoute, removal, new(struct{}))
}

// Refused reports whether the cluster has refused a request, so that a retry would not help.
func Refused(err error) bool { return errors.As(err, new(health.Problems)) }

// ask sends a request to each server in turn, until one answers. It tunnels through the Kubernetes API, so the manager needs to
// reach only the cluster's endpoint.
func (c *Cluster) ask(ctx context.Context, timeout time.Duration, except, route string, in, out any) error {
	transport := &http.Transport{TLSClientConfig: c.CA.ClientTLS(pki.ClusterCA, user, adminapi.Group), Proxy: http.ProxyFromEnvironment}
	defer transport.CloseIdleConnections()
	api, err := corev1client.NewForConfig(&rest.Config{Host: c.url(), Transport: transport, Timeout: requestTimeout})
	if err != nil {
		return err
	}
	pods, err := api.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "component=kube-apiserver,tier=control-plane"})
	if err != nil {
		return fmt.Errorf("the API does not answer: %w", err)
	}
	// Try the ready servers first.
	slices.SortStableFunc(pods.Items, func(a, b corev1.Pod) int { return readyFirst(a) - readyFirst(b) })
	failures := []error{errors.New("no server answers")}
	for _, pod := range pods.Items {
		if pod.Spec.NodeName == except {
			continue
		}
		tunnel := api.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
		err := c.post(ctx, timeout, func(ctx context.Context) (net.Conn, error) { return forward(ctx, tunnel, transport.TLSClientConfig) }, route, in, out)
		if err == nil || Refused(err) {
			return err
		}
		failures = append(failures, fmt.Errorf("%s: %w", pod.Spec.NodeName, err))
	}
	return errors.Join(failures...)
}

func readyFirst(pod corev1.Pod) int {
	if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }) {
		return 0
	}
	return 1
}

func (c *Cluster) post(ctx context.Context, timeout time.Duration, dial func(context.Context) (net.Conn, error), route string, in, out any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+clusterinfo.NodeAPIName+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	config := c.CA.ClientTLS(pki.ClusterCA, user, adminapi.Group)
	config.MinVersion = tls.VersionTLS13
	response, err := (&http.Transport{
		TLSClientConfig: config, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return dial(ctx) },
	}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := json.NewDecoder(io.LimitReader(response.Body, maxAnswerSize))
	if response.StatusCode == http.StatusOK {
		return answer.Decode(out)
	}
	var problem health.Problem
	if answer.Decode(&problem) != nil || problem.Code == "" {
		return fmt.Errorf("it answers %s; its Keelson may be older than this provider", response.Status)
	} else if response.StatusCode == http.StatusForbidden {
		return health.Problems{problem}
	}
	return errors.New(problem.Message)
}
