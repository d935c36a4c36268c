package preflight

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func table(name, hook, policy string, rules ...string) string {
	return fmt.Sprintf("table ip t {\n\tchain other {\n\t\tdrop\n\t}\n\n\tchain %s {\n\t\ttype filter hook %s priority filter; policy %s;\n%s\t}\n}\n", name, hook, policy, each("\t\t%s\n", rules))
}

func firewalled() Subject {
	s := Subject{Layout: layout.New("/data"), Ports: []render.Port{{Number: 6443, FromNodes: true}, {Number: 10248}}}
	s.Record.PodCIDR, s.Facts.Systemd = clusterinfo.MustRanges("10.42.0.0/16"), true
	return s
}

func TestClosedChains(t *testing.T) {
	for name, c := range map[string]struct {
		chains []chain
		want   string
	}{
		"open":             {parseTable("ip", "t", table("c", "forward", "accept", "tcp dport 23 drop")), ""},
		"another hook":     {parseTable("ip", "t", table("c", "output", "drop")), ""},
		"the other family": {parseTable("ip6", "t", table("c", "forward", "drop")), ""},
		"allowed":          {parseTable("ip", "t", table("c", "forward", "drop", "ip saddr 10.42.0.0/16 counter packets 0 bytes 0 accept")), ""},
		"by policy":        {parseTable("inet", "t", table("c", "forward", "drop")), "nft insert rule inet t c ip daddr 10.42.0.0/16 accept"},
		"Docker":           {parseTable("ip", "filter", table("FORWARD", "forward", "drop", "jump DOCKER-USER")), "iptables -I FORWARD -s 10.42.0.0/16 -j ACCEPT"},
		"a last reject":    {parseTable("ip", "filter", table("INPUT", "input", "accept", `counter packets 1 bytes 2 xt target "REJECT"`)), "-p tcp --dport 6443 -j ACCEPT"},
		"a last drop":      {parseTable("ip", "t", table("c", "input", "accept", `drop comment "all else"`)), "ExecStartPre=-/bin/sh /etc/keelson/keelson-ip-t-c.sh"},
		"legacy":           {parseLegacy("ip", "*filter\n:INPUT ACCEPT [0:0]\n:FORWARD DROP [0:0]\n"), "iptables-legacy -I FORWARD -d 10.42.0.0/16"},
		"legacy, a reject": {parseLegacy("ip", "*filter\n-A INPUT -i lo -j ACCEPT\n-A INPUT -j REJECT --reject-with icmp-host-prohibited\n"), "iptables-legacy -I INPUT"},
		"legacy, allowed":  {parseLegacy("ip", "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -s 10.42.0.0/16 -j ACCEPT\n"), ""},
	} {
		problems := checkChains(firewalled(), c.chains)
		if c.want == "" && len(problems) > 0 || c.want != "" && (len(problems) != 1 || !strings.Contains(problems[0].Fix, c.want) || strings.Contains(problems[0].Fix, "10248")) {
			t.Errorf("%s: got %v, want %q", name, problems, c.want)
		}
	}
}

func TestNoListingPutsShellCodeIntoTheAdvice(t *testing.T) {
	random, whole := rand.New(rand.NewPCG(1, 2)), table("c", "forward", "drop", "counter drop")
	for range 500 {
		at := random.IntN(len(whole))
		text := whole[:at] + "$(x)'" + whole[at+random.IntN(len(whole)-at):]
		for _, problem := range checkChains(firewalled(), append(parseTable("ip", "t", text), parseLegacy("ip", text)...)) {
			if strings.Contains(problem.Fix, "$(x)") {
				t.Fatalf("from %q: %s", text, problem.Fix)
			}
		}
	}
}
