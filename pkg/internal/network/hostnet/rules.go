package hostnet

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/network/netpol"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// The tables that a node's programs write.
const (
	ownTable      = layout.NetworkName
	proxyTable    = "kube-proxy"
	hostPortTable = "cni_hostport"
)

// hasRules reports whether a chain has rules. It asks the kernel directly, which costs far less than running nft every few seconds.
func hasRules(conn *nftables.Conn, family nftables.TableFamily, table, chain string) (bool, error) {
	t := &nftables.Table{Family: family, Name: table}
	rules, err := conn.GetRules(t, &nftables.Chain{Table: t, Name: chain})
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return false, fmt.Errorf("read the nftables table %s: %w", table, err)
	}
	return len(rules) > 0, nil
}

func (k *Keeper) ensureRules(ctx context.Context, want render.Network) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	if want.HideMetadata {
		if err := ensureMetadataHidden(ctx, conn); err != nil {
			return fmt.Errorf("keep pods from the cloud's metadata service: %w", err)
		}
	}
	now := map[string]bool{}
	for table, chain := range map[string]string{ownTable: "postrouting", proxyTable: "nat-output", hostPortTable: "output"} {
		// The host port table may exist for only one family. The other tables are complete only if they exist for every family.
		found := 0
		for _, pods := range want.PodCIDR {
			family := nftables.TableFamilyIPv6
			if pods.Addr().Is4() {
				family = nftables.TableFamilyIPv4
			}
			if has, err := hasRules(conn, family, table, chain); err != nil {
				return err
			} else if has {
				found++
			}
		}
		now[table] = found == len(want.PodCIDR) || found > 0 && table == hostPortTable
	}
	if !want.Proxy && now[proxyTable] {
		// kube-proxy is turned off. Its old rules would keep sending Services' traffic to pods that are long gone.
		if err := removeTables(proxyTable); err != nil {
			return err
		}
	}
	if !want.Proxy {
		now[proxyTable], k.looksWithoutProxy = false, 0
		delete(k.seen, proxyTable)
	}
	now[ownTable] = now[ownTable] || !want.Flannel
	// Keelson's own table is written last. So while that table is missing, a flush has not been fully repaired, even if the flush
	// happened while no supervisor was running.
	lost := func(table string) bool { return !now[table] && (k.seen[table] || !now[ownTable]) }
	if k.seen[ownTable] && lost(ownTable) || k.seen[proxyTable] && lost(proxyTable) || k.seen[hostPortTable] && lost(hostPortTable) {
		k.Log.Info("nftables rules of the node were removed; putting them back")
	}
	if lost(hostPortTable) {
		if err := restoreHostPorts(ctx, k.Layout); err != nil {
			k.Log.Warn(fmt.Sprintf("%v; delete that pod to give it its host port again", err))
		}
	}
	// If kube-proxy's table is deleted again before Ensure sees it, the table looks as if it were not written yet. So repeat a restart
	// that has not brought the table back, at doubling intervals.
	if now[proxyTable] {
		k.looksWithoutProxy = 0
	} else if k.seen[proxyTable] || k.looksWithoutProxy > 0 {
		k.looksWithoutProxy++
	}
	if n := k.looksWithoutProxy; want.Proxy && (lost(proxyTable) || n >= 4 && n&(n-1) == 0) {
		if err := k.RestartProxy(ctx); err != nil {
			return err
		}
	}
	if !now[ownTable] {
		// After a boot, pods may start before the nodes and policies have been read.
		perimeter := netpol.Perimeter{Pods: want.PodCIDR, Services: want.ServiceCIDR, Routed: want.Routed, Tunnel: want.Tunnel, Link: want.Link}
		if err := netpol.Guard(ctx, perimeter, want.Policy); err != nil {
			return err
		}
		for _, pods := range want.PodCIDR {
			if err := writeOwnTable(ctx, pods); err != nil {
				return fmt.Errorf("write the nftables table %s: %w", ownTable, err)
			}
		}
		now[ownTable] = true
	}
	k.seen = now
	return nil
}

func writeOwnTable(ctx context.Context, pods netip.Prefix) error {
	family, multicast := knftables.IPv6Family, "ff00::/8"
	if pods.Addr().Is4() {
		family, multicast = knftables.IPv4Family, "224.0.0.0/4"
	}
	nft, err := knftables.New(family, ownTable)
	if err != nil {
		return err
	}
	chain := &knftables.Chain{
		Name: "postrouting", Type: new(knftables.NATType), Hook: new(knftables.PostroutingHook), Priority: new(knftables.SNATPriority),
	}
	tx := nft.NewTransaction()
	tx.Add(&knftables.Table{})
	tx.Add(chain)
	tx.Flush(chain)
	tx.Add(&knftables.Rule{Chain: chain.Name, Rule: knftables.Concat(
		string(family), "saddr", pods.String(), string(family), "daddr !=", pods.String(), string(family), "daddr !=", multicast, "masquerade fully-random")})
	return nft.Run(ctx, tx)
}

func removeTables(names ...string) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	tables, err := conn.ListTables()
	if err != nil {
		return fmt.Errorf("list nftables tables: %w", err)
	}
	for _, table := range tables {
		remove := slices.Contains(names, table.Name)
		if remove && table.Name == hostPortTable {
			// Keep this table while it has rules: other runtimes use the same plugin, and so the same table.
			inUse, err := hasRules(conn, table.Family, table.Name, "hostports")
			remove = err == nil && !inUse
		}
		if remove {
			conn.DelTable(table)
		}
	}
	return conn.Flush()
}
