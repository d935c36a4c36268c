// Command flannel is the baseline's pod network: flannel's own subnet manager, VXLAN backend and nftables rules.
// The published program is larger, since it also has backends for clouds, whose SDKs this module does without.
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"os"
	"sync"

	"github.com/flannel-io/flannel/pkg/backend"
	"github.com/flannel-io/flannel/pkg/backend/vxlan"
	"github.com/flannel-io/flannel/pkg/ip"
	"github.com/flannel-io/flannel/pkg/subnet/kube"
	"github.com/flannel-io/flannel/pkg/trafficmngr/nftables"
)

func main() { log.Fatal(run(context.Background())) }

func run(ctx context.Context) error {
	link, err := net.InterfaceByName("eth0")
	if err != nil {
		return err
	}
	subnets, err := kube.NewSubnetManager(ctx, "", "", "flannel.alpha.coreos.com", "/etc/kube-flannel/net-conf.json", false)
	if err != nil {
		return err
	}
	config, err := subnets.GetNetworkConfig(ctx)
	if err != nil {
		return err
	}
	address := net.ParseIP(os.Getenv("NODE_ADDRESS"))
	tunnel, err := vxlan.New(subnets, &backend.ExternalInterface{Iface: link, IfaceName: link.Name, IfaceAddr: address, ExtAddr: address})
	if err != nil {
		return err
	}
	network, err := tunnel.RegisterNetwork(ctx, new(sync.WaitGroup), config)
	if err != nil {
		return err
	}
	const resyncSeconds = 5
	rules, none := new(nftables.NFTablesManager), ip.IP6Net{}
	if err := rules.Init(ctx); err != nil {
		return err
	}
	if err := rules.SetupAndEnsureMasqRules(ctx, config.Network, ip.IP4Net{}, ip.IP4Net{}, none, none, none, network.Lease(), resyncSeconds, false); err != nil {
		return err
	}
	rules.SetupAndEnsureForwardRules(ctx, config.Network, none, resyncSeconds)
	network.Run(ctx)
	return errors.New("the backend has ended")
}
