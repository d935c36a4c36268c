package node

import (
	"context"
	"crypto/tls"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/ops/remote/gateway"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// A node's part in the commands that come from other hosts.

// holdChannel keeps an agent's channel open, also across reloads. Following the cluster reports it if no server answers.
func holdChannel(ctx context.Context, r *run) error {
	_ = r.clients.nodeAPI.ServeChannel(ctx, r.shared.jobs)
	return controller.ErrPending
}

func newGateway(latest func() *run, channels *nodeapi.Channels, certificate func() (*tls.Certificate, error)) *gateway.Gateway {
	first := latest()
	return &gateway.Gateway{
		Node: first.in.Record.NodeName, Own: first.shared.jobs, Channel: channels.To, Certificate: certificate, Plan: first.shared.build.Plan,
		Trail: supervise.LogPath(first.in.Layout.LogDir, "remote-audit"),
		Cluster: func() *gateway.Cluster {
			r := latest()
			contents := r.clients.cluster.Store.Last()
			api, err := kubernetes.NewForConfig(&rest.Config{Host: "https://" + layout.Local(r.desired.Input.BalancerPort()), Transport: r.clients.cluster.Config.Transport})
			if contents == nil || err != nil {
				return nil
			}
			return &gateway.Cluster{CA: r.desired.Input.Secrets.CA(), API: api, Contents: contents}
		},
	}
}
