package profile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/override"
)

// kubeletFlag names the flag that overrides a key of the kubelet's config file.
func kubeletFlag(key string) string {
	irregular := map[string]string{
		"podPidsLimit": "pod-max-pids", "eventRecordQPS": "event-qps", "makeIPTablesUtilChains": "make-iptables-util-chains",
		"serverTLSBootstrap": "rotate-server-certificates", "authentication.anonymous.enabled": "anonymous-auth",
		"authentication.x509.clientCAFile": "client-ca-file", "authentication.webhook.enabled": "authentication-token-webhook",
	}
	if name, ok := irregular[key]; ok {
		return name
	}
	return strings.ToLower(strings.ReplaceAll(key, ".", ""))
}

// Weakened lists the user's arguments that replace part of a profile, or undo a default of the engine that the profile
// relies on. It leaves their values out, because a value may be secret.
func Weakened(p Profile, spec v1.Spec) (found []string) {
	lists := FlagLists(p)
	if p.Name == Default && len(p.KubeletSettings) == 0 && !slices.ContainsFunc(lists, func(l FlagList) bool { return len(l.Flags) > 0 }) {
		return nil
	}
	is := func(values ...string) func(string) bool {
		return func(value string) bool { return slices.Contains(values, strings.ToLower(value)) }
	}
	on, off, anything := is("", "true", "t", "1"), is("false", "f", "0"), func(string) bool { return true }
	notLocal := func(value string) bool { return !strings.HasPrefix(value, "127.") }
	holds := func(items ...string) func(string) bool {
		return func(value string) bool {
			return slices.ContainsFunc(strings.Split(value, ","), func(item string) bool { return slices.Contains(items, item) })
		}
	}
	bare := func(flag string) string { return strings.ReplaceAll(flag, "-", "") }
	type rules = map[string]func(value string) bool
	for _, component := range []struct {
		key       string
		arguments []string
		harmful   rules
		replaces  func(name, value string) bool
	}{
		{"apiServer", spec.APIServer.ExtraArgs, rules{
			"--profiling": on, "--token-auth-file": anything, "--authorization-mode": anything, "--authorization-config": anything,
			EncryptionFlag: anything, "--service-account-lookup": off, "--enable-admission-plugins": holds("AlwaysAdmit"),
			"--disable-admission-plugins": holds("PodSecurity", "NodeRestriction", "ServiceAccount", "NamespaceLifecycle", "EventRateLimit", "DenyServiceExternalIPs"),
		}, nil},
		{"controllerManager", spec.ControllerManager.ExtraArgs, rules{
			"--profiling": on, "--bind-address": notLocal, "--use-service-account-credentials": off,
			"--feature-gates": holds("RotateKubeletServerCertificate=false"),
		}, nil},
		{"scheduler", spec.Scheduler.ExtraArgs, rules{"--profiling": on, "--bind-address": notLocal}, nil},
		{"etcd", spec.Etcd.ExtraArgs, rules{"--client-cert-auth": off, "--peer-client-cert-auth": off, "--auto-tls": on, "--peer-auto-tls": on}, nil},
		{"kubeProxy", spec.KubeProxy.ExtraArgs, rules{"--metrics-bind-address": notLocal, "--profiling": on}, nil},
		{"kubelet", spec.Kubelet.ExtraArgs, rules{
			"--anonymous-auth": on, "--authorization-mode": is("alwaysallow"), "--config": anything, "--config-dir": anything,
			"--read-only-port": func(value string) bool { return value != "0" },
		}, func(name, value string) bool {
			settings := p.KubeletSettings
			if p.KubeletServerTLSBootstrap {
				settings = append(slices.Clone(settings), Setting{Key: "serverTLSBootstrap", Value: "true"})
			}
			return slices.ContainsFunc(settings, func(s Setting) bool {
				return bare(kubeletFlag(s.Key)) == bare(name) && s.Value != value && (value != "" || s.Value != "true")
			})
		}},
	} {
		flags := lists[slices.IndexFunc(lists, func(l FlagList) bool { return l.Section == component.key })].Flags
		weakens := func(name, value string) bool {
			if slices.ContainsFunc(flags, func(f Flag) bool { return override.Displaces(name, f.Name) && f != Flag{name, value, FromValue} }) {
				return true
			}
			for flag, harmful := range component.harmful {
				if bare(flag) == bare(name) && harmful(value) {
					return true
				}
			}
			return component.replaces != nil && component.replaces(name, value)
		}
		for _, argument := range component.arguments {
			if name, value, _ := strings.Cut(argument, "="); weakens(name, value) {
				found = append(found, fmt.Sprintf("%s in %s.extraArgs", name, component.key))
			}
		}
		for _, key := range slices.Sorted(maps.Keys(spec.Kubelet.Config)) {
			if component.key == "kubelet" && weakens(kubeletFlag(key), spec.Kubelet.Config[key]) {
				found = append(found, key+" in kubelet.config")
			}
		}
	}
	if slices.Contains(spec.Enable, component.MetricsStack) && !slices.Contains(spec.Disable, component.MetricsStack) {
		found = append(found, component.MetricsStack+" in enable")
	}
	if spec.AuditPolicy != "" && slices.ContainsFunc(p.APIServerFlags, func(f Flag) bool { return f.Name == "--audit-policy-file" }) {
		found = append(found, "auditPolicy")
	}
	return found
}
