package hostnet

import (
	"context"

	"github.com/google/nftables"
	"sigs.k8s.io/knftables"
)

const metadataChain = "metadata"

// ensureMetadataHidden blocks pods' TCP traffic to the addresses at which clouds serve a machine's user data. Port 53 stays open,
// because some clouds serve DNS at the same address.
func ensureMetadataHidden(ctx context.Context, conn *nftables.Conn) error {
	if has, err := hasRules(conn, nftables.TableFamilyINet, ownTable, metadataChain); has || err != nil {
		return err
	}
	nft, err := knftables.New(knftables.InetFamily, ownTable)
	if err != nil {
		return err
	}
	chain := &knftables.Chain{Name: metadataChain, Type: new(knftables.FilterType), Hook: new(knftables.ForwardHook), Priority: new(knftables.FilterPriority)}
	tx := nft.NewTransaction()
	tx.Add(&knftables.Table{})
	tx.Add(chain)
	for _, addresses := range []string{
		// The range that most clouds use, then the addresses of Alibaba, Azure and Equinix.
		"ip daddr { 169.254.0.0/16, 100.100.100.200, 168.63.129.16, 192.80.8.124 }",
		// The addresses of AWS, Google, Oracle and Linode.
		"ip6 daddr { fd00:ec2::254, fd20:ce::254, fd00:c1::a9fe:a9fe, fd00:a9fe:a9fe::1 }",
	} {
		tx.Add(&knftables.Rule{Chain: chain.Name, Rule: addresses + " tcp dport != 53 drop"})
	}
	return nft.Run(ctx, tx)
}
