package cis

import (
	"context"
	"fmt"
	"slices"
	"strings"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"keelson.dev/keelson/pkg/internal/security/audit"
)

// The controls on how people sign in, and on what is recorded of them.

func users() []audit.Check {
	const oidc = "give people identities that can be revoked, such as those of an OpenID Connect provider"
	return []audit.Check{
		judgement("3.1.1", "People do not sign in with client certificates", oidc, flagIs(api, "client-ca-file", "", anything)),
		judgement("3.1.2", "People do not sign in as service accounts", oidc, flagIs(api, "service-account-issuer", "", anything)),
		judgement("3.1.3", "People do not sign in with bootstrap tokens", oidc, flagIs(api, "enable-bootstrap-token-auth", "false", anything)),
		withProfile(argument("3.2.1", "There is an audit policy", api, "audit-policy-file", of(api, logs(func(*auditinternal.Policy) []string { return nil })))),
		withProfile(argument("3.2.2", "It covers Secrets, workloads, exec and proxies, and records no secret's content", api, "audit-policy-file", of(api, logs(gapsIn)))),
	}
}

func logs(gaps func(*auditinternal.Policy) []string) func(context.Context, running) audit.Verdict {
	return func(_ context.Context, r running) audit.Verdict {
		path, evidence := r.flag("audit-policy-file", "")
		if path == "" {
			return verdict(audit.Fail, "%s", evidence)
		}
		content, err := r.read(path)
		if err != nil {
			return unseen(err)
		}
		rules, err := policy.LoadPolicyFromBytes(content)
		if err != nil {
			return verdict(audit.Fail, "%s: %v", evidence, err)
		} else if wrong := gaps(rules); len(wrong) > 0 {
			return verdict(audit.Fail, "%s, which has %s", evidence, few(wrong))
		}
		return verdict(audit.Pass, "%s, which has %d rules", evidence, len(rules.Rules))
	}
}

// gapsIn asks a policy, as the API server would, what it records of each sensitive request. It tries every user, group, namespace and
// object that a rule names. Kubernetes' own components need not be recorded.
func gapsIn(rules *auditinternal.Policy) (gaps []string) {
	callers := []*user.DefaultInfo{{Name: "someone", Groups: []string{user.AllAuthenticated}}}
	namespaces, names := []string{"default"}, []string{""}
	for _, rule := range rules.Rules {
		for _, name := range rule.Users {
			callers = append(callers, &user.DefaultInfo{Name: name, Groups: []string{user.AllAuthenticated}})
		}
		for _, group := range rule.UserGroups {
			callers = append(callers, &user.DefaultInfo{Name: "someone in " + group, Groups: []string{group, user.AllAuthenticated}})
		}
		for _, resources := range rule.Resources {
			names = append(names, resources.ResourceNames...)
		}
		namespaces = append(namespaces, rule.Namespaces...)
	}
	namespaces = slices.Compact(slices.Sorted(slices.Values(namespaces)))
	evaluator := policy.NewPolicyRuleEvaluator(rules)
	for _, request := range sensitiveRequests() {
		hasSecrets := slices.Contains([]string{"secrets", "configmaps", "tokenreviews"}, request.Resource)
		for _, caller := range callers {
			for _, request.Namespace = range namespaces {
				for _, request.Name = range names {
					request.User = caller
					found := evaluator.EvaluatePolicyRule(request)
					unrecorded := found.Level == auditinternal.LevelNone ||
						slices.Contains(found.OmitStages, auditinternal.StageRequestReceived) && slices.Contains(found.OmitStages, auditinternal.StageResponseComplete)
					if what := strings.TrimSuffix(request.Resource+"/"+request.Subresource, "/"); unrecorded && !isComponent(caller) {
						gaps = append(gaps, fmt.Sprintf("no record of %s in %s by %s", what, request.Namespace, caller.Name))
					} else if hasSecrets && auditinternal.LevelMetadata.Less(found.Level) {
						gaps = append(gaps, fmt.Sprintf("%s at the level %s", what, found.Level))
					}
				}
			}
		}
	}
	return gaps
}

func isComponent(caller *user.DefaultInfo) bool {
	return caller.Groups[0] == user.NodesGroup || slices.Contains([]string{user.APIServerUser, user.KubeControllerManager, user.KubeScheduler, user.KubeProxy}, caller.Name)
}

func sensitiveRequests() (requests []authorizer.AttributesRecord) {
	const writes = "create update patch delete deletecollection"
	for _, kind := range [][3]string{
		{"", "secrets", "get list watch " + writes}, {"", "configmaps", "get list watch " + writes}, {"authentication.k8s.io", "tokenreviews", "create"},
		{"", "pods", writes}, {"apps", "deployments", writes},
		{"", "pods/exec", "get create"}, {"", "pods/portforward", "get create"}, {"", "pods/proxy", "get create"}, {"", "services/proxy", "get create"},
	} {
		resource, subresource, _ := strings.Cut(kind[1], "/")
		for verb := range strings.FieldsSeq(kind[2]) {
			requests = append(requests, authorizer.AttributesRecord{ResourceRequest: true, APIGroup: kind[0], Resource: resource, Subresource: subresource, Verb: verb})
		}
	}
	return requests
}
