// Package members is an administrator's view of a cluster's nodes: it lists them and removes them. It
// works with a server's own secrets, and needs no supervisor.
package members

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

const requestTimeout = 10 * time.Second

const user = "keelson:supervisor"

// Client holds connections to one server's etcd and API server.
type Client struct {
	Etcd  *etcd.Member
	Store *store.Store
	API   kubernetes.Interface
	// Config is the configuration of the client API.
	Config *rest.Config

	secrets *pki.Secrets
	http    *http.Transport
}

// Open prepares connections to this host's etcd, and to its API server at an address, and sends nothing yet.
func Open(secrets *pki.Secrets, server netip.Addr) (*Client, error) {
	member, err := etcd.Connect(layout.Local(layout.EtcdClientPort), secrets.ClientTLS(pki.EtcdCA, user))
	if err != nil {
		return nil, err
	}
	return open(secrets, server, member)
}

// through opens connections to another server's etcd and API server.
func (r *Client) through(server netip.Addr) (*Client, error) {
	member, err := r.Etcd.At(server)
	if err != nil {
		return nil, err
	}
	return open(r.secrets, server, member)
}

func open(secrets *pki.Secrets, server netip.Addr, member *etcd.Member) (*Client, error) {
	r := &Client{Etcd: member, Store: store.New(member), secrets: secrets, http: &http.Transport{
		TLSClientConfig: secrets.ClientTLS(pki.ClusterCA, user, "system:masters"), ForceAttemptHTTP2: true, IdleConnTimeout: time.Minute,
	}}
	r.Config = &rest.Config{Host: layout.URL(server, layout.APIPort), Transport: r.http, QPS: -1}
	var err error
	if r.API, err = kubernetes.NewForConfig(r.Config); err != nil {
		return nil, errors.Join(err, member.Close())
	}
	return r, nil
}

// Close ends the connections.
func (r *Client) Close() {
	r.Etcd.Close()
	r.http.CloseIdleConnections()
}

// Read returns the store's contents. Without a quorum it fails after requestTimeout, with advice.
func (r *Client) Read(ctx context.Context) (*store.Contents, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	contents, err := r.Store.Read(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; this needs a running server and a quorum, see `keelson status`", err)
	}
	return contents, nil
}

// Entry is one node. Its JSON is part of `keelson node list`.
type Entry struct {
	Name      string           `json:"name"`
	Role      clusterinfo.Role `json:"role"`
	Addresses []netip.Addr     `json:"addresses"`
	Joined    time.Time        `json:"joined"`
	// Status is "Ready", "NotReady", "Joining" before its kubelet has registered, or "Unknown" without the API.
	Status   string `json:"status"`
	Cordoned bool   `json:"cordoned"`
	Kubelet  string `json:"kubelet,omitempty"`
	// Version is the version of Keelson that the node last reported.
	Version string `json:"version,omitempty"`
	// Etcd is the server's etcd member, or nil if it has none yet.
	Etcd *health.Member `json:"etcd,omitempty"`
}

// List returns every node, in name order.
func (r *Client) List(ctx context.Context) ([]Entry, error) {
	contents, err := r.Read(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	quorum := r.Etcd.Survey(ctx, contents.View().Servers)
	objects, apiErr := r.API.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	entries := []Entry{}
	for _, name := range slices.Sorted(maps.Keys(contents.Nodes)) {
		node := contents.Nodes[name]
		entry := Entry{Name: name, Role: node.Role, Addresses: node.Addresses, Joined: node.Joined, Status: "Joining", Version: node.Runs.Version, Etcd: MemberOf(quorum, node)}
		if apiErr != nil {
			entry.Status = "Unknown"
		} else if i := slices.IndexFunc(objects.Items, func(n corev1.Node) bool { return n.Name == name }); i >= 0 {
			object := &objects.Items[i]
			entry.Status, entry.Cordoned, entry.Kubelet = "NotReady", object.Spec.Unschedulable, object.Status.NodeInfo.KubeletVersion
			if Ready(object) == nil {
				entry.Status = "Ready"
			}
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// MemberOf finds a server's member, or returns nil.
func MemberOf(quorum health.Quorum, node store.Node) *health.Member {
	for _, member := range quorum.Members {
		if node.Role == clusterinfo.Server && (member.Name == node.Name || member.Address == node.Addresses[0].String()) {
			return &member
		}
	}
	return nil
}

// Ready returns nil for a Node that is Ready, and otherwise why it is not.
func Ready(node *corev1.Node) error {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		} else if condition.Type == corev1.NodeReady {
			return fmt.Errorf("the Node is not Ready: %s", condition.Message)
		}
	}
	return errors.New("the Node has not reported yet")
}
