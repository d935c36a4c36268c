package cis

import (
	"cmp"
	"context"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/security/audit"
)

// The controls on who may do what.

func access() []audit.Check {
	const review = "take the right from whoever does not need it"
	may := func(resource string, verbs ...string) look {
		return holders(false, func(_ rbacv1.RoleRef, rule rbacv1.PolicyRule) bool {
			covers := func(have []string, wanted ...string) bool {
				return slices.ContainsFunc(have, func(name string) bool { return name == "*" || slices.Contains(wanted, name) })
			}
			return covers(rule.Verbs, verbs...) && (resource == "" || covers(rule.Resources, strings.Fields(resource)...))
		})
	}
	return []audit.Check{
		judgement("5.1.1", "Few are cluster-admin", review, holders(true, func(role rbacv1.RoleRef, _ rbacv1.PolicyRule) bool { return role.Name == "cluster-admin" })),
		judgement("5.1.2", "Few can read Secrets", review, may("secrets", "get", "list", "watch")),
		judgement("5.1.3", "Few roles have wildcards", review, holders(false, func(_ rbacv1.RoleRef, rule rbacv1.PolicyRule) bool {
			return slices.Contains(slices.Concat(rule.Verbs, rule.Resources, rule.APIGroups), "*")
		})),
		judgement("5.1.4", "Few can make pods", review, may("pods", "create")),
		control("5.1.5", "Default service accounts mount no token, and have no role", useProfile+", leave the operator on, and bind roles to other accounts", all(defaultAccounts, unboundAccounts)),
		judgement("5.1.6", "Pods mount a token only if they need one", "set automountServiceAccountToken: false on pods that do not use the API", podsThat("mount a token", mountsToken)),
		judgement("5.1.7", "Nobody works as system:masters", "use admin.conf, which RBAC governs, and keep super-admin.conf for emergencies",
			func(_ context.Context, env audit.Env) audit.Verdict {
				return verdict(audit.Manual, "the engine gives that group to the supervisor, and as many rights to %s; other certificates cannot be listed", env.Layout.SuperAdminConf)
			}),
		judgement("5.1.8", "Few can bind, impersonate or escalate", review, may("", "bind", "impersonate", "escalate")),
		judgement("5.1.9", "Few can make PersistentVolumes", review, may("persistentvolumes", "create")),
		judgement("5.1.10", "Few can reach kubelets through the API", review, may("nodes/proxy", "get", "create")),
		judgement("5.1.11", "Few can approve certificates", review, may("certificatesigningrequests/approval", "update", "patch")),
		judgement("5.1.12", "Few can change webhooks", review, may("validatingwebhookconfigurations mutatingwebhookconfigurations", "create", "update", "patch", "delete")),
		judgement("5.1.13", "Few can make service account tokens", review, may("serviceaccounts/token", "create")),
	}
}

// allBindings lists all role bindings. It returns ClusterRoleBindings as RoleBindings without a namespace.
func allBindings(ctx context.Context, env audit.Env) ([]rbacv1.RoleBinding, error) {
	bindings, err := env.Clientset.RbacV1().RoleBindings("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	clusterBindings, err := env.Clientset.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, binding := range clusterBindings.Items {
		bindings.Items = append(bindings.Items, rbacv1.RoleBinding{ObjectMeta: binding.ObjectMeta, RoleRef: binding.RoleRef, Subjects: binding.Subjects})
	}
	return bindings.Items, nil
}

// isKubernetesOwn reports whether a subject is a Kubernetes component in a binding that the API server creates. Anybody can add
// other subjects to those bindings.
func isKubernetesOwn(binding rbacv1.RoleBinding, subject rbacv1.Subject) bool {
	isComponent := strings.HasPrefix(subject.Name, "system:kube-") || subject.Name == "system:masters" ||
		subject.Namespace == metav1.NamespaceSystem && strings.HasSuffix(binding.Name, ":"+subject.Name)
	return isComponent && binding.Labels["kubernetes.io/bootstrapping"] == "rbac-defaults"
}

// holders lists all who are bound to a rule that matters, and Kubernetes' own components only if withOwn is set.
func holders(withOwn bool, matters func(rbacv1.RoleRef, rbacv1.PolicyRule) bool) look {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		clusterRoles, err := env.Clientset.RbacV1().ClusterRoles().List(ctx, metav1.ListOptions{})
		if err != nil {
			return unseen(err)
		}
		roles, err := env.Clientset.RbacV1().Roles("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return unseen(err)
		}
		bindings, err := allBindings(ctx, env)
		if err != nil {
			return unseen(err)
		}
		rules := map[string][]rbacv1.PolicyRule{}
		for _, role := range clusterRoles.Items {
			rules["/"+role.Name] = role.Rules
		}
		for _, role := range roles.Items {
			rules[role.Namespace+"/"+role.Name] = role.Rules
		}
		var found []string
		for _, binding := range bindings {
			key := "/" + binding.RoleRef.Name
			if binding.RoleRef.Kind == "Role" {
				key = binding.Namespace + key
			}
			if !slices.ContainsFunc(rules[key], func(rule rbacv1.PolicyRule) bool { return matters(binding.RoleRef, rule) }) {
				continue
			}
			for _, subject := range binding.Subjects {
				if withOwn || !isKubernetesOwn(binding, subject) {
					found = append(found, subject.Kind+" "+strings.TrimPrefix(subject.Namespace+"/"+subject.Name, "/"))
				}
			}
		}
		list := cmp.Or(strings.Join(slices.Compact(slices.Sorted(slices.Values(found))), ", "), "none")
		if withOwn {
			return verdict(audit.Manual, "%s", list)
		}
		return verdict(audit.Manual, "beyond Kubernetes' own components: %s", list)
	}
}

func unboundAccounts(ctx context.Context, env audit.Env) audit.Verdict {
	bindings, err := allBindings(ctx, env)
	if err != nil {
		return unseen(err)
	}
	var names []string
	for _, binding := range bindings {
		if slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Kind == rbacv1.ServiceAccountKind && s.Name == "default" }) {
			names = append(names, strings.TrimPrefix(binding.Namespace+"/"+binding.Name, "/"))
		}
	}
	return holds(len(names) == 0, "the bindings that name one: %s", few(names))
}

func defaultAccounts(ctx context.Context, env audit.Env) audit.Verdict {
	list, err := env.Clientset.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=default"})
	if err != nil {
		return unseen(err)
	}
	var mounting []string
	for _, account := range list.Items {
		if account.AutomountServiceAccountToken == nil || *account.AutomountServiceAccountToken {
			mounting = append(mounting, account.Namespace)
		}
	}
	return holds(len(mounting) == 0, "of %d namespaces, those in which it does: %s", len(list.Items), few(mounting))
}
