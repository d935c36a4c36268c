package render

import (
	"cmp"
	"net/netip"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

// Etcd returns the process of a server's etcd member.
func (in Input) Etcd() Process {
	at := in.etcdFile
	clients, peers := layout.URL(in.Node.Address(), layout.EtcdClientPort), layout.URL(in.Node.Address(), layout.EtcdPeerPort)
	members, state := in.Node.Name+"="+peers, "new"
	if in.Node.Joins {
		// With "existing", the member never starts a cluster of its own, even if it has lost its data.
		members, state = cmp.Or(in.Node.EtcdPeers, members), "existing"
	}
	defaults := flags{
		"name":     in.Node.Name,
		"data-dir": in.Layout.EtcdDataDir,

		"listen-client-urls":          localURL(layout.EtcdClientPort) + "," + clients,
		"advertise-client-urls":       clients,
		"listen-peer-urls":            peers,
		"initial-advertise-peer-urls": peers,
		"initial-cluster":             members,
		"initial-cluster-state":       state,

		"client-cert-auth":      "true",
		"trusted-ca-file":       at("ca.crt"),
		"cert-file":             at("server.crt"),
		"key-file":              at("server.key"),
		"peer-client-cert-auth": "true",
		"peer-trusted-ca-file":  at("ca.crt"),
		"peer-cert-file":        at("peer.crt"),
		"peer-key-file":         at("peer.key"),

		"watch-progress-notify-interval": "5s",
	}
	if in.EtcdMetrics() {
		defaults["listen-metrics-urls"] = "http://" + netip.AddrPortFrom(in.Node.Address(), layout.EtcdMetricsPort).String()
	}
	extra, files := in.withProfileFlags(in.Profile().EtcdFlags, in.Config.Etcd.ExtraArgs)
	return Process{
		Name: component.Etcd, Path: filepath.Join(in.Layout.VersionDir(cmp.Or(in.HeldEtcd, in.Base().Build)), component.Etcd),
		Env: in.envOf(in.Config.Etcd), User: in.etcdUser(), Args: defaults.with(extra),
		Inputs: append([]string{at("ca.crt"), at("server.crt"), at("server.key"), at("peer.crt"), at("peer.key")}, files...),
	}
}

// EtcdMetrics reports whether etcd is to serve metrics.
func (in Input) EtcdMetrics() bool {
	return in.Config.Etcd.Metrics != nil && *in.Config.Etcd.Metrics || in.HasStack(component.MetricsStack)
}

func (in Input) etcdUser() string {
	if in.Profile().EtcdUser {
		return sysuser.Etcd
	}
	return ""
}

// etcdFile returns the path of one of etcd's certificates or keys. If etcd has its own user, the files are outside PKIDir, because
// root owns everything in PKIDir.
func (in Input) etcdFile(name string) string {
	if in.etcdUser() != "" {
		return filepath.Join(in.Layout.EtcdPKIDir, name)
	}
	return in.Layout.PKI("etcd/" + name)
}
