package nodeapi

import (
	"context"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// This file has the authorization webhooks that a server's own API server calls for the certificates of nodes.

func review(status authorizationv1.SubjectAccessReviewStatus) authorizationv1.SubjectAccessReview {
	return authorizationv1.SubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SubjectAccessReview"}, Status: status,
	}
}

// deny denies every request. The API server calls it only for removed nodes.
func deny(w http.ResponseWriter, _ *http.Request) {
	jsonroute.Reply(w, http.StatusOK, review(authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: "this node was removed from the cluster"}))
}

// vouch denies a node that the store does not know. In a restored cluster, the API server calls it for nodes that its
// config does not list yet. A node that has just joined gets no opinion, so the other authorizers decide.
func (c *Cluster) vouch(ctx context.Context, _ caller, in authorizationv1.SubjectAccessReview) (authorizationv1.SubjectAccessReview, error) {
	contents, err := c.Store.Read(ctx)
	if err != nil {
		return in, err
	}
	for _, group := range in.Spec.Groups {
		if keyID, names := strings.CutPrefix(group, clusterinfo.IdentityPrefix); names {
			if _, err := contents.Identify(keyID); err != nil {
				return review(authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: "the restored cluster does not know this node"}), nil //nolint:nilerr // a denial is an answer
			}
		}
	}
	return review(authorizationv1.SubjectAccessReviewStatus{}), nil
}
