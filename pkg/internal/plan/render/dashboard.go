package render

import (
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ViewerGroup may look at the cluster, but not at its Secrets.
const ViewerGroup = "keelson:viewers"

// ViewerKindsRole lets that group read every kind. A server keeps its rules, from the API's discovery.
const ViewerKindsRole = ViewerGroup + ":kinds"

// These RBAC names control what the dashboard shows or does beyond the API's objects. The API server does not serve them.
const (
	RightsGroup  = "keelson.dev"
	StatusRight  = "status"
	AuditRight   = "audits"
	OperateRight = "operations"
)

// NodeShell reports whether the dashboard offers a shell on nodes.
func (in Input) NodeShell() bool {
	if given := in.Config.Dashboard.NodeShell; given != nil {
		return *given
	}
	return !in.Profile().DisableNodeShell
}

// viewerRole holds the rights that a viewer has in addition to upstream's role view.
func viewerRole() rbacv1.ClusterRole {
	read := []string{"get", "list", "watch"}
	return rbacv1.ClusterRole{
		TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole"},
		ObjectMeta: metav1.ObjectMeta{Name: ViewerGroup},
		Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"", "metrics.k8s.io"}, Resources: []string{"nodes"}, Verbs: read},
			{APIGroups: []string{RightsGroup}, Resources: []string{StatusRight, AuditRight}, Verbs: []string{"get"}},
			{APIGroups: []string{RightsGroup}, Resources: []string{OperateRight}, Verbs: []string{"read"}},
		},
	}
}
