package network

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/render"
)

// The tables that a node's programs write.
const (
	ownTable      = layout.NetworkName
	proxyTable    = "kube-proxy"
	hostPortTable = "cni_hostport"
)

// hasRules asks the kernel directly, which costs far less than running nft every few seconds.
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
	now := map[string]bool{}
	for table, chain := range map[string]string{ownTable: "postrouting", proxyTable: "nat-output", hostPortTable: "output"} {
		if now[table], err = hasRules(conn, nftables.TableFamilyIPv4, table, chain); err != nil {
			return err
		}
	}
	// Our own table is written last. While it is missing, a flush has not been fully made good, even
	// if it happened while no supervisor was running.
	lost := func(table string) bool { return !now[table] && (k.seen[table] || !now[ownTable]) }
	if k.seen[ownTable] && lost(ownTable) || k.seen[proxyTable] && lost(proxyTable) || k.seen[hostPortTable] && lost(hostPortTable) {
		k.Logf("nftables rules of the node were removed; putting them back")
	}
	if lost(hostPortTable) {
		if err := restoreHostPorts(ctx, k.Layout); err != nil {
			k.Logf("warning: %v; delete that pod to give it its host port again", err)
		}
	}
	// A table that was deleted again before it could be seen looks like one that is still to come. So a
	// restart that has not brought it back is repeated, ever more rarely.
	if now[proxyTable] {
		k.looksWithoutProxy = 0
	} else if k.seen[proxyTable] || k.looksWithoutProxy > 0 {
		k.looksWithoutProxy++
	}
	if n := k.looksWithoutProxy; lost(proxyTable) || n >= 4 && n&(n-1) == 0 {
		if err := k.RestartProxy(ctx); err != nil {
			return err
		}
	}
	if !now[ownTable] {
		if err := writeOwnTable(ctx, want); err != nil {
			return fmt.Errorf("write the nftables table %s: %w", ownTable, err)
		}
		now[ownTable] = true
	}
	k.seen = now
	return nil
}

func writeOwnTable(ctx context.Context, want render.Network) error {
	nft, err := knftables.New(knftables.IPv4Family, ownTable)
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
		"ip saddr", want.PodCIDR.String(), "ip daddr !=", want.PodCIDR.String(), "ip daddr != 224.0.0.0/4 masquerade fully-random")})
	return nft.Run(ctx, tx)
}

func removeTables() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	tables, err := conn.ListTables()
	if err != nil {
		return fmt.Errorf("list nftables tables: %w", err)
	}
	for _, table := range tables {
		remove := table.Name == ownTable || table.Name == proxyTable
		if table.Name == hostPortTable {
			// Other runtimes use the same plugin, and so the same table.
			inUse, err := hasRules(conn, table.Family, table.Name, "hostports")
			remove = err == nil && !inUse
		}
		if remove {
			conn.DelTable(table)
		}
	}
	return conn.Flush()
}
