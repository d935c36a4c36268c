package cis

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/security/audit"
)

// The controls on which pods are refused.

const enforceLabel = "pod-security.kubernetes.io/enforce"

func podSecurity() []audit.Check {
	const fix = useProfile + "; under it, take the label " + enforceLabel + " off those namespaces, and leave the admission config to the profile"
	namespaces := new(sharedNamespaces)
	refuses := func(id, what string, change func(*corev1.PodSpec, *corev1.SecurityContext)) audit.Check {
		return control(id, "Pods are refused that "+what, fix, refusesPod(namespaces, change))
	}
	return []audit.Check{
		refuses("5.2.1", "have no security context", func(_ *corev1.PodSpec, c *corev1.SecurityContext) { *c = corev1.SecurityContext{} }),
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

// podSecurityConfig is the part of the API server's admission config that is about Pod Security.
type podSecurityConfig struct {
	Defaults   struct{ Enforce string }
	Exemptions struct{ Usernames, RuntimeClasses, Namespaces []string }
}

func (r running) podSecurityConfig() (config podSecurityConfig, err error) {
	const flag = "admission-control-config-file"
	var file struct {
		Plugins []struct {
			Name, Path    string
			Configuration podSecurityConfig
		}
	}
	path, _ := r.flag(flag, "")
	if path != "" {
		_, err = r.config(flag, &file)
	}
	for _, plugin := range file.Plugins {
		switch {
		case plugin.Name != "PodSecurity":
			continue
		case plugin.Path == "":
			return plugin.Configuration, nil
		case !filepath.IsAbs(plugin.Path):
			plugin.Path = filepath.Join(filepath.Dir(path), plugin.Path)
		}
		content, err := r.read(plugin.Path)
		if err == nil {
			err = yaml.Unmarshal(content, &config)
		}
		return config, err
	}
	return config, err
}

// sharedNamespaces lists the namespaces once for all controls that run at the same time. It keeps nothing after the last of
// them has ended, because a server audits itself again and again with the same checks.
type sharedNamespaces struct {
	mu    sync.Mutex
	users int
	list  []corev1.Namespace
}

// acquire returns a copy of the list. Unless it fails, the caller must call release.
func (s *sharedNamespaces) acquire(ctx context.Context, env audit.Env) ([]corev1.Namespace, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		list, err := env.Clientset.CoreV1().Namespaces().List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		s.list = list.Items
	}
	s.users++
	return slices.Clone(s.list), nil
}

func (s *sharedNamespaces) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 {
		s.list = nil
	}
}

// refusesPod submits, as dry runs, a pod that is restricted but for one change.
func refusesPod(shared *sharedNamespaces, change func(*corev1.PodSpec, *corev1.SecurityContext)) look {
	security := &corev1.SecurityContext{
		RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "keelson-audit-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "localhost/none", SecurityContext: security}}},
	}
	change(&pod.Spec, security)
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		return of(api, func(ctx context.Context, r running) audit.Verdict {
			config, err := r.podSecurityConfig()
			if err != nil {
				return unseen(err)
			}
			namespaces, err := shared.acquire(ctx, env)
			if err != nil {
				return unseen(err)
			}
			defer shared.release()
			return judgeAdmission(config, namespaces, func(namespace string) (answer, error) {
				_, refusal := env.Clientset.CoreV1().Pods(namespace).Create(ctx, pod.DeepCopy(), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				return answerOf(refusal)
			})
		})(ctx, env)
	}
}

// answer is how a namespace has responded to a pod.
type answer int

const (
	admitted answer = iota
	byPodSecurity
	// byPolicy is a refusal by a webhook or an admission policy.
	byPolicy
)

func answerOf(refusal error) (answer, error) {
	switch reason := fmt.Sprint(refusal); {
	case refusal == nil:
		return admitted, nil
	case !apierrors.IsForbidden(refusal) && !apierrors.IsInvalid(refusal) && !apierrors.IsBadRequest(refusal):
	case strings.Contains(reason, "violates PodSecurity"):
		return byPodSecurity, nil
	case strings.Contains(reason, "denied"):
		return byPolicy, nil
	// Quotas are checked last, so every policy has admitted the pod.
	case strings.Contains(reason, " quota: "):
		return admitted, nil
	}
	return admitted, refusal
}

// judgeAdmission tries the pod in every namespace but kube-system, which runs the node's own pods. Pod Security treats
// namespaces with the same labels alike, so only the first of those is tried.
func judgeAdmission(config podSecurityConfig, namespaces []corev1.Namespace, ask func(namespace string) (answer, error)) audit.Verdict {
	var (
		open, opened, doubts []string
		refusing             = map[[2]string]bool{}
		sawUnlabelled        bool
	)
	namespaces = slices.DeleteFunc(namespaces, func(n corev1.Namespace) bool { return n.Name == metav1.NamespaceSystem || n.DeletionTimestamp != nil })
	for _, namespace := range namespaces {
		level := [2]string{namespace.Labels[enforceLabel], namespace.Labels[enforceLabel+"-version"]}
		exempt := slices.Contains(config.Exemptions.Namespaces, namespace.Name)
		if refusing[level] && !exempt {
			continue
		}
		switch got, err := ask(namespace.Name); {
		case err != nil:
			return unseen(err)
		case got != admitted:
			refusing[level] = refusing[level] || got == byPodSecurity
			sawUnlabelled = sawUnlabelled || level[0] == "" || got == byPolicy
		case exempt || level[0] == "baseline" || level[0] == "privileged":
			opened = append(opened, namespace.Name)
		default:
			open = append(open, namespace.Name)
		}
	}
	switch byDefault := cmp.Or(config.Defaults.Enforce, "privileged"); {
	case len(open) > 0 || len(opened) == len(namespaces):
		return verdict(audit.Fail, "in a dry run, these namespaces admit such a pod: %s", few(append(open, opened...)))
	case !sawUnlabelled && byDefault == "privileged":
		return verdict(audit.Fail, "the namespaces refuse such a pod only by their labels, and a new one would admit it")
	case !sawUnlabelled && byDefault != "restricted":
		doubts = append(doubts, "a new namespace has the level "+byDefault)
	}
	for _, exception := range []struct {
		what  string
		names []string
	}{{"these were opened to it", opened}, {"these users are exempt", config.Exemptions.Usernames}, {"these runtime classes are exempt", config.Exemptions.RuntimeClasses}} {
		if len(exception.names) > 0 {
			doubts = append(doubts, exception.what+": "+few(exception.names))
		}
	}
	if len(doubts) > 0 {
		return verdict(audit.Warn, "the other namespaces refuse such a pod, but %s", strings.Join(doubts, "; "))
	}
	return verdict(audit.Pass, "in a dry run, all %d namespaces but kube-system refuse such a pod", len(namespaces))
}
