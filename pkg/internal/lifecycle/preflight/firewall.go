package preflight

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

// checkFirewall tells the user what to allow in the host's firewall. The node never changes another program's rules.
func checkFirewall(ctx context.Context, s Subject) (problems health.Problems) {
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
		chains := slices.DeleteFunc(readChains(ctx, s.Facts.Path), func(c chain) bool { return c.table == "firewalld" })
		problems = append(problems, checkChains(s, chains)...)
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
