package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// This file finds the firewall chains that drop whatever no rule has allowed.

const (
	forwardHook = "forward"
	inputHook   = "input"
)

// chain is one of another program's chains on the forward or input hook.
type chain struct {
	// family is ip, ip6 or inet. legacy is set for a chain of the old iptables, which nftables does not show.
	family, table, name, hook string
	legacy                    bool
	dropsByPolicy             bool
	rules                     []string
	// tableText holds all rules of the chain's table.
	tableText string
}

// closed reports whether the chain drops what its rules do not allow.
func (c chain) closed() bool {
	catchAll := regexp.MustCompile(`^(counter( packets \d+ bytes \d+)? )?(drop|reject\b.*|xt target "?REJECT"?|-j (DROP|REJECT\b.*))$`)
	return c.dropsByPolicy || len(c.rules) > 0 && catchAll.MatchString(c.rules[len(c.rules)-1])
}

// allows reports whether the chain's table has a rule that accepts a range. It may be in a chain that this one jumps to.
func (c chain) allows(pods netip.Prefix) bool {
	return regexp.MustCompile(`(?mi)(saddr|-s) [^\n]*` + regexp.QuoteMeta(pods.String()) + `.* accept\b`).MatchString(c.tableText)
}

// program returns the iptables program that manages the chain, or "". A rule that nft adds there would break that program.
func (c chain) program() string {
	program := map[string]string{"ip": "iptables", "ip6": "ip6tables"}[c.family]
	switch {
	case c.legacy:
		return program + "-legacy"
	case c.table == "filter" && c.name == strings.ToUpper(c.hook):
		return program
	}
	return ""
}

// openings returns the commands that let the node's traffic pass the chain.
func (c chain) openings(s Subject) (commands []string) {
	add := func(ofIptables, ofNft string) {
		if program := c.program(); program != "" {
			commands = append(commands, fmt.Sprintf("%[1]s -C %[2]s %[3]s -j ACCEPT 2>/dev/null || %[1]s -I %[2]s %[3]s -j ACCEPT", program, c.name, ofIptables))
		} else {
			commands = append(commands, fmt.Sprintf("nft insert rule %s %s %s %s accept", c.family, c.table, c.name, ofNft))
		}
	}
	for _, pods := range s.Record.PodCIDR {
		header := map[bool]string{true: "ip", false: "ip6"}[pods.Addr().Is4()]
		if c.family != header && c.family != "inet" || c.allows(pods) {
			continue
		}
		if add("-s "+pods.String(), header+" saddr "+pods.String()); c.hook == forwardHook {
			add("-d "+pods.String(), header+" daddr "+pods.String())
		}
	}
	if c.hook == inputHook && len(commands) > 0 {
		for _, port := range s.Ports {
			if protocol := map[bool]string{true: "udp", false: "tcp"}[port.UDP]; port.FromNodes {
				add(fmt.Sprintf("-p %s --dport %d", protocol, port.Number), fmt.Sprintf("%s dport %d", protocol, port.Number))
			}
		}
	}
	return commands
}

func checkChains(s Subject, chains []chain) (problems health.Problems) {
	for _, c := range chains {
		commands := c.openings(s)
		if !c.closed() || len(commands) == 0 {
			continue
		}
		code, what := health.CodeForwardDrop, "forwarded packets by default, and pods' traffic with them"
		if c.hook == inputHook {
			code, what = health.CodeInputDrop, "incoming packets by default, and the traffic of pods and other nodes with them"
		}
		name := strings.Join([]string{c.family, c.table, c.name}, " ")
		if c.legacy {
			name = c.program() + " " + c.name
		}
		problems = append(problems, warning(code, lastingFix(s, c, commands), "the firewall chain %q drops %s", name, what)...)
	}
	return problems
}

