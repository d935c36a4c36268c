package nodestate

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// IsOfConfig reports whether a problem is an error that the config causes.
func IsOfConfig(p health.Problem) bool {
	return p.Severity == health.Error && slices.Contains([]health.Code{health.CodeFixedAtFirstBoot, health.CodeSettingConflict, health.CodeRole, health.CodeProfile, health.CodeJoinSettings}, p.Code)
}

// FixedBy returns the fixed settings that a config gives a new cluster.
func FixedBy(spec v1.Spec) clusterinfo.Fixed {
	fixed := clusterinfo.Fixed{
		ClusterDomain: spec.ClusterDomain, FlannelBackend: spec.Flannel.Backend,
		ServiceCIDR: clusterinfo.MustRanges(spec.ServiceCIDR), PodCIDR: clusterinfo.MustRanges(spec.PodCIDR),
	}
	if spec.CNI != clusterinfo.Flannel {
		fixed.OtherCNI = spec.CNI
	}
	if dns, err := netip.ParseAddr(spec.ClusterDNS); err == nil && dns != fixed.DNS() {
		fixed.OtherDNS = dns
	}
	return fixed
}

// Settle works out the node's identity from its stored record, if any, and from its host. spec must hold the cluster's value for each
// cluster-wide key.
func Settle(stored *Record, role clusterinfo.Role, spec v1.Spec, hostFacts facts.Facts) (Record, health.Problems) {
	fromHost := strings.ToLower(strings.TrimSuffix(hostFacts.Hostname, "."))
	record := Record{Role: role, NodeName: cmp.Or(spec.NodeName, fromHost), CgroupDriver: facts.CgroupfsDriver, Fixed: FixedBy(spec)}
	if hostFacts.Systemd {
		record.CgroupDriver = facts.SystemdDriver
	}
	var problems health.Problems
	add := func(severity health.Severity, code health.Code, fix, format string, args ...any) {
		problems = append(problems, health.Problem{Code: code, Severity: severity, Message: fmt.Sprintf(format, args...), Fix: fix})
	}

	switch {
	case stored == nil:
	case stored.Tentative():
		// The cluster may have refused the node's name or role, so the node must be free to try different ones.
		record.KeyID, record.Join = stored.KeyID, stored.Join
	default:
		if spec.NodeName != "" && spec.NodeName != stored.NodeName {
			add(health.Error, health.CodeFixedAtFirstBoot, fmt.Sprintf("set nodeName to %s; or start afresh after `keelson reset`", stored.NodeName),
				"nodeName is %s, but it was %s at this node's first boot and cannot change", spec.NodeName, stored.NodeName)
		}
		if role != stored.Role {
			add(health.Error, health.CodeRole, fmt.Sprintf("run `keelson %s`; to change its role, run `keelson node remove %s` on a server and `keelson reset` here", stored.Role, stored.NodeName),
				"this host is %s, and cannot run as %s", stored.Role.WithArticle(), role.WithArticle())
		}
		if stored.CgroupDriver == facts.SystemdDriver && !hostFacts.Systemd {
			add(health.Error, health.CodeCgroupDriver, "boot the host with systemd", "this node was set up with the systemd cgroup driver, and systemd is not running")
		}
		if stored.Removed {
			problems = append(problems, Removal(stored.NodeName))
		}
		record = *stored
	}

	switch {
	case spec.NodeName != "":
	case len(validation.IsDNS1123Subdomain(record.NodeName))+len(validation.IsValidLabelValue(record.NodeName)) > 0:
		add(health.Error, health.CodeNodeName, "set nodeName, or pass --node-name",
			"the host name %q cannot be a node's name, which has at most 63 letters, digits, '-' and '.'", hostFacts.Hostname)
	case record.NodeName != hostFacts.Hostname:
		add(health.Warning, health.CodeHostnameDiffers, "set nodeName to "+record.NodeName+" to confirm it",
			"the host is named %q and the node is named %q", hostFacts.Hostname, record.NodeName)
	}
	bind, _ := netip.ParseAddr(spec.BindAddress)
	if record.Bound = bind.IsValid() && !bind.IsUnspecified(); record.Bound {
		spec.NodeIP = cmp.Or(spec.NodeIP, spec.BindAddress)
	}
	if problem := record.chooseAddresses(spec, hostFacts.Network); problem.Message != "" {
		problem.Code, problem.Severity = cmp.Or(problem.Code, health.CodeNodeAddress), health.Error
		problems = append(problems, problem)
	} else if record.Bound && bind != record.Address {
		add(health.Error, health.CodeNodeAddress, "set bindAddress to that, or take nodeIP out", "bindAddress is %s, and other nodes reach this one at %s", bind, record.Address)
	}
	return record, problems
}

