// Package cis holds the stock profiles, and the audit checks for the CIS Kubernetes Benchmark that they are made to
// pass. The numbers of the controls are those of version 1.12; the words are ours.
package cis

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"keelson.dev/keelson/manifests"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
	"keelson.dev/keelson/pkg/internal/stacks/ingress"
	"keelson.dev/keelson/pkg/internal/stacks/metricsserver"
)

// Profiles lists the stock profiles.
func Profiles() []profile.Profile {
	hardened := Profile()
	hardened.Name, hardened.RequiresSELinux, hardened.RequiresOperator, hardened.DisableNodeShell = "hardened", true, true, true
	return []profile.Profile{{Name: profile.Default}, Profile(), hardened}
}

// strongCiphers are the suites of TLS 1.2 with forward secrecy and authenticated encryption.
func strongCiphers() (names []string) {
	for _, key := range []string{"ECDSA", "RSA"} {
		for _, cipher := range []string{"AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305_SHA256"} {
			names = append(names, "TLS_ECDHE_"+key+"_WITH_"+cipher)
		}
	}
	return names
}

// Profile returns the profile "cis".
func Profile() profile.Profile {
	const policy, admission, authentication = "audit-policy.yaml", "admission.yaml", "authentication.yaml"
	file := func(name string, kind profile.FileKind) profile.File {
		return profile.File{Name: name, Kind: kind, Render: func(profile.Context) ([]byte, error) { return manifests.FS.ReadFile("cis/" + name) }}
	}
	return profile.Profile{
		Name:        "cis",
		ConfigFiles: []profile.File{file(policy, profile.AuditPolicy), file(admission, profile.Admission), file(authentication, profile.Authentication)},
		APIServerFlags: []profile.Flag{
			{Name: "--admission-control-config-file", Value: admission, From: profile.FromFile},
			{Name: "--enable-admission-plugins", Value: "EventRateLimit,DenyServiceExternalIPs"},
			{Name: "--authentication-config", Value: authentication, From: profile.FromFile},
			{Name: "--audit-policy-file", Value: policy, From: profile.FromFile},
			{Name: "--audit-log-path", Value: "/var/log/kubernetes/audit/audit.log"},
			{Name: "--audit-log-maxage", Value: "30"},
			{Name: "--audit-log-maxbackup", Value: "10"},
			{Name: "--audit-log-maxsize", Value: "100"},
			{Name: "--service-account-extend-token-expiration", Value: "false"},
			{Name: "--tls-min-version", Value: "VersionTLS12"},
			{Name: "--tls-cipher-suites", Value: strings.Join(strongCiphers(), ",")},
		},
		KubeletSettings: []profile.Setting{
			{Key: "protectKernelDefaults", Value: "true"},
			{Key: "makeIPTablesUtilChains", Value: "true"},
			{Key: "seccompDefault", Value: "true"},
			{Key: "podPidsLimit", Value: "16384"},
			{Key: "tlsMinVersion", Value: "VersionTLS12"},
			// The benchmark lists the two ChaCha20 suites by their older names.
			{Key: "tlsCipherSuites", Value: "[" + strings.ReplaceAll(strings.Join(strongCiphers(), ", "), "POLY1305_SHA256", "POLY1305") + "]"},
		},
		// With protectKernelDefaults the kubelet insists on these, and no longer sets them.
		Sysctls: []string{
			"vm.overcommit_memory=1", "vm.panic_on_oom=0", "kernel.panic=10", "kernel.panic_on_oops=1",
			"kernel.keys.root_maxkeys=1000000", "kernel.keys.root_maxbytes=25000000",
		},
		KubeletServerTLSBootstrap: true, EtcdUser: true, DisableDefaultTokens: true, Objects: networkPolicies,
	}
}

func systemNamespaces() []string {
	return []string{metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}
}

// networkPolicies close the system namespaces to other namespaces, except for the ports that the stock stacks serve.
func networkPolicies(profile.Context) (map[string][]byte, error) {
	objects := map[string]any{}
	add := func(namespace, name string, pods map[string]string, rule networkingv1.NetworkPolicyIngressRule) {
		objects[name+"-"+namespace+".yaml"] = networkingv1.NetworkPolicy{
			TypeMeta:   metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
			Spec: networkingv1.NetworkPolicySpec{
				PodSelector: metav1.LabelSelector{MatchLabels: pods}, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
				Ingress: []networkingv1.NetworkPolicyIngressRule{rule},
			},
		}
	}
	// Files are applied in name order, so the policies that allow traffic exist before a namespace is closed.
	dns := new(intstr.FromInt32(53))
	add(metav1.NamespaceSystem, "keelson-allow-dns", coredns.Labels(), networkingv1.NetworkPolicyIngressRule{
		Ports: []networkingv1.NetworkPolicyPort{{Protocol: new(corev1.ProtocolUDP), Port: dns}, {Protocol: new(corev1.ProtocolTCP), Port: dns}},
	})
	tcp := func(ports ...int32) (rule networkingv1.NetworkPolicyIngressRule) {
		for _, port := range ports {
			rule.Ports = append(rule.Ports, networkingv1.NetworkPolicyPort{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(port))})
		}
		return rule
	}
	add(metav1.NamespaceSystem, "keelson-allow-metrics", metricsserver.Labels(), tcp(metricsserver.Port))
	add(metav1.NamespaceSystem, "keelson-allow-ingress", ingress.Labels(), tcp(80, 443))
	for _, namespace := range systemNamespaces() {
		add(namespace, "keelson-same-namespace", nil, networkingv1.NetworkPolicyIngressRule{From: []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}})
	}
	return render.MarshalAll(objects)
}
