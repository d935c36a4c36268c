package lbpool

import (
	"fmt"
	"strings"

	"go4.org/netipx"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Admission returns the policy by which the API server has kube-vip ignore a Service that asks for an address outside the pool. kube-vip
// would otherwise announce that address before the allocator has seen the Service.
func Admission(pool []string) (admissionv1.MutatingAdmissionPolicy, admissionv1.MutatingAdmissionPolicyBinding) {
	var ranges []string
	for _, text := range pool {
		span, _ := clusterinfo.ParseSpan(text) // the config has checked it
		for _, prefix := range netipx.IPRangeFrom(span.First, span.Last).Prefixes() {
			ranges = append(ranges, fmt.Sprintf("cidr(%q)", prefix))
		}
	}
	asked := fmt.Sprintf("object.metadata.?annotations[?%q].orValue(object.spec.?loadBalancerIP.orValue(''))", addressesAnnotation)
	kind := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: kind}
	}
	name := metav1.ObjectMeta{Name: Ledger}
	policy := admissionv1.MutatingAdmissionPolicy{TypeMeta: kind("MutatingAdmissionPolicy"), ObjectMeta: name, Spec: admissionv1.MutatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create, admissionv1.Update},
			Rule:       admissionv1.Rule{APIGroups: []string{corev1.GroupName}, APIVersions: []string{"v1"}, Resources: []string{"services"}},
		}}}},
		MatchConditions: []admissionv1.MatchCondition{
			{Name: "for-kube-vip", Expression: fmt.Sprintf("object.spec.type == 'LoadBalancer' && object.spec.?loadBalancerClass.orValue(%[1]q) == %[1]q", kubeVIPClass)},
			{Name: "not-ignored", Expression: fmt.Sprintf("object.metadata.?annotations[?%q].orValue('') != 'true'", ignoreAnnotation)},
			{Name: "outside-the-pool", Expression: fmt.Sprintf("%[1]s != '' && %[1]s.split(',').exists(a, !isIP(a.trim()) || ![%[2]s].exists(r, r.containsIP(a.trim())))",
				asked, strings.Join(ranges, ", "))},
		},
		Mutations: []admissionv1.Mutation{{PatchType: admissionv1.PatchTypeApplyConfiguration, ApplyConfiguration: &admissionv1.ApplyConfiguration{
			Expression: fmt.Sprintf("Object{metadata: Object.metadata{annotations: {%q: 'true', %q: ''}}}", ignoreAnnotation, givenAnnotation),
		}}},
		FailurePolicy: new(admissionv1.Fail), ReinvocationPolicy: admissionv1.IfNeededReinvocationPolicy,
	}}
	return policy, admissionv1.MutatingAdmissionPolicyBinding{
		TypeMeta: kind("MutatingAdmissionPolicyBinding"), ObjectMeta: name, Spec: admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: name.Name},
	}
}
