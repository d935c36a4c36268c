package cilium

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const group = "cilium.io"

// Both read all of Cilium's kinds, since a setting may turn any of them on.
func commonRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		addon.Rule("", "namespaces nodes pods services", addon.Read), addon.Rule("discovery.k8s.io", "endpointslices", addon.Read),
		addon.Rule("apiextensions.k8s.io", "customresourcedefinitions", addon.Read), addon.Rule(group, "*", addon.Read),
	}
}

func agentRules() []rbacv1.PolicyRule {
	return append(commonRules(),
		addon.Rule("networking.k8s.io", "networkpolicies", addon.Read),
		addon.Rule(group, "ciliumidentities ciliumnodes ciliumnodes/status", "create update"),
		addon.Rule(group, "ciliumendpoints", "create patch delete"),
		addon.Rule(group, "ciliumendpoints/status ciliuml2announcementpolicies/status ciliumbgpnodeconfigs/status", "patch"))
}

func operatorRules() []rbacv1.PolicyRule {
	return append(commonRules(),
		addon.Rule("", "pods", "delete"), addon.Rule("", "nodes nodes/status", "patch"), addon.Rule("", "services/status", "update patch"),
		addon.Rule("", "serviceaccounts", addon.Read),
		addon.Rule("apiextensions.k8s.io", "customresourcedefinitions customresourcedefinitions/status", "create update"),
		addon.Rule(group, "*", "create update patch delete deletecollection"))
}

func operatorRulesAtHome() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		addon.Rule("coordination.k8s.io", "leases", "create"), addon.Rule("coordination.k8s.io", "leases", "get update", "cilium-operator-resource-lock"),
		addon.Rule("", "configmaps", "patch", configName),
	}
}
