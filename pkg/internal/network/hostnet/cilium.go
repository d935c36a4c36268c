package hostnet

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// RemoveCilium removes what Cilium leaves in the kernel after its pod is gone, because its BPF programs would keep handling the host's
// own traffic. It cannot remove legacy iptables rules, which last until the host reboots.
func RemoveCilium() error {
	// A program stays attached for as long as its link is pinned.
	pinned, _ := filepath.Glob("/sys/fs/bpf/tc/globals/cilium_*")
	var errs []error
	for _, path := range append(pinned, "/sys/fs/bpf/cilium") {
		errs = append(errs, os.RemoveAll(path))
	}
	links, err := netlink.LinkList()
	for _, link := range links {
		if name := link.Attrs().Name; slices.Contains(layout.CiliumLinks(), name) || name == "lxc_health" {
			_ = netlink.LinkDel(link) // a veth may have been deleted with its peer
			continue
		}
		// Kernels before 6.6 have filters in place of pinned links.
		for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
			filters, _ := netlink.FilterList(link, parent)
			for _, filter := range filters {
				if program, ok := filter.(*netlink.BpfFilter); ok && strings.HasPrefix(program.Name, "cil_") {
					errs = append(errs, netlink.FilterDel(filter))
				}
			}
		}
	}
	return errors.Join(append(errs, err, removeCiliumChains())...)
}

func removeCiliumChains() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	chains, err := conn.ListChains()
	if err != nil {
		return err
	}
	ofCilium := func(chain string) bool { return strings.HasPrefix(strings.TrimPrefix(chain, "OLD_"), "CILIUM_") }
	for _, chain := range chains {
		if ofCilium(chain.Name) {
			conn.FlushChain(chain)
			continue
		} else if !slices.Contains([]string{"raw", "mangle", "nat", "filter"}, chain.Table.Name) {
			continue
		}
		rules, err := conn.GetRules(chain.Table, chain)
		for _, rule := range rules {
			if slices.ContainsFunc(rule.Exprs, func(e expr.Any) bool { jump, ok := e.(*expr.Verdict); return ok && ofCilium(jump.Chain) }) {
				err = errors.Join(err, conn.DelRule(rule))
			}
		}
		if err != nil {
			return err
		}
	}
	for _, chain := range chains {
		if ofCilium(chain.Name) {
			conn.DelChain(chain)
		}
	}
	return conn.Flush()
}
