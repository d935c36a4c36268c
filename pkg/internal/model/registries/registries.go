// Package registries says where a node looks for an image: at which endpoints, in which order, under which name and with which
// credentials. It does no I/O.
package registries

import (
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// Any is the key of the entry that applies to every registry or host without its own entry.
	Any = "*"
	// DockerHub is the registry of an image whose name has none.
	DockerHub = "docker.io"

	// DockerHubHost is the host of Docker Hub's API.
	DockerHubHost = "registry-1.docker.io"
	// APIPath is where a registry has its API, unless an endpoint says otherwise.
	APIPath = "/v2"
)

// Config is a node's registries.yaml.
type Config struct {
	// Mirrors are keyed by the registry in an image's name. An empty entry keeps its registry from using the mirror of Any.
	Mirrors map[string]Mirror `json:"mirrors,omitempty"`
	// Hosts are keyed by the host that is called, with its port.
	Hosts map[string]Access `json:"hosts,omitempty"`
	// NoFallback keeps a node from asking the registry itself if that registry has a mirror.
	NoFallback bool `json:"noFallback,omitempty"`
}

// Mirror lists other places that have a registry's images.
type Mirror struct {
	Endpoints []Address `json:"endpoints,omitempty"`
	Rewrites  []Rewrite `json:"rewrites,omitempty"`
}

// Address is the root of a registry's API.
type Address struct {
	Scheme string `json:"scheme"`
	Host   string `json:"host"`
	// Path is escaped.
	Path string `json:"path"`
}

func (a Address) String() string { return a.Scheme + "://" + a.Host + a.Path }

// Prefix returns the part of the path that the registry counts as the start of each repository's name, as in /v2/PREFIX.
func (a Address) Prefix() string {
	if prefix, has := strings.CutPrefix(a.Path, APIPath+"/"); has {
		return prefix
	}
	return ""
}

// Rewrite changes the name of a repository.
type Rewrite struct {
	Pattern     *regexp.Regexp `json:"pattern"`
	Replacement string         `json:"replacement"`
}

// Access holds the credentials and TLS settings for a host.
type Access struct {
	// Secret is the user's password or, without a user, an identity token.
	User   string `json:"user,omitempty"`
	Secret string `json:"secret,omitempty"`

	// CA holds more certificates, in PEM.
	CA       string `json:"ca,omitempty"`
	CAFile   string `json:"caFile,omitempty"`
	CertFile string `json:"certFile,omitempty"`
	KeyFile  string `json:"keyFile,omitempty"`
	Insecure bool   `json:"insecure,omitempty"`
}

// Endpoint is one place to ask for a registry's images.
type Endpoint struct {
	// Name distinguishes the endpoint from the registry's other endpoints.
	Name string
	Address
	Access
	Rewrites []Rewrite
}

// Own is the Name of a registry's own endpoint.
const Own = "registry"

// Repository returns the endpoint's name for a repository. The first rewrite that changes the name wins.
func (e Endpoint) Repository(name string) string {
	for _, rewrite := range e.Rewrites {
		if changed := rewrite.Pattern.ReplaceAllString(name, rewrite.Replacement); changed != name {
			return changed
		}
	}
	return name
}

// Endpoints lists, in order, the endpoints that are asked for a registry's images. For Any, the registry's own endpoint has no host.
func (c Config) Endpoints(registry string) []Endpoint {
	all := c.all(registry)
	mirrors, own := all[:len(all)-1], all[len(all)-1]
	if c.NoFallback && len(mirrors) > 0 || slices.ContainsFunc(mirrors, func(e Endpoint) bool { return e.Address == own.Address && e.Rewrites == nil }) {
		return mirrors
	}
	return all
}

// Endpoint finds one of a registry's endpoints by name.
func (c Config) Endpoint(registry, name string) (Endpoint, bool) {
	for _, endpoint := range c.all(registry) {
		if endpoint.Name == name {
			return endpoint, true
		}
	}
	return Endpoint{}, false
}

// all lists a registry's mirrors, and then the registry's own endpoint.
func (c Config) all(registry string) (endpoints []Endpoint) {
	own, mirror := OwnAddress(registry), lookUp(c.Mirrors, registry)
	_, hasEntry := c.Mirrors[Canonical(registry)]
	for i, address := range mirror.Endpoints {
		endpoint := Endpoint{Name: "mirror-" + strconv.Itoa(i+1), Address: address, Access: lookUp(c.Hosts, address.Host)}
		// As in k3s, a registry that is the last entry of its own mirror list counts as the usual fallback, which has no rewrites.
		if lastResort := hasEntry && address == own && i == len(mirror.Endpoints)-1 && !c.NoFallback; !lastResort {
			endpoint.Rewrites = mirror.Rewrites
		}
		endpoints = append(endpoints, endpoint)
	}
	return append(endpoints, Endpoint{Name: Own, Address: own, Access: lookUp(c.Hosts, registry)})
}

// OwnAddress returns the address of the registry itself. For Any, the address has no host.
func OwnAddress(registry string) Address {
	own := Address{DefaultScheme(registry), registry, APIPath}
	switch Canonical(registry) {
	case DockerHub:
		own.Host = DockerHubHost
	case Any:
		own.Host = ""
	}
	return own
}

// Called lists the hosts of all mirrors' endpoints.
func (c Config) Called() (hosts []string) {
	for _, mirror := range c.Mirrors {
		for _, address := range mirror.Endpoints {
			hosts = append(hosts, address.Host)
		}
	}
	return hosts
}

// Access returns the credentials and TLS settings for a host.
func (c Config) Access(host string) Access { return lookUp(c.Hosts, host) }

func lookUp[T any](entries map[string]T, host string) T {
	if entry, found := entries[Canonical(host)]; found {
		return entry
	}
	return entries[Any]
}

// Canonical is the key of a host's entry. Docker Hub has three names.
func Canonical(host string) string {
	if host == DockerHubHost || host == "index.docker.io" {
		return DockerHub
	}
	return host
}

// IsLocal reports whether a host, with or without a port, is the node itself.
func IsLocal(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	address, _ := netip.ParseAddr(host)
	return host == "localhost" || address.IsLoopback()
}

// DefaultScheme returns the URL scheme for a host that is written without a scheme.
func DefaultScheme(host string) string {
	if _, port, _ := net.SplitHostPort(host); IsLocal(host) && port != "" && port != "443" {
		return "http"
	}
	return "https"
}
