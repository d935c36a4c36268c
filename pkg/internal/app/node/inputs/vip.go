package inputs

import (
	"fmt"
	"net"
	"net/netip"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/network/vipguard"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// checkVIP warns of what stands in kube-vip's way, and reports whether this server must do without it.
func checkVIP(in *Inputs) (blocked bool) {
	const thenReload = ", and run `keelson reload`"
	config := in.Spec.VIP
	switch {
	case !in.IsServer() || in.Outside:
		return false
	case !render.WantsVIP(in.Spec):
		if config.Interface != "" {
			in.warn(health.CodeVIPInterface, "set vip.address or vip.pool, or remove vip.interface", "vip.interface is set, and there is no floating address to put on it")
		}
		return false
	case !in.Choices().ClusterHasVIP():
		in.warn(health.CodeVIPDisabled, "take kube-vip out of disable; or unset vip, and name an address that something else announces in tlsSANs",
			"vip is set, and the stack kube-vip is disabled or not in this build, so Keelson announces no floating address")
		return false
	case in.View.Unconfirmed:
		return true // the former cluster may still announce them; the warning restored-copy says so
	}
	if config.Interface != "" {
		if link, err := net.InterfaceByName(config.Interface); err != nil {
			in.warn(health.CodeVIPInterface, "name a link that `ip link` lists, or remove vip.interface"+thenReload,
				fmt.Sprintf("vip.interface is %s, and this host has no such link, so its kube-vip cannot start", config.Interface))
		} else if link.Flags&net.FlagUp == 0 {
			in.warn(health.CodeVIPInterface, "bring it up"+thenReload, fmt.Sprintf("vip.interface is %s, which is down, so this server's kube-vip cannot start", config.Interface))
		}
	}
	for _, file := range render.StackPodFiles(in.Layout, component.KubeVIP) {
		if apply.IsUsers(file) {
			blocked = true
			in.warn(health.CodeVIPFileTaken, "move it away"+thenReload+"; or, to keep your own kube-vip, unset vip and name its address in tlsSANs",
				file.Path+" is not Keelson's, so it is left alone and this server does not run the bundled kube-vip")
		}
	}
	own, _ := vipguard.HostsOwn(config.Address, config.Pool) // the guard reports a failure to read them
	for _, addr := range own {
		message := fmt.Sprintf("vip.pool has %s, which this host has for another reason, and a Service may be given it", addr)
		if virtual, _ := netip.ParseAddr(config.Address); addr == virtual {
			// kube-vip would begin by deleting it.
			blocked, message = true, fmt.Sprintf("vip.address is %s, which this host has for another reason, so this server does not run kube-vip", addr)
		}
		in.warn(health.CodeVIPAddressTaken, "take it off the host, or give vip addresses that no host has"+thenReload, message)
	}
	return blocked
}
