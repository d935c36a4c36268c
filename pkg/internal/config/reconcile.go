package config

import (
	"cmp"
	"net/netip"
)

// reconcile applies the rules that span keys, which can be judged only when every source has had its say.
func (l *loader) reconcile() {
	l.reconcileNetworks()
	l.reconcileKubeconfig()
}

func (l *loader) reconcileNetworks() {
	pods, services := l.network("podCIDR", l.Spec.PodCIDR), l.network("serviceCIDR", l.Spec.ServiceCIDR)
	if pods.Overlaps(services) {
		l.fail(cmp.Or(l.origins["podCIDR"], l.origins["serviceCIDR"]),
			"podCIDR %s (%s) overlaps serviceCIDR %s (%s); move one of them",
			pods, l.Origin("podCIDR"), services, l.Origin("serviceCIDR"))
	}
	addr, err := netip.ParseAddr(l.Spec.NodeIP)
	if err != nil || l.refused["nodeIP"] {
		return
	}
	outside := func(name string, network netip.Prefix) {
		if network.Contains(addr) {
			l.fail(l.origins["nodeIP"], "nodeIP %s lies in %s %s (%s); set %[2]s to a range that the host's network does not use",
				addr, name, network, l.Origin(name))
		}
	}
	outside("podCIDR", pods)
	outside("serviceCIDR", services)
}

// network returns a key's range. For a key that was refused it returns the zero range, which overlaps nothing.
func (l *loader) network(name, text string) netip.Prefix {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || l.refused[name] {
		return netip.Prefix{}
	}
	return prefix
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
	// A tool that rewrites 0640 as the decimal 416 ends here.
	if kubeconfig.Mode&0o002 != 0 {
		l.warn(at, "%s %04o lets every user write to the admin kubeconfig's copy; the digits are octal, as in 0640",
			modeKey, uint32(kubeconfig.Mode))
	}
}
