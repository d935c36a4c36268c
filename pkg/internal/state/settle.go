package state

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/host"
)

// Codes of the problems that a change to the config resolves.
const (
	CodeFixedSetting = "fixed-at-first-boot"
)

// Settle works out who the node is from its stored record, if any, its valid config and its host.
func Settle(stored *Record, spec v1.Spec, facts host.Facts) (Record, health.Problems) {
	fromHost := strings.ToLower(strings.TrimSuffix(facts.Hostname, "."))
	record := Record{
		NodeName: cmp.Or(spec.NodeName, fromHost), CgroupDriver: host.CgroupfsDriver, ClusterDomain: spec.ClusterDomain,
		ServiceCIDR: netip.MustParsePrefix(spec.ServiceCIDR), PodCIDR: netip.MustParsePrefix(spec.PodCIDR),
	}
	if facts.Systemd {
		record.CgroupDriver = host.SystemdDriver
	}
	var problems health.Problems
	add := func(severity health.Severity, code, fix, format string, args ...any) {
		problems = append(problems, health.Problem{Code: code, Severity: severity, Message: fmt.Sprintf(format, args...), Fix: fix})
	}

	if stored != nil {
		for _, fixed := range [][3]string{
			{"nodeName", cmp.Or(spec.NodeName, stored.NodeName), stored.NodeName},
			{"clusterDomain", spec.ClusterDomain, stored.ClusterDomain},
			{"serviceCIDR", spec.ServiceCIDR, stored.ServiceCIDR.String()},
			{"podCIDR", spec.PodCIDR, stored.PodCIDR.String()},
		} {
			if key, now, was := fixed[0], fixed[1], fixed[2]; now != was {
				add(health.Error, CodeFixedSetting, fmt.Sprintf("set %s to %s; or start a new, empty cluster after `keelson reset`", key, was),
					"%s is %s, but it was %s at this node's first boot and cannot change", key, now, was)
			}
		}
		if stored.CgroupDriver == host.SystemdDriver && !facts.Systemd {
			add(health.Error, "cgroup-driver", "boot the host with systemd", "this node was set up with the systemd cgroup driver, and systemd is not running")
		}
		record = *stored
	}

	switch {
	case spec.NodeName != "":
	case len(validation.IsDNS1123Subdomain(record.NodeName))+len(validation.IsValidLabelValue(record.NodeName)) > 0:
		add(health.Error, "node-name", "set nodeName, or pass --node-name",
			"the host name %q cannot be a node's name, which has at most 63 letters, digits, '-' and '.'", facts.Hostname)
	case record.NodeName != facts.Hostname:
		add(health.Warning, "hostname-differs", "set nodeName to "+record.NodeName+" to confirm it",
			"the host is named %q and the node is named %q", facts.Hostname, record.NodeName)
	}

	if spec.NodeIP != "" {
		record.Address = netip.MustParseAddr(spec.NodeIP)
		if _, ok := facts.Network.Lookup(record.Address); !ok {
			add(health.Error, "node-address", "correct nodeIP, or bring its link up", "nodeIP is %s, and no link that is up has that address", spec.NodeIP)
		}
	} else if address, ok := facts.Network.Choose(record.Address); ok {
		record.Address = address.Prefix.Addr()
	} else {
		add(health.Error, "node-address", "bring a link up and give it an address; no route is needed", "this host has no IPv4 address that a node can use")
	}
	return record, problems
}
