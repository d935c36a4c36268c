package preflight

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"

	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/process"
)

// checkFirewall says what to allow. The node never changes another program's rules.
func checkFirewall(_ context.Context, s Subject) (problems health.Problems) {
	pods, services := s.Record.PodCIDR, s.Record.ServiceCIDR
	processes, _ := process.List()
	running := func(name string) bool {
		return slices.ContainsFunc(processes, func(p process.Info) bool { return p.Name == name })
	}

	if running("firewalld") {
		problems = warning("firewalld", fmt.Sprintf(
			"firewall-cmd --permanent --add-port=%d/tcp\n"+
				"firewall-cmd --permanent --zone=trusted --add-source=%s --add-source=%s\n"+
				"firewall-cmd --reload", layout.APIPort, pods, services),
			"firewalld is running, and blocks the API and pods' traffic unless they are allowed")
	}
	ufw, _ := os.ReadFile("/etc/ufw/ufw.conf")
	if slices.Contains(strings.Fields(string(ufw)), "ENABLED=yes") {
		problems = append(problems, warning("ufw", fmt.Sprintf(
			"ufw allow %[1]d/tcp\nufw allow from %[2]s\nufw route allow from %[2]s\nufw route allow to %[2]s", layout.APIPort, pods),
			"ufw is on, and blocks the API and pods' traffic unless they are allowed")...)
	} else {
		problems = append(problems, checkForwardPolicy(s)...)
	}
	if running("NetworkManager") {
		problems = append(problems, warning("network-manager",
			"put these two lines in /etc/NetworkManager/conf.d/keelson.conf and reload it:\n[keyfile]\n"+
				"unmanaged-devices+=interface-name:"+layout.Bridge+";interface-name:veth*",
			"NetworkManager is running, and may take over the pods' links unless it is told not to")...)
	}
	return problems
}

// checkForwardPolicy finds the drop policy that Docker, among others, sets.
func checkForwardPolicy(s Subject) (problems health.Problems) {
	conn, err := nftables.New()
	if err != nil {
		return nil
	}
	chains, _ := conn.ListChains()
	for _, chain := range chains {
		family := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyINet: "inet"}[chain.Table.Family]
		if family == "" || chain.Hooknum == nil || *chain.Hooknum != *nftables.ChainHookForward ||
			chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		name := fmt.Sprintf("%s %s %s", family, chain.Table.Name, chain.Name)
		problems = append(problems, warning("forward-drop",
			fmt.Sprintf("nft insert rule %[1]s ip saddr %[2]s accept\nnft insert rule %[1]s ip daddr %[2]s accept", name, s.Record.PodCIDR),
			"the firewall chain %q drops forwarded packets by default, and pods' traffic with them unless it is allowed", name)...)
	}
	return problems
}
