package cis

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// The controls on the pods that there are, and on their network.

func podsThat(what string, match func(corev1.Pod) bool) look {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		list, err := env.Clientset.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return unseen(err)
		}
		var names []string
		for _, pod := range list.Items {
			if match(pod) {
				names = append(names, pod.Namespace+"/"+pod.Name)
			}
		}
		return verdict(audit.Manual, "pods that %s: %s", what, few(names))
	}
}

func mountsToken(pod corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
	})
}

func anyContainer(match func(corev1.Pod, corev1.Container) bool) func(corev1.Pod) bool {
	return func(pod corev1.Pod) bool {
		return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return match(pod, c) })
	}
}

func workloads() []audit.Check {
	secretInEnvironment := anyContainer(func(_ corev1.Pod, c corev1.Container) bool {
		return slices.ContainsFunc(c.EnvFrom, func(e corev1.EnvFromSource) bool { return e.SecretRef != nil }) ||
			slices.ContainsFunc(c.Env, func(e corev1.EnvVar) bool { return e.ValueFrom != nil && e.ValueFrom.SecretKeyRef != nil })
	})
	noSeccomp := anyContainer(func(p corev1.Pod, c corev1.Container) bool {
		return (p.Spec.SecurityContext == nil || p.Spec.SecurityContext.SeccompProfile == nil) && (c.SecurityContext == nil || c.SecurityContext.SeccompProfile == nil)
	})
	inDefault := podsThat("are in the namespace default", func(p corev1.Pod) bool { return p.Namespace == metav1.NamespaceDefault })
	return []audit.Check{
		control("5.3.1", "Network policies are enforced", "take network-policy out of disable", enforcesPolicies),
		control("5.3.2", "Every namespace has a network policy", "give yours one; for the system's, "+useProfile+", and see `keelson stack list`", havePolicies),
		judgement("5.4.1", "Secrets reach pods as files", "mount them as volumes", podsThat("have a Secret in their environment", secretInEnvironment)),
		judgement("5.4.2", "Secrets are kept where they should be", "use an outside store if the cluster's own does not do", of(api, encrypts(anything))),
		judgement("5.5.1", "Images come from known sources", "admit images by a policy or a webhook", of(api, hasPlugin("ImagePolicyWebhook", false, true))),
		judgement("5.6.1", "Namespaces keep workloads apart", "give each team or application its own", inDefault),
		judgement("5.6.2", "Pods name a seccomp profile", "set seccompProfile to RuntimeDefault", podsThat("name none", noSeccomp)),
		judgement("5.6.3", "Containers have a security context", "give each one", podsThat("have a container without",
			anyContainer(func(_ corev1.Pod, c corev1.Container) bool { return c.SecurityContext == nil }))),
		judgement("5.6.4", "The namespace default is not used", "move its workloads to namespaces of their own", inDefault),
	}
}

func enforcesPolicies(ctx context.Context, env audit.Env) audit.Verdict {
	switch nodestate.Installed(layout.New(env.Layout.DataDir)).OtherCNI {
	case "":
		return flagIs(component.PodNetwork, "network-policy", "false", is(true))(ctx, env)
	case clusterinfo.Cilium:
		config, err := env.Clientset.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "cilium-config", metav1.GetOptions{})
		if err != nil {
			return unseen(err)
		}
		mode, ofKubernetes := cmp.Or(config.Data["enable-policy"], "default"), cmp.Or(config.Data["enable-k8s-networkpolicy"], "true")
		return holds(mode != "never" && ofKubernetes == "true" && config.Data["policy-audit-mode"] != "true",
			"Cilium has enable-policy %s, enable-k8s-networkpolicy %s and policy-audit-mode %s", mode, ofKubernetes, cmp.Or(config.Data["policy-audit-mode"], "false"))
	}
	return verdict(audit.Manual, "the pod network is one that you have installed")
}

// havePolicies leaves the users' namespaces for the users to judge, since no profile can know their traffic.
func havePolicies(ctx context.Context, env audit.Env) audit.Verdict {
	namespaces, err := env.Clientset.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
	if err != nil {
		return unseen(err)
	}
	policies, err := env.Clientset.NetworkingV1().NetworkPolicies("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return unseen(err)
	}
	covered := map[string]bool{}
	for _, policy := range policies.Items {
		covered[policy.Namespace] = true
	}
	var open []string
	for _, namespace := range namespaces.Items {
		if !covered[namespace.Name] {
			open = append(open, namespace.Name)
		}
	}
	result := audit.Pass
	if slices.ContainsFunc(systemNamespaces(), func(name string) bool { return !covered[name] }) {
		result = audit.Fail
	} else if len(open) > 0 {
		result = audit.Manual
	}
	return verdict(result, "namespaces without a policy: %s", few(open))
}
