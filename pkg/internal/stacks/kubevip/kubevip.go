// Package kubevip is the stack of kube-vip: the rights of its credential, and the objects in which it and
// the pool keep their state. The pod is static, so that it needs no scheduler, and is part of a server's plan.
package kubevip

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/network/lbpool"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Name is the stack's name.
const Name = component.KubeVIP

// Render returns its objects.
func Render(c render.StackContext) (map[string][]byte, error) {
	const user = render.KubeVIPUser
	rule := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	ownLeases := rule(coordinationv1.GroupName, "leases", "get", "update")
	ownLeases.ResourceNames = []string{render.VIPAPILease, render.VIPServicesLease}
	forServices := []rbacv1.PolicyRule{}
	if len(c.VIPPool) > 0 {
		forServices = append(forServices,
			// It reports an address in a Service's status only after it has annotated the Service with the holder.
			rule(corev1.GroupName, "services", "get", "watch", "update"),
			rule(corev1.GroupName, "services/status", "update"),
			rule(discoveryv1.GroupName, "endpointslices", "watch"))
	}

	rbac := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
	}
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem}
	}
	lease := metav1.TypeMeta{APIVersion: coordinationv1.SchemeGroupVersion.String(), Kind: "Lease"}
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, Name: user}
	// The rights are removed first, so that a kube-vip that still runs cannot make its Leases again.
	objects := map[string]any{
		"1-cluster-role.yaml":         rbacv1.ClusterRole{TypeMeta: rbac("ClusterRole"), ObjectMeta: metav1.ObjectMeta{Name: user}, Rules: forServices},
		"1-cluster-role-binding.yaml": render.ClusterRoleBinding(user, user, subject),
		"1-role.yaml": rbacv1.Role{
			TypeMeta: rbac("Role"), ObjectMeta: named(user),
			// People delete a Lease to force an election, and RBAC cannot limit create to a name.
			Rules: []rbacv1.PolicyRule{ownLeases, rule(coordinationv1.GroupName, "leases", "create")},
		},
		"1-role-binding.yaml": rbacv1.RoleBinding{
			TypeMeta: rbac("RoleBinding"), ObjectMeta: named(user),
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: user}, Subjects: []rbacv1.Subject{subject},
		},
		"2-api-lease.yaml":      coordinationv1.Lease{TypeMeta: lease, ObjectMeta: named(render.VIPAPILease)},
		"2-services-lease.yaml": coordinationv1.Lease{TypeMeta: lease, ObjectMeta: named(render.VIPServicesLease)},
		"2-pool-ledger.yaml":    corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: named(lbpool.Ledger)},
	}
	if len(c.VIPPool) > 0 {
		objects["2-pool-policy.yaml"], objects["2-pool-policy-binding.yaml"] = lbpool.Admission(c.VIPPool)
	}
	return render.MarshalAll(objects)
}
