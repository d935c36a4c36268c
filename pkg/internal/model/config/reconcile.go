package config

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/override"
)

// reconcile checks the rules that span several keys. It runs after all sources have been applied.
func (l *loader) reconcile() {
	l.reconcileNetworks()
	l.reconcileKubeconfig()
	l.reconcileTokens()
	l.reconcileResources()
	l.together("credentialProvider.config", "credentialProvider.binDir")
	l.reconcileOIDC()
	l.reconcileUpkeep()
	for _, name := range []string{"snapshotter", "runtimes", "pauseImage", "selinux"} {
		if l.Given("runtimeEndpoint") && l.Given(name) {
			l.fail(l.origins[name], "%s has no effect with runtimeEndpoint (%s); set it in that containerd's own config", name, l.Origin("runtimeEndpoint"))
		}
	}
	if l.Spec.CNI != clusterinfo.Flannel && len(l.Spec.RoutedNetworks) > 0 {
		l.fail(l.origins["routedNetworks"], "routedNetworks has no effect with cni %s (%s); remove one of them", l.Spec.CNI, l.Origin("cni"))
	}
	if l.Spec.CNI != clusterinfo.Flannel && l.Spec.Flannel.Backend != clusterinfo.VXLAN {
		l.fail(l.origins["flannel.backend"], "flannel.backend has no effect with cni %s (%s); remove one of them", l.Spec.CNI, l.Origin("cni"))
	}
}

func (l *loader) reconcileOIDC() {
	const issuer = "oidc.issuerURL"
	for _, k := range l.keys {
		if strings.HasPrefix(k.name, "oidc.") && l.Given(k.name) && !l.Given(issuer) && !l.refused[issuer] {
			l.fail(l.origins[k.name], "%s needs %s; set both, or neither", k.name, issuer)
		}
	}
	if !l.Given(issuer) {
		return
	}
	l.together(issuer, "oidc.clientID")
	if slices.ContainsFunc(l.Spec.APIServer.ExtraArgs, func(arg string) bool { return override.Displaces(arg, "--authentication-config") }) {
		l.fail(l.origins[issuer], "oidc has no effect beside the arguments on authentication in apiServer.extraArgs (%s); remove one of them", l.Origin("apiServer.extraArgs"))
	}
}

func (l *loader) reconcileResources() {
	for _, k := range l.keys {
		amounts, _ := k.field(&l.Spec).(*map[string]string)
		if !strings.HasSuffix(k.name, ".resources") {
			continue
		}
		for _, name := range []string{"cpu", "memory"} {
			request, requestErr := resource.ParseQuantity((*amounts)["requests."+name])
			limit, limitErr := resource.ParseQuantity((*amounts)["limits."+name])
			if requestErr == nil && limitErr == nil && request.Cmp(limit) > 0 {
				l.fail(l.origins[k.name+".requests."+name], "%s requests more %s than its limit of %s; lower the request, or raise the limit", k.name, name, &limit)
			}
		}
	}
}

// together refuses one of two keys without the other.
func (l *loader) together(a, b string) {
	if l.Given(b) {
		a, b = b, a
	}
	if l.Given(a) && !l.Given(b) && !l.refused[b] {
		l.fail(l.origins[a], "%s needs %s; set both, or neither", a, b)
	}
}

func (l *loader) reconcileTokens() {
	for _, name := range []string{"token", "agentToken"} {
		if at, set := l.origins[name]; set && l.Given(name+"File") {
			l.fail(at, "%s is set, and so is %[1]sFile (%s); remove one of them", name, l.Origin(name+"File"))
		}
	}
	// Tokens in files are checked when they are read.
	if forAgents, _ := l.readToken("agentToken", l.Spec.AgentToken, ""); forAgents != nil && !l.agent {
		forAll, _ := l.readToken("token", l.Spec.Token, "")
		if wrong := l.checkAgentToken(*forAgents, forAll); wrong != nil {
			l.faults = append(l.faults, *wrong)
		}
	}
}

