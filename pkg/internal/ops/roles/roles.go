// Package roles keeps the two ClusterRoles whose rules follow the cluster: the one that lets viewers read every kind, and the one that
// lets a user reach the servers' supervisors through the API.
package roles

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/ops/remote"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// discoveryLag is how long discovery may take to show a new kind.
const discoveryLag = 3 * time.Second

// Keeper runs on one server at a time.
type Keeper struct {
	API    kubernetes.Interface
	Config *rest.Config
	// Servers lists the cluster's servers, and Changed tells when they may have changed.
	Servers func() []clusterinfo.Peer
	Changed *controller.Signal
}

// Run keeps the roles until ctx ends.
func (k Keeper) Run(ctx context.Context, report func(name string, err error)) {
	const viewing = "role for viewers"
	client, err := metadata.NewForConfig(k.Config)
	if err != nil {
		report(viewing, err)
		return
	}
	all := func(group, resource string) controller.Source {
		return controller.Metadata(client.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}))
	}
	role := func(name string) controller.Source {
		return controller.Source{Client: k.API.RbacV1().RESTClient(), Resource: "clusterroles", Example: new(rbacv1.ClusterRole), Fields: "metadata.name=" + name}
	}
	var due time.Time
	controller.Run(ctx, report, controller.Loop{
		Name: viewing, Due: func() time.Time { return due },
		Sources: []controller.Source{all("apiextensions.k8s.io", "customresourcedefinitions"), all("apiregistration.k8s.io", "apiservices"), role(render.ViewerKindsRole)},
		Sync: func(ctx context.Context) error {
			// After each change there is one more look.
			if now := time.Now(); due.IsZero() || now.Before(due) {
				due = now.Add(discoveryLag)
			} else {
				due = time.Time{}
			}
			// The kinds of an add-on's API that is down cannot be read anyway.
			_, lists, err := k.API.Discovery().ServerGroupsAndResources()
			if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
				return err
			}
			return k.keep(ctx, render.ViewerKindsRole, viewerRules(lists))
		},
	}, controller.Loop{
		Name: "role for remote commands", Sources: []controller.Source{role(remote.Role)}, Signals: []*controller.Signal{k.Changed},
		Sync: func(ctx context.Context) error { return k.keep(ctx, remote.Role, remoteRules(k.Servers())) },
	})
}

// viewerRules names each kind that can be listed. It has no wildcard and no subresource, and so no proxy, exec or attach. It leaves
// out Secrets, and the kinds of Helm's controllers, whose values often hold passwords.
func viewerRules(lists []*metav1.APIResourceList) (rules []rbacv1.PolicyRule) {
	byGroup := map[string][]string{}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil || strings.HasPrefix(version.Group, "helm.") {
			continue
		}
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "list") && r.Name != "secrets" && !strings.ContainsAny(r.Name, "/*") {
				byGroup[version.Group] = append(byGroup[version.Group], r.Name)
			}
		}
	}
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		resources := slices.Compact(slices.Sorted(slices.Values(byGroup[group])))
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: []string{"get", "list", "watch"}})
	}
	return rules
}

// remoteRules allows the proxy only to the port of the servers' node API, and never to a kubelet.
func remoteRules(servers []clusterinfo.Peer) []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"list"}}}
	var names []string
	for _, server := range servers {
		names = append(names, remote.ProxyName(server.Name))
	}
	if len(names) == 0 { // a rule without names would be for all
		return rules
	}
	return append(rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"nodes/proxy"}, ResourceNames: names, Verbs: []string{"create"}})
}

func (k Keeper) keep(ctx context.Context, name string, rules []rbacv1.PolicyRule) error {
	roles := k.API.RbacV1().ClusterRoles()
	role, err := roles.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = roles.Create(ctx, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}, metav1.CreateOptions{})
	} else if err == nil && !equality.Semantic.DeepEqual(role.Rules, rules) {
		role.Rules, role.AggregationRule = rules, nil
		_, err = roles.Update(ctx, role, metav1.UpdateOptions{})
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return errors.Join(controller.ErrPending, err)
	}
	return err
}
