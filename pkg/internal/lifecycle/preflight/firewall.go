package preflight

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

// checkFirewall tells the user what to allow in the host's firewall. The node never changes another program's rules.
func checkFirewall(_ context.Context, s Subject) (problems health.Problems) {
	pods, services := s.Record.PodCIDR, s.Record.ServiceCIDR
	processes, _ := process.List()
	running := func(name string) bool {
		return slices.ContainsFunc(processes, func(p process.Info) bool { return p.Name == name })
	}

	var ports []string
	for _, port := range s.Ports {
		if port.FromNodes && port.UDP {
			ports = append(ports, fmt.Sprintf("%d/udp", port.Number))
		} else if port.FromNodes {
			ports = append(ports, fmt.Sprintf("%d/tcp", port.Number))
		}
	}
	const blocks = "blocks the traffic of nodes and pods unless it is allowed"

	if running("firewalld") {
		problems = warning(health.CodeFirewalld, "firewall-cmd --permanent"+each(" --add-port=%s", ports)+"\n"+
			"firewall-cmd --permanent --zone=trusted"+each(" --add-source=%s", slices.Concat(pods, services))+"\nfirewall-cmd --reload",
			"firewalld is running, and "+blocks)
	}
	ufw, _ := os.ReadFile("/etc/ufw/ufw.conf")
	if slices.Contains(strings.Fields(string(ufw)), "ENABLED=yes") {
		fix := each("ufw allow %s\n", ports) + each("ufw allow from %[1]s\nufw route allow from %[1]s\nufw route allow to %[1]s\n", pods)
		problems = append(problems, warning(health.CodeUFW, strings.TrimSpace(fix), "ufw is on, and "+blocks)...)
	} else {
		problems = append(problems, checkForwardPolicy(s)...)
	}
	if running("NetworkManager") {
		problems = append(problems, warning(health.CodeNetworkManager,
			"put these two lines in /etc/NetworkManager/conf.d/keelson.conf and reload it:\n[keyfile]\n"+
				"unmanaged-devices+="+each("interface-name:%s;", layout.Links())+"interface-name:veth*",
			"NetworkManager is running, and may take over the pods' links unless it is told not to")...)
	}
	return problems
}

func each[S ~[]T, T any](format string, values S) (text string) {
	for _, value := range values {
		text += fmt.Sprintf(format, value)
	}
	return text
}

// checkForwardPolicy finds the drop policy that Docker, among others, sets.
func checkForwardPolicy(s Subject) (problems health.Problems) {
	conn, err := nftables.New()
	if err != nil {
		return nil
	}
	chains, _ := conn.ListChains()
	for _, chain := range chains {
		family := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet"}[chain.Table.Family]
		if chain.Hooknum == nil || *chain.Hooknum != *nftables.ChainHookForward || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyDrop {
			continue
		}
		name := fmt.Sprintf("%s %s %s", family, chain.Table.Name, chain.Name)
		var fix []string
		for _, pods := range s.Record.PodCIDR {
			if match := map[bool]string{true: "ip", false: "ip6"}[pods.Addr().Is4()]; family == match || family == "inet" {
				fix = append(fix, fmt.Sprintf("nft insert rule %[1]s %[2]s saddr %[3]s accept\nnft insert rule %[1]s %[2]s daddr %[3]s accept", name, match, pods))
			}
		}
		if len(fix) == 0 {
			continue
		}
		problems = append(problems, warning(health.CodeForwardDrop,
			strings.Join(fix, "\n"),
			"the firewall chain %q drops forwarded packets by default, and pods' traffic with them unless it is allowed", name)...)
	}
	return problems
}
