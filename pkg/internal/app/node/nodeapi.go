package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/ops/remote"
)

// serveNodeAPI opens a server's node API, and answers from the current reconcile run until ctx ends.
func serveNodeAPI(ctx context.Context, background *sync.WaitGroup, record nodestate.Record, current func() (*run, health.Phase)) error {
	latest := func() *run { r, _ := current(); return r }
	administered := func() *adminapi.Cluster {
		r := latest()
		if !r.reached(stepMembership) {
			return nil
		}
		secrets := r.desired.Input.Secrets
		return &adminapi.Cluster{Fixed: r.in.Record.Fixed, CA: secrets.CA(), RecoveryKey: secrets.RecoveryKey, Members: r.clients.cluster, Log: r.shared.log}
	}
	certificate := func() (*tls.Certificate, error) {
		input := &latest().desired.Input
		return input.Secrets.ServingCertificate(input.NodeAPI(), input.Key, time.Now())
	}
	channels := new(nodeapi.Channels)
	more := map[string]http.Handler{adminapi.Routes: adminapi.Handler(administered), "POST " + remote.TunnelRoute: newGateway(latest, channels, certificate)}
	addresses := []string{fmt.Sprintf(":%d", layout.NodeAPIPort)}
	if record.Bound {
		// Cluster API's providers come by a port-forward, which ends at the loopback address.
		addresses = []string{netip.AddrPortFrom(record.Address, layout.NodeAPIPort).String(), layout.Local(layout.NodeAPIPort)}
	}
	for _, address := range addresses {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return fmt.Errorf("open the node API: %w", err)
		}
		server := &nodeapi.Server{
			Cluster: func() *nodeapi.Cluster { return latest().cluster() }, More: more, Channels: channels, Certificate: certificate,
			Standing: func() (clusterinfo.Standing, *pki.Secrets) {
				r := latest()
				return r.restores().Standing(), r.desired.Input.Secrets
			},
			Executable: func() string { r := latest(); return launcher.Path(r.in.Layout, r.desired.Input.Base().Build) },
			Build:      func(id string) string { return launcher.Path(latest().in.Layout, id) },
		}
		background.Go(func() { server.Serve(ctx, listener) })
	}
	return nil
}