// lastingFix returns shell commands that open the chain now, and at each boot.
func lastingFix(s Subject, c chain, commands []string) string {
	name := "keelson-" + regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(strings.Join([]string{c.program(), c.family, c.table, c.name}, "-")), "-")
	name = strings.ReplaceAll(name, "--", "-")
	script := s.Layout.ConfDir + "/" + name + ".sh"
	fix := fmt.Sprintf("mkdir -p %s && printf '%%s\\n' \\\n  '%s' > %[3]s && sh %[3]s", s.Layout.ConfDir, strings.Join(commands, "' \\\n  '"), script)
	if !s.Facts.Systemd {
		return fix + "\n# Have your init system run that script after the firewall has started."
	}
	const dropIns = "/etc/systemd/system/keelson.service.d"
	return fix + fmt.Sprintf("\nmkdir -p %[1]s && printf '%%s\\n' '[Unit]' 'After=docker.service nftables.service iptables.service netfilter-persistent.service' \\\n"+
		"  '[Service]' 'ExecStartPre=-/bin/sh %[2]s' > %[1]s/%[3]s.conf && systemctl daemon-reload", dropIns, script, name)
}

// readChains lists the chains of nftables and of the old iptables. It skips what it cannot read.
func readChains(ctx context.Context, path []string) (all []chain) {
	output := func(program string, args ...string) string {
		text, _ := exec.CommandContext(ctx, facts.Find(path, program), args...).Output()
		return string(text)
	}
	for family, kind := range map[string][2]string{"ip": {"ip_tables_names", "iptables-legacy-save"}, "ip6": {"ip6_tables_names", "ip6tables-legacy-save"}} {
		// Look first: the program would load the old modules.
		if names, _ := os.ReadFile("/proc/net/" + kind[0]); slices.Contains(strings.Fields(string(names)), "filter") {
			all = append(all, parseLegacy(family, output(kind[1], "-t", "filter"))...)
		}
	}
	conn, err := nftables.New()
	if err != nil {
		return all
	}
	tables, _ := conn.ListTables()
	for _, table := range tables {
		family := map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet"}[table.Family]
		if ours := strings.HasPrefix(table.Name, layout.NetworkName) || table.Name == "kube-proxy" || table.Name == "cni_hostport"; family != "" && !ours {
			all = append(all, parseTable(family, table.Name, output("nft", "--terse", "list", "table", family, table.Name))...)
		}
	}
	return all
}

// parseTable reads the output of `nft list table`.
func parseTable(family, table, text string) (chains []chain) {
	plain := regexp.MustCompile(`^[\w.-]+$`) // the names go into shell commands
	for _, found := range regexp.MustCompile(`(?ms)^\tchain (\S+) \{\n.*?^\t\}`).FindAllStringSubmatch(text, -1) {
		head := regexp.MustCompile(`(?s)type filter hook (forward|input) [^\n]*policy (\w+);\n(.*)\t\}`).FindStringSubmatch(found[0])
		if head == nil || !plain.MatchString(table) || !plain.MatchString(found[1]) {
			continue
		}
		c := chain{family: family, table: table, name: found[1], hook: head[1], dropsByPolicy: head[2] == "drop", tableText: text}
		for rule := range strings.Lines(head[3]) {
			rule, _, _ = strings.Cut(strings.TrimSpace(rule), ` comment "`)
			c.rules = append(c.rules, rule)
		}
		chains = append(chains, c)
	}
	return chains
}

// parseLegacy reads the output of `iptables-save -t filter`.
func parseLegacy(family, text string) (chains []chain) {
	for _, hook := range []string{forwardHook, inputHook} {
		c := chain{family: family, table: "filter", name: strings.ToUpper(hook), hook: hook, legacy: true, tableText: text}
		c.dropsByPolicy = strings.Contains(text, "\n:"+c.name+" DROP ")
		for line := range strings.Lines(text) {
			if rule, is := strings.CutPrefix(strings.TrimSpace(line), "-A "+c.name+" "); is {
				c.rules = append(c.rules, rule)
			}
		}
		chains = append(chains, c)
	}
	return chains
}
