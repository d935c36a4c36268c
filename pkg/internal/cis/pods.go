package cis

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/audit"
	"keelson.dev/keelson/pkg/internal/render"
)

// The controls on what pods may be and do.

func podSecurity() []audit.Check {
	const fix = useProfile + "; under it, take the label pod-security.kubernetes.io/enforce off that namespace"
	refuses := func(id, what string, change func(*corev1.PodSpec, *corev1.SecurityContext)) audit.Check {
		return control(id, "Pods are refused that "+what, fix, refusesPod(change))
	}
	return []audit.Check{
		refuses("5.2.1", "say nothing of their security", func(_ *corev1.PodSpec, c *corev1.SecurityContext) { *c = corev1.SecurityContext{} }),
		refuses("5.2.2", "are privileged", func(_ *corev1.PodSpec, c *corev1.SecurityContext) {
			c.Privileged, c.AllowPrivilegeEscalation = new(true), nil
		}),
		refuses("5.2.3", "see the host's processes", func(p *corev1.PodSpec, _ *corev1.SecurityContext) { p.HostPID = true }),
		refuses("5.2.4", "share the host's IPC", func(p *corev1.PodSpec, _ *corev1.SecurityContext) { p.HostIPC = true }),
		refuses("5.2.5", "are on the host's network", func(p *corev1.PodSpec, _ *corev1.SecurityContext) { p.HostNetwork = true }),
		refuses("5.2.6", "can gain privileges", func(_ *corev1.PodSpec, c *corev1.SecurityContext) { c.AllowPrivilegeEscalation = new(true) }),
		refuses("5.2.7", "run as root", func(_ *corev1.PodSpec, c *corev1.SecurityContext) { c.RunAsNonRoot, c.RunAsUser = nil, new(int64(0)) }),
		refuses("5.2.8", "have NET_RAW", func(_ *corev1.PodSpec, c *corev1.SecurityContext) {
			c.Capabilities.Add = []corev1.Capability{"NET_RAW"}
		}),
		refuses("5.2.9", "keep the usual capabilities", func(_ *corev1.PodSpec, c *corev1.SecurityContext) { c.Capabilities = nil }),
		control("5.2.10", "Pods are refused that are processes of a Windows host", fix, func(context.Context, audit.Env) audit.Verdict {
			return verdict(audit.NotApplicable, "nodes run only Linux")
		}),
		refuses("5.2.11", "mount the host's files", func(p *corev1.PodSpec, _ *corev1.SecurityContext) {
			p.Volumes = []corev1.Volume{{Name: "host", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}}}
		}),
		refuses("5.2.12", "take a port of the host", func(p *corev1.PodSpec, _ *corev1.SecurityContext) {
			p.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
		}),
	}
}

// refusesPod submits, as a dry run, a pod that is restricted but for one change. Namespaces that have been opened
// on purpose are named, and are for their owner to judge.
func refusesPod(change func(*corev1.PodSpec, *corev1.SecurityContext)) look {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		security := &corev1.SecurityContext{
			RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "keelson-audit-"},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "localhost/none", SecurityContext: security}}},
		}
		change(&pod.Spec, security)
		_, refusal := env.Clientset.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if refusal == nil {
			return verdict(audit.Fail, "in a dry run, the namespace default admits such a pod")
		}
		// A quota or a missing account refuses any pod, and shows nothing.
		reason := refusal.Error()
		if byPolicy := strings.Contains(reason, "PodSecurity") || strings.Contains(reason, "denied"); !byPolicy || !apierrors.IsForbidden(refusal) && !apierrors.IsInvalid(refusal) && !apierrors.IsBadRequest(refusal) {
			return unseen(refusal)
		}
		opened, err := env.Clientset.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: "pod-security.kubernetes.io/enforce in (baseline, privileged)"})
		if err != nil {
			return unseen(err)
		}
		var names []string
		for _, namespace := range opened.Items {
			names = append(names, namespace.Name)
		}
		if len(names) > 0 {
			return verdict(audit.Warn, "the namespace default refuses such a pod, but these have a lower level: %s", few(names))
		}
		return verdict(audit.Pass, "in a dry run, the namespace default refuses such a pod")
	}
}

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
		control("5.3.1", "Network policies are enforced", "take network-policy out of disable", flagIs(render.PodNetwork, "network-policy", "false", is(true))),
		control("5.3.2", "The system's namespaces have network policies", useProfile+"; `keelson stack list` says what keeps its policies out", havePolicies),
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

// havePolicies only names the users' namespaces, whose traffic no profile can know.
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
	ok := !slices.ContainsFunc(systemNamespaces(), func(name string) bool { return !covered[name] })
	return holds(ok, "namespaces without a policy: %s", few(open))
}
