package gateway

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// authenticate finds a request's user as the API server would: by a certificate of the cluster's CA, or by a token that it accepts.
func (c *Cluster) authenticate(ctx context.Context, r *http.Request) (who authenticationv1.UserInfo, err error) {
	if r.Header.Get(authenticationv1.ImpersonateUserHeader) != "" {
		return who, refuse(http.StatusUnauthorized, health.CodeForbidden, "take the key `as` out of the kubeconfig", "commands on nodes do not take impersonation")
	}
	options := x509request.DefaultVerifyOptions()
	options.Roots = x509.NewCertPool()
	options.Roots.AddCert(c.CA)
	if found, is, _ := x509request.New(options, x509request.CommonNameUserConversion).AuthenticateRequest(r); is {
		who = authenticationv1.UserInfo{
			Username: found.User.GetName(), UID: found.User.GetUID(), Groups: append(found.User.GetGroups(), user.AllAuthenticated), Extra: map[string]authenticationv1.ExtraValue{},
		}
		for key, values := range found.User.GetExtra() {
			who.Extra[key] = values
		}
		return who, nil
	}
	if token, has := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); has && token != "" {
		review, err := c.API.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
		if err != nil {
			return who, fmt.Errorf("the API cannot say who you are: %w", err)
		} else if review.Status.Authenticated {
			return review.Status.User, nil
		}
	}
	return who, refuse(http.StatusUnauthorized, health.CodeForbidden, "use a kubeconfig with a token, or with a certificate of the cluster's CA", "the server does not know who you are")
}

// right is something that RBAC may allow.
type right = authorizationv1.ResourceAttributes

func (c *Cluster) allows(ctx context.Context, who authenticationv1.UserInfo, needed right) (bool, error) {
	spec := authorizationv1.SubjectAccessReviewSpec{User: who.Username, UID: who.UID, Groups: who.Groups, ResourceAttributes: &needed, Extra: map[string]authorizationv1.ExtraValue{}}
	for key, values := range who.Extra {
		spec.Extra[key] = authorizationv1.ExtraValue(values)
	}
	review, err := c.API.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
	if err != nil {
		return false, fmt.Errorf("the API cannot say what you may do: %w", err)
	}
	return review.Status.Allowed, nil
}
