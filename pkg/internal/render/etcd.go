package render

import (
	"cmp"

	"keelson.dev/keelson/pkg/internal/layout"
)

// Etcd is a server's member.
func (in Input) Etcd() Process {
	at := in.Layout.PKI
	clients, peers := URL(in.Node.Address(), layout.EtcdClientPort), URL(in.Node.Address(), layout.EtcdPeerPort)
	members, state := in.Node.Name+"="+peers, "new"
	if in.Node.Joins {
		// So that even without its data it never starts a cluster of its own.
		members, state = cmp.Or(in.Node.EtcdPeers, members), "existing"
	}
	return Process{
		Name: Etcd, Path: in.program(Etcd), Env: in.env(),
		Inputs: []string{at("etcd/ca.crt"), at("etcd/server.crt"), at("etcd/server.key"), at("etcd/peer.crt"), at("etcd/peer.key")},
		Args: flags{
			"name":     in.Node.Name,
			"data-dir": in.Layout.EtcdDataDir,

			"listen-client-urls":          localURL(layout.EtcdClientPort) + "," + clients,
			"advertise-client-urls":       clients,
			"listen-peer-urls":            peers,
			"initial-advertise-peer-urls": peers,
			"initial-cluster":             members,
			"initial-cluster-state":       state,

			"client-cert-auth":      "true",
			"trusted-ca-file":       at("etcd/ca.crt"),
			"cert-file":             at("etcd/server.crt"),
			"key-file":              at("etcd/server.key"),
			"peer-client-cert-auth": "true",
			"peer-trusted-ca-file":  at("etcd/ca.crt"),
			"peer-cert-file":        at("etcd/peer.crt"),
			"peer-key-file":         at("etcd/peer.key"),

			"watch-progress-notify-interval": "5s",
		}.with(in.Config.Etcd.ExtraArgs),
	}
}
