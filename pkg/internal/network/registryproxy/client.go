package registryproxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"

	"keelson.dev/keelson/pkg/internal/model/registries"
)

const tokenTimeout = time.Minute

// client reads one repository at one endpoint.
type client struct {
	endpoint registries.Endpoint
	// repository is the repository's name at the endpoint, after any rewrite.
	repository string
	transport  *http.Transport
	http       *http.Client
	authorizer docker.Authorizer
}

func newClient(endpoint registries.Endpoint, repository string) (*client, error) {
	c := &client{endpoint: endpoint, repository: endpoint.Repository(repository)}
	if prefix := endpoint.Prefix(); prefix != "" {
		c.endpoint.Path, c.repository = registries.APIPath, prefix+"/"+c.repository
	}
	if named, err := reference.WithName("host.test/" + c.repository); err != nil || reference.Path(named) != c.repository {
		return nil, fmt.Errorf("%q is not a repository's name; correct the rewrite", c.repository)
	}
	config, err := TLS(endpoint.Access)
	if err != nil {
		return nil, err
	}
	c.transport = docker.DefaultHTTPTransport(config)
	c.transport.DisableCompression = true // a digest covers the bytes as they are stored
	c.http = &http.Client{Transport: c.transport}
	// Treat a registry on the node itself as containerd does.
	if endpoint.Name == registries.Own && registries.IsLocal(endpoint.Host) {
		config.InsecureSkipVerify = true
		if endpoint.Scheme == "http" {
			c.endpoint.Scheme, c.http.Transport = "https", docker.NewHTTPFallback(c.transport)
		}
	}
	c.authorizer = docker.NewDockerAuthorizer(docker.WithAuthClient(c.http), docker.WithAuthCreds(func(host string) (string, string, error) {
		if host != endpoint.Host { // send no credentials to a redirect's host
			return "", "", nil
		}
		return endpoint.User, endpoint.Secret, nil
	}))
	return c, nil
}

// TLS reads the files that a host's entry names.
func TLS(access registries.Access) (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: access.Insecure}
	if access.CAFile != "" {
		content, err := os.ReadFile(access.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			return nil, err
		} else if !config.RootCAs.AppendCertsFromPEM(content) {
			return nil, fmt.Errorf("ca_file: %s holds no certificate in PEM", access.CAFile)
		}
	}
	if access.CA != "" {
		if config.RootCAs == nil {
			var err error
			if config.RootCAs, err = x509.SystemCertPool(); err != nil {
				return nil, err
			}
		}
		if !config.RootCAs.AppendCertsFromPEM([]byte(access.CA)) {
			return nil, errors.New("the repository's CA is no certificate in PEM")
		}
	}
	if access.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(access.CertFile, cmp.Or(access.KeyFile, access.CertFile))
		if err != nil {
			return nil, fmt.Errorf("cert_file %s and its key: %w", access.CertFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// send requests an object of the repository, such as "manifests/v1", with the given headers unchanged.
func (c *client) send(ctx context.Context, method, object string, header http.Header) (*http.Response, error) {
	request, err := c.request(ctx, method, object, header)
	if err != nil {
		return nil, err
	}
	return c.http.Do(request)
}

func (c *client) request(ctx context.Context, method, object string, header http.Header) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.endpoint.String()+"/"+c.repository+"/"+object, nil)
	if err == nil {
		request.Header = header.Clone()
	}
	return request, err
}

// errSignIn means that the endpoint wants credentials, and did not accept the node's.
var errSignIn = errors.New("cannot sign in")

// signedIn is like send, but adds the node's credentials if the endpoint asks for them.
func (c *client) signedIn(ctx context.Context, method, object string, header http.Header) (*http.Response, error) {
	// Other requests share the token, so fetching it must not fail because this request has ended.
	forToken, cancel := context.WithTimeout(context.WithoutCancel(ctx), tokenTimeout)
	defer cancel()
	forToken = docker.WithScope(forToken, "repository:"+c.repository+":pull")
	// A registry's name may lead to another host, which asks for a token of its own.
	following := &http.Client{Transport: c.http.Transport, CheckRedirect: func(next *http.Request, before []*http.Request) error {
		if len(before) >= 10 {
			return errors.New("it redirects more than 10 times")
		}
		return c.authorizer.Authorize(forToken, next)
	}}
	var refusals []*http.Response
	for len(refusals) < 4 {
		request, err := c.request(ctx, method, object, header)
		if err != nil {
			return nil, err
		}
		if err := c.authorizer.Authorize(forToken, request); err != nil {
			return nil, fmt.Errorf("%w: %w", errSignIn, err)
		}
		response, err := following.Do(request)
		if err != nil || response.StatusCode != http.StatusUnauthorized {
			return response, err
		}
		discard(response)
		refusals = append(refusals, response)
		if err := c.authorizer.AddResponses(forToken, refusals); err != nil {
			return nil, fmt.Errorf("%w: %w", errSignIn, err)
		}
	}
	return nil, fmt.Errorf("%w: it answers 401 Unauthorized", errSignIn)
}

// discard drains and closes a response's body, so that the connection can be reused.
func discard(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
	response.Body.Close()
}