func (l *loader) reconcileNetworks() {
	pods, services := l.network("podCIDR", l.Spec.PodCIDR), l.network("serviceCIDR", l.Spec.ServiceCIDR)
	if slices.ContainsFunc(pods, func(p netip.Prefix) bool { return slices.ContainsFunc(services, p.Overlaps) }) {
		l.fail(cmp.Or(l.origins["podCIDR"], l.origins["serviceCIDR"]),
			"podCIDR %s (%s) overlaps serviceCIDR %s (%s); move one of them",
			pods, l.Origin("podCIDR"), services, l.Origin("serviceCIDR"))
	}
	if pods != nil && services != nil && !slices.Equal(pods.Families(), services.Families()) {
		l.fail(cmp.Or(l.origins["podCIDR"], l.origins["serviceCIDR"]),
			"podCIDR %s (%s) and serviceCIDR %s (%s) differ in their families; give both the same ones, in the same order",
			pods, l.Origin("podCIDR"), services, l.Origin("serviceCIDR"))
	}
	if dns, err := netip.ParseAddr(l.Spec.ClusterDNS); err == nil && services != nil && (!services[0].Contains(dns.Next()) || !services[0].Contains(dns.Prev().Prev())) {
		l.fail(l.origins["clusterDNS"], "clusterDNS %s is not a free address of serviceCIDR %s (%s); choose one from the second to the last but one. "+
			"For a DNS server outside it, set clusterDNS under kubelet.config", dns, services[0], l.Origin("serviceCIDR"))
	}
	outside := func(key string, items []string) {
		for _, text := range items {
			span, err := clusterinfo.ParseSpan(text)
			if err != nil || l.refused[key] {
				continue
			}
			for i, name := range []string{"podCIDR", "serviceCIDR"} {
				for _, network := range []clusterinfo.Ranges{pods, services}[i] {
					if network.Contains(span.First) || span.Contains(network.Addr()) {
						l.fail(l.origins[key], "%s %s lies in %s %s (%s); set %[3]s to a range that the host's network does not use",
							key, text, name, network, l.Origin(name))
					}
				}
			}
		}
	}
	outside("nodeIP", strings.Split(l.Spec.NodeIP, ","))
	outside("vip.address", []string{l.Spec.VIP.Address})
	outside("vip.pool", l.Spec.VIP.Pool)
}

// network returns a key's ranges. There are none if the key was refused, or is left to a cluster that is joined.
func (l *loader) network(name, text string) clusterinfo.Ranges {
	if l.refused[name] || (l.agent || l.Spec.Server != "") && !l.Given(name) {
		return nil
	}
	return clusterinfo.MustRanges(text)
}

func (l *loader) reconcileAgent() {
	for _, k := range l.keys {
		if at, set := l.origins[k.name]; set && k.scope == ofServer && l.text(k) != "" {
			l.fail(at, "%s applies only to a server; remove it from this agent's config", k.name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.Spec.NodeLabels)) {
		if reservedLabel(name) {
			l.fail(l.origins["nodeLabels."+name], "Kubernetes does not let an agent give itself the label %s; set it with `kubectl label node` on a server", name)
		}
	}
}

// reservedLabel reports whether the API server refuses a kubelet that gives its Node this label.
func reservedLabel(name string) bool {
	domain, _, _ := strings.Cut(name, "/")
	reserved := strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
	return domain != name && reserved && !kubeletapis.IsKubeletLabel(name)
}

func (l *loader) reconcileKubeconfig() {
	const pathKey, modeKey, groupKey = "kubeconfig.path", "kubeconfig.mode", "kubeconfig.group"
	if l.refused[pathKey] {
		return
	}
	kubeconfig := &l.Spec.Kubeconfig
	if kubeconfig.Path == "" {
		for _, name := range []string{modeKey, groupKey} {
			if at, set := l.origins[name]; set {
				l.fail(at, "%s applies only to a copy of the kubeconfig; set %s too, or remove it", name, pathKey)
			}
		}
		return
	}
	for _, dir := range []string{kubernetesDir, l.Spec.DataDir} {
		if within(kubeconfig.Path, dir) {
			l.fail(l.origins[pathKey], "%s %s is within %s, which Keelson manages; choose a path outside it",
				pathKey, quote(kubeconfig.Path), dir)
		}
	}
	at, set := l.origins[modeKey]
	if !set {
		kubeconfig.Mode = defaultKubeconfigMode
	}
	// This catches a tool that has rewritten 0640 as the decimal 416.
	if kubeconfig.Mode&0o002 != 0 {
		l.warn(at, "%s %04o lets every user write to the admin kubeconfig's copy; the digits are octal, as in 0640",
			modeKey, uint32(kubeconfig.Mode))
	}
}
