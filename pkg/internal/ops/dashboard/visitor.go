package dashboard

import (
	"context"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/ops/trail"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
)

const (
	idleAfter = 5 * time.Minute
	// remembered is how many long lists are kept for one sign-in.
	remembered = 8
)

// visitor holds one sign-in's API client and cache. Nothing in it is shared with another sign-in.
type visitor struct {
	store.SignIn
	config *rest.Config
	client *http.Client
	api    kubernetes.Interface
	recent *cache.LRUExpireCache
	// sawStatus is the API's last answer on whether the user may see the status.
	sawStatus atomic.Bool
	lastSeen  time.Time
}

type visitors struct {
	mu   sync.Mutex
	byID map[string]*visitor
}

func (all *visitors) get(signIn store.SignIn, credentials func(store.SignIn) (*rest.Config, error)) (v *visitor, err error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if v = all.byID[signIn.ID]; v == nil {
		v = &visitor{SignIn: signIn, recent: cache.NewLRUExpireCache(remembered)}
		if v.config, err = credentials(signIn); err != nil {
			return nil, err
		}
		v.config.QPS, v.config.WarningHandler, v.config.UserAgent = -1, rest.NoWarnings{}, "keelson-dashboard/"+signIn.ID
		if v.client, err = rest.HTTPClientFor(v.config); err != nil {
			return nil, err
		}
		if v.api, err = kubernetes.NewForConfigAndClient(v.config, v.client); err != nil {
			return nil, err
		}
		if all.byID == nil {
			all.byID = map[string]*visitor{}
		}
		all.byID[signIn.ID] = v
	}
	v.lastSeen = time.Now()
	return v, nil
}

func (all *visitors) dropIdle(after time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.byID, func(_ string, v *visitor) bool {
		idle := time.Since(v.lastSeen) >= after
		if idle {
			utilnet.CloseIdleConnectionsFor(v.client.Transport)
		}
		return idle
	})
}

// right is something that RBAC may allow.
type right = authorizationv1.ResourceAttributes

func (v *visitor) may(ctx context.Context, r right) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*quickTimeout)
	defer cancel()
	review, err := v.api.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &r}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}

// offers reports whether a page should show a control that needs a right. An error counts as no.
func (v *visit) offers(r right) bool {
	allowed, _ := v.may(v.ctx, r)
	return allowed
}

// need fails unless the user has a right. what completes the message "USER may not ...".
func (v *visit) need(r right, what string) error {
	allowed, err := v.may(v.ctx, r)
	if err == nil && !allowed {
		return refusal{http.StatusForbidden, v.User + " may not " + what + ".", askForRights}
	}
	return err
}

// record writes a line to the audit log.
func (v *visit) record(action, target string) error {
	return trail.Record(v.Trail, trail.Entry{User: v.User, SignIn: v.ID, From: ratelimit.Source(v.r).String(), Action: action, Target: target})
}
