package members

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/drain"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// This file has the requests that a removal sends to API servers.

// ask runs one request against the API server of another server.
func (r *Client) ask(ctx context.Context, server netip.Addr, request func(context.Context, kubernetes.Interface) error) error {
	api, err := kubernetes.NewForConfig(&rest.Config{Host: layout.URL(server, layout.APIPort), Transport: r.http})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	return request(ctx, api)
}

// Serves reports whether a server's API server is ready.
func (r *Client) Serves(ctx context.Context, server netip.Addr) bool {
	return r.ask(ctx, server, func(ctx context.Context, api kubernetes.Interface) error {
		return api.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	}) == nil
}

// accepts reports whether a server's API server would let a node's kubelet register.
func (r *Client) accepts(ctx context.Context, server netip.Addr, node store.Node) (allowed bool, err error) {
	kubelet := render.IdentitiesOf(node.Name, node.KeyID, node.Addresses).Kubelet
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: kubelet.CommonName, Groups: kubelet.Groups,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "create", Resource: "nodes"},
	}}
	err = r.ask(ctx, server, func(ctx context.Context, api kubernetes.Interface) error {
		answer, err := api.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		allowed = err == nil && answer.Status.Allowed
		return err
	})
	return allowed, err
}

// deleteNode deletes a Node object, if it exists.
func (r *Client) deleteNode(ctx context.Context, name string) error {
	if err := r.API.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// drain cordons a node that is being removed, and evicts all its pods.
func (r *Client) drain(ctx context.Context, removal Removal) error {
	ctx, cancel := context.WithTimeout(ctx, removal.DrainTimeout+requestTimeout)
	defer cancel()
	object, err := r.API.CoreV1().Nodes().Get(ctx, removal.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	} else if err != nil {
		return err
	}
	removal.Log.Info(fmt.Sprintf("draining %s", removal.Name))
	if err := drain.Cordon(ctx, r.API, object, true); err != nil {
		return err
	}
	return drain.Drain{
		API: r.API, Node: removal.Name, Timeout: removal.DrainTimeout, Unmanaged: drain.Evict, Out: lines{removal.Log},
		// The Node stays Ready for a while after its kubelet has stopped.
		KubeletDown: Ready(object) != nil || !r.kubeletAnswers(ctx, removal.Name),
	}.Run(ctx)
}

func (r *Client) kubeletAnswers(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return r.API.CoreV1().RESTClient().Get().Resource("nodes").Name(name).SubResource("proxy").Suffix("healthz").Do(ctx).Error() == nil
}

// lines is a writer that logs each write as a line.
type lines struct{ log *slog.Logger }

func (l lines) Write(text []byte) (int, error) {
	l.log.Info(fmt.Sprintf("  %s", bytes.TrimSpace(text)))
	return len(text), nil
}
