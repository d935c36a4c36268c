package render

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/backendlist"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// FilesOfView returns the files that depend on the cluster's membership. Their readers notice a change by themselves, so the node
// rewrites these files while it runs and restarts nothing.
func (in Input) FilesOfView() ([]File, error) {
	backends, err := in.backends()
	if err != nil || !in.isServer() {
		return []File{backends}, err
	}
	authorization, err := in.authorization()
	return []File{backends, authorization}, err
}

func (in Input) backendsPath() string { return filepath.Join(in.Layout.K8sConfigDir, "balancer.json") }

// BalancerPort is where the balancer listens.
func (in Input) BalancerPort() int { return cmp.Or(in.Config.BalancerPort, layout.DefaultBalancerPort) }

// Balancer is the process through which the node reaches the API servers.
func (in Input) Balancer() Process {
	at := in.Layout.PKI
	return Process{Name: component.Balancer, Path: in.program(component.Balancer), Env: in.env(), Args: flags{
		"listen": layout.Local(in.BalancerPort()), "backends": in.backendsPath(),
		"ca": at("ca.crt"), "cert": at(component.Balancer + ".crt"), "key": at(component.Balancer + ".key"),
	}.with(nil)}
}

func (in Input) backends() (File, error) {
	list := backendlist.List{Version: backendlist.Format, Servers: []string{}}
	if in.isServer() {
		list.Prefer = netip.AddrPortFrom(in.LocalAPI(), layout.APIPort).String()
	}
	for _, server := range in.View.Servers {
		if server.Name != in.Node.Name {
			list.Servers = append(list.Servers, netip.AddrPortFrom(server.Address, layout.APIPort).String())
		}
	}
	content, err := json.MarshalIndent(list, "", "  ")
	return File{Path: in.backendsPath(), Mode: 0o600, Content: append(content, '\n')}, err
}

func (in Input) hasAPIServerArg(prefix string) bool {
	return slices.ContainsFunc(in.Config.APIServer.ExtraArgs, func(arg string) bool { return strings.HasPrefix(arg, prefix) })
}
