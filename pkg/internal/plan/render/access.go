package render

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/stack"
)

// AccessStack is the engine's own stack, which cannot be disabled.
const AccessStack = "access"

// superAdminGroup replaces system:masters, because the API server admits that group before it checks the tombstones of removed nodes.
// The group has its own role, because nothing restores a deleted cluster-admin while the API server runs.
const superAdminGroup = "keelson:super-admins"

// AdminRights returns the objects of AccessStack that give admin.conf and super-admin.conf their rights.
func AdminRights() (role rbacv1.ClusterRole, superAdmins, admins rbacv1.ClusterRoleBinding) {
	all := []string{"*"}
	role = rbacv1.ClusterRole{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: superAdminGroup},
		Rules:      []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}, {NonResourceURLs: all, Verbs: all}},
	}
	return role, ClusterRoleBinding(superAdminGroup, superAdminGroup, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: superAdminGroup}),
		ClusterRoleBinding("keelson:cluster-admins", "cluster-admin", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: AdminGroup})
}

// access renders the RBAC objects for the certificates that upstream's own roles do not cover.
func access(stack.Context) (map[string][]byte, error) {
	watch, viewers := []string{"list", "watch"}, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: ViewerGroup}
	superAdminRole, superAdmins, admins := AdminRights()
	return MarshalAll(map[string]any{
		"pod-network-role.yaml": rbacv1.ClusterRole{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
			ObjectMeta: metav1.ObjectMeta{Name: podNetworkUser},
			Rules: []rbacv1.PolicyRule{
				{APIGroups: []string{""}, Resources: []string{"nodes", "pods", "namespaces"}, Verbs: watch},
				{APIGroups: []string{"networking.k8s.io"}, Resources: []string{"networkpolicies"}, Verbs: watch},
			},
		},
		"super-admins-role.yaml": superAdminRole,
		"super-admins.yaml":      superAdmins,
		"pod-network.yaml":       ClusterRoleBinding(podNetworkUser, podNetworkUser, rbacv1.Subject{Kind: rbacv1.UserKind, Name: podNetworkUser}),
		"admins.yaml":            admins,
		"viewers-role.yaml":      viewerRole(),
		"viewers.yaml":           ClusterRoleBinding(ViewerGroup, ViewerGroup, viewers),
		"viewers-view.yaml":      ClusterRoleBinding(ViewerGroup+":view", "view", viewers),
		"viewers-kinds.yaml":     ClusterRoleBinding(ViewerKindsRole, ViewerKindsRole, viewers),
		"kubelet-client.yaml":    ClusterRoleBinding("keelson:apiserver-kubelet-client", "system:kubelet-api-admin", rbacv1.Subject{Kind: rbacv1.UserKind, Name: kubeletClientUser}),
	})
}

// ClusterRoleBinding gives a cluster role to one subject.
func ClusterRoleBinding(name, role string, subject rbacv1.Subject) rbacv1.ClusterRoleBinding {
	return rbacv1.ClusterRoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{subject},
	}
}
