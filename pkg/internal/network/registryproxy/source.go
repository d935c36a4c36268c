package registryproxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/sirupsen/logrus"
	"golang.org/x/net/http/httpproxy"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/registries"
)

// Source reads from registries as a node's pulls do, for callers other than containerd.
type Source struct {
	Config  registries.Config
	Proxies *httpproxy.Config
	// ForAllHosts, if set, holds the credentials and certificates for every plain web server.
	ForAllHosts *registries.Access
}

// NewSource returns a Source that uses the config's proxies, or else the environment's.
func NewSource(config registries.Config, given v1.Proxy) Source {
	proxies := httpproxy.FromEnvironment()
	proxies.HTTPProxy, proxies.HTTPSProxy = cmp.Or(given.HTTP, proxies.HTTPProxy), cmp.Or(given.HTTPS, proxies.HTTPSProxy)
	proxies.NoProxy = cmp.Or(strings.Join(given.NoProxy, ","), proxies.NoProxy)
	return Source{Config: config, Proxies: proxies}
}

func (s Source) proxy(r *http.Request) (*url.URL, error) { return s.Proxies.ProxyFunc()(r.URL) }

// Read calls use with each endpoint that has the image, until a call succeeds.
func (s Source) Read(ctx context.Context, image reference.Named, use func(context.Context, ocispec.Descriptor, remotes.Fetcher) error) error {
	ctx = log.WithLogger(ctx, logrus.NewEntry(new(logrus.Logger))) // a zero logger logs only panics
	var errs []error
	for _, endpoint := range s.Config.Endpoints(reference.Domain(image)) {
		err := s.readAt(ctx, endpoint, image, use)
		if err == nil {
			return nil
		}
		errs = append(errs, fmt.Errorf("%s: %s", endpoint.Address, explain(endpoint, err)))
	}
	return errors.Join(errs...)
}

func (s Source) readAt(ctx context.Context, endpoint registries.Endpoint, image reference.Named, use func(context.Context, ocispec.Descriptor, remotes.Fetcher) error) error {
	c, err := newClient(endpoint, reference.Path(image))
	if err != nil {
		return err
	}
	c.transport.Proxy = s.proxy
	defer c.transport.CloseIdleConnections()
	resolver := docker.NewResolver(docker.ResolverOptions{Hosts: func(string) ([]docker.RegistryHost, error) {
		return []docker.RegistryHost{{
			Client: c.http, Authorizer: c.authorizer, Scheme: c.endpoint.Scheme, Host: c.endpoint.Host, Path: c.endpoint.Path,
			Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		}}, nil
	}})
	version := reference.TagNameOnly(image).String()[len(image.Name()):]
	name, top, err := resolver.Resolve(ctx, reference.Domain(image)+"/"+c.repository+version)
	if err != nil {
		return err
	}
	fetcher, err := resolver.Fetcher(ctx, name)
	if err != nil {
		return err
	}
	return use(ctx, top, fetcher)
}

// Tags lists a repository's tags, at the first endpoint that has them.
func (s Source) Tags(ctx context.Context, repository reference.Named) ([]string, error) {
	var errs []error
	for _, endpoint := range s.Config.Endpoints(reference.Domain(repository)) {
		tags, err := s.tagsAt(ctx, endpoint, repository)
		if err == nil {
			return tags, nil
		}
		errs = append(errs, fmt.Errorf("%s: %s", endpoint.Address, explain(endpoint, err)))
	}
	return nil, errors.Join(errs...)
}

func (s Source) tagsAt(ctx context.Context, endpoint registries.Endpoint, repository reference.Named) (tags []string, err error) {
	const maxPages, maxPageSize = 100, 4 << 20
	c, err := newClient(endpoint, reference.Path(repository))
	if err != nil {
		return nil, err
	}
	c.transport.Proxy = s.proxy
	defer c.transport.CloseIdleConnections()
	object := "tags/list"
	for range maxPages {
		response, err := c.signedIn(ctx, http.MethodGet, object, http.Header{})
		if err != nil {
			return nil, err
		}
		var page struct{ Tags []string }
		err = json.NewDecoder(io.LimitReader(response.Body, maxPageSize)).Decode(&page)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			return nil, errors.New(response.Status)
		} else if tags = append(tags, page.Tags...); err != nil || response.Header.Get("Link") == "" || len(page.Tags) == 0 {
			return tags, err
		}
		object = "tags/list?last=" + url.QueryEscape(tags[len(tags)-1])
	}
	return nil, errors.New("it has too many tags; give the exact version")
}

// RoundTrip sends a request to a plain web server, with the certificates and password from that host's entry.
func (s Source) RoundTrip(request *http.Request) (*http.Response, error) {
	access := s.Config.Access(request.URL.Host)
	_, own := s.Config.Hosts[request.URL.Host]
	if s.ForAllHosts != nil {
		access, own = *s.ForAllHosts, true
	}
	config, err := TLS(access)
	if err != nil {
		return nil, err
	}
	// Send a password only from the host's own entry. The entry for all hosts is meant for registries, and a chart index can point
	// anywhere.
	if own && access.User != "" {
		request = request.Clone(request.Context())
		request.SetBasicAuth(access.User, access.Secret)
	}
	return (&http.Transport{TLSClientConfig: config, Proxy: s.proxy, DisableKeepAlives: true, DisableCompression: true}).RoundTrip(request)
}
