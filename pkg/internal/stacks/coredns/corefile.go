package coredns

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"text/template"

	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/manifests"
	"keelson.dev/keelson/pkg/internal/model/stack"
)

// CoreDNS refuses more servers in one forward directive.
const maxServers = 15

// verified is the value of pods with which CoreDNS watches every pod.
const verified = "verified"

type values struct {
	Replicas *int32          `json:"replicas"`
	Forward  []string        `json:"forward"`
	Zones    map[string]zone `json:"zones"`
	// Pods is the option of that name of the plugin kubernetes.
	Pods string `json:"pods"`
	// Directives are more lines for the main server block.
	Directives []string `json:"directives"`
	// Corefile holds more server blocks, which are appended as they are.
	Corefile string `json:"corefile"`
}

type zone struct {
	Forward []string `json:"forward"`
	// Hosts maps a fully qualified name to its addresses, with spaces between them.
	Hosts map[string]string `json:"hosts"`
}

func (v values) corefile(cluster stack.Context) (string, error) {
	errs := []error{checkServers("forward", v.Forward, cluster)}
	if v.Replicas != nil && *v.Replicas < 1 {
		errs = append(errs, errors.New("the value replicas must be at least 1; for none, add coredns to disable"))
	}
	if v.Pods = cmp.Or(v.Pods, "insecure"); !slices.Contains([]string{"insecure", verified, "disabled"}, v.Pods) {
		errs = append(errs, errors.New("the value pods must be insecure, verified or disabled"))
	}
	for i, line := range v.Directives {
		if strings.Count(line, "{") != strings.Count(line, "}") {
			errs = append(errs, fmt.Errorf("item %d of the value directives does not close its braces; write a directive with its whole block as one item", i+1))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.Zones)) {
		errs = append(errs, v.Zones[name].check(name, cluster))
	}
	source, err := template.New("Corefile").Funcs(template.FuncMap{"fields": strings.Fields}).ParseFS(manifests.FS, "coredns/Corefile")
	if err := errors.Join(append(errs, err)...); err != nil {
		return "", err
	}
	if len(v.Forward) == 0 {
		v.Forward = cluster.UpstreamDNS
	}
	var text strings.Builder
	err = source.Execute(&text, map[string]any{"ClusterDomain": cluster.ClusterDomain, "Forward": v.Forward, "Zones": v.Zones, "Pods": v.Pods, "Directives": v.Directives})
	return text.String() + v.Corefile, err
}

func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

func within(name, domain string) bool { return strings.HasSuffix("."+name, "."+domain) }

func (z zone) check(name string, cluster stack.Context) error {
	switch {
	case !isName(name):
		return fmt.Errorf("the zone %.100q is not a domain; write it in lower case, without a dot at its end", name)
	case within(cluster.ClusterDomain, name), within(name, "svc."+cluster.ClusterDomain):
		return fmt.Errorf("the zone %s would hide the names of Services; name another", name)
	case len(z.Forward)+len(z.Hosts) == 0:
		return fmt.Errorf("the zone %s is empty; give it forward, hosts or both", name)
	}
	for _, host := range slices.Sorted(maps.Keys(z.Hosts)) {
		addresses := strings.Fields(z.Hosts[host])
		if !isName(host) || !within(host, name) {
			return fmt.Errorf("the host %.100q is not in the zone %s; write its whole name, in lower case", host, name)
		} else if len(addresses) == 0 || slices.ContainsFunc(addresses, func(text string) bool {
			addr, err := netip.ParseAddr(text)
			return err != nil || addr.Zone() != ""
		}) {
			return fmt.Errorf("the host %s needs an IP address, or several with spaces between them", host)
		}
	}
	return checkServers("zones."+name+".forward", z.Forward, cluster)
}

func checkServers(value string, servers []string, cluster stack.Context) error {
	if len(servers) > maxServers {
		return fmt.Errorf("the value %s has more than %d servers; take some out", value, maxServers)
	}
	for _, server := range servers {
		addr, err := netip.ParseAddr(server)
		if withPort, portErr := netip.ParseAddrPort(server); portErr == nil {
			addr, err = withPort.Addr(), nil
		}
		if err != nil || addr.Zone() != "" {
			return fmt.Errorf("the value %s has %.100q; write IP addresses, each with a port if that is not 53", value, server)
		} else if addr.IsLoopback() || addr.String() == cluster.ClusterDNS {
			return fmt.Errorf("the value %s has %s, which is CoreDNS itself; name a server that pods can reach", value, server)
		}
	}
	return nil
}