// chooseAddresses gives the node an address of each of the cluster's families, all on one link.
func (r *Record) chooseAddresses(spec v1.Spec, network facts.Network) health.Problem {
	floats := func(addr netip.Addr) bool { return clusterinfo.Floats(addr, spec.VIP.Address, spec.VIP.Pool) }
	given := map[clusterinfo.Family]netip.Addr{}
	for text := range strings.FieldsFuncSeq(spec.NodeIP, func(c rune) bool { return c == ',' }) {
		addr := netip.MustParseAddr(text)
		if family := clusterinfo.FamilyOf(addr); !r.PodCIDR.Has(family) {
			return health.Problem{Message: fmt.Sprintf("nodeIP has %s, and the cluster's podCIDR %s has no %s range", addr, r.PodCIDR, family), Fix: "correct one of them"}
		} else if floats(addr) {
			return health.Problem{Message: fmt.Sprintf("nodeIP has %s, which vip.address or vip.pool moves between servers", addr), Fix: "give the node an address of its own"}
		}
		given[clusterinfo.FamilyOf(addr)] = addr
	}

	link := ""
	for i, family := range r.PodCIDR.Families() {
		own := []*netip.Addr{&r.Address, &r.SecondAddress}[i]
		if _, has := network.Lookup(*own); has && floats(*own) && r.Created {
			return health.Problem{Message: fmt.Sprintf("%s is this node's own address, and vip.address or vip.pool has it too", *own), Fix: "give vip addresses that no host has"}
		}
		usable := network.Only(func(a facts.Address) bool {
			return clusterinfo.FamilyOf(a.Prefix.Addr()) == family && !floats(a.Prefix.Addr()) && (link == "" || a.Link == link) &&
				(r.HasFlannel() || !r.PodCIDR.Contains(a.Prefix.Addr()))
		})
		address, ok := usable.Choose(*own)
		// Stay on the recorded link. A late DHCP lease or a restarting switch must not move the node to a VPN or a storage network.
		if _, has := usable.Lookup(*own); !has && r.Created && r.Link != "" && link == "" && !given[family].IsValid() {
			if address, ok = usable.Only(func(a facts.Address) bool { return a.Link == r.Link }).Choose(*own); !ok {
				return health.Problem{
					Code: health.CodeAddressLost, Message: fmt.Sprintf("this node's address was %s on the link %s, which has no %s address now", *own, r.Link, family),
					Fix: "the node waits for that link to get an address; to move the node to another link, set nodeIP",
				}
			}
		}
		if addr := given[family]; addr.IsValid() {
			if address, ok = usable.Lookup(addr); !ok && link == "" {
				return health.Problem{Message: fmt.Sprintf("nodeIP is %s, and no link that is up has that address", addr), Fix: "correct nodeIP, or bring its link up"}
			}
		}
		switch {
		case !ok && link != "":
			return health.Problem{
				Message: fmt.Sprintf("the cluster is dual-stack, and %s, the link of %s, lacks the node's %s address", link, r.Address, family),
				Fix:     "give that link one, or correct nodeIP",
			}
		case !ok:
			return health.Problem{
				Message: fmt.Sprintf("this host has no %s address that a node can use", family),
				Fix:     "bring a link up and give it an address; no route is needed. The family is that of podCIDR and serviceCIDR",
			}
		}
		*own, link = address.Prefix.Addr(), address.Link
	}
	r.Link = link
	return health.Problem{}
}
