package registryproxy

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"keelson.dev/keelson/pkg/internal/model/registries"
)

// Answer is one endpoint's response to a request for an image. Its JSON is part of `keelson image check`.
type Answer struct {
	Endpoint string `json:"endpoint"`
	// Repository is the name that was asked for, after any rewrite.
	Repository string `json:"repository"`
	Found      bool   `json:"found"`
	Digest     string `json:"digest,omitempty"`
	// Problem says why the image was not found.
	Problem string `json:"problem,omitempty"`
}

// Check asks every endpoint that a pull may ask, and returns the answers in the order in which a pull tries the endpoints.
func (s Source) Check(ctx context.Context, image reference.Named) []Answer {
	endpoints := s.Config.Endpoints(reference.Domain(image))
	answers := make([]Answer, len(endpoints))
	var asking sync.WaitGroup
	for i, endpoint := range endpoints {
		asking.Go(func() {
			answer := Answer{Endpoint: endpoint.String(), Repository: endpoint.Repository(reference.Path(image))}
			var err error
			answer.Digest, err = s.ask(ctx, endpoint, image)
			if answer.Found = err == nil; err != nil {
				answer.Problem = explain(endpoint, err)
			}
			answers[i] = answer
		})
	}
	asking.Wait()
	return answers
}

func (s Source) ask(ctx context.Context, endpoint registries.Endpoint, image reference.Named) (digest string, err error) {
	c, err := newClient(endpoint, reference.Path(image))
	if err != nil {
		return "", err
	}
	c.transport.Proxy = s.proxy
	defer c.transport.CloseIdleConnections()
	version := "latest"
	if pinned, ok := image.(reference.Digested); ok {
		version = pinned.Digest().String()
	} else if tagged, ok := image.(reference.Tagged); ok {
		version = tagged.Tag()
	}
	object := "manifests/" + version + c.namespaceQuery(reference.Domain(image))
	header := http.Header{"Accept": {strings.Join([]string{
		ocispec.MediaTypeImageIndex, ocispec.MediaTypeImageManifest, images.MediaTypeDockerSchema2ManifestList, images.MediaTypeDockerSchema2Manifest,
	}, ", ")}}
	// HEAD first, which does not count against a registry's limit on pulls.
	for _, method := range []string{http.MethodHead, http.MethodGet} {
		response, err := c.signedIn(ctx, method, object, header)
		if err != nil {
			return "", err
		}
		response.Body.Close()
		switch code := response.StatusCode; {
		case code == http.StatusOK && strings.HasPrefix(response.Header.Get("Content-Type"), "text/html"):
			return "", errors.New("it answers with a web page; an endpoint's path must be that of the API, which usually starts with /v2")
		case code == http.StatusOK:
			return response.Header.Get("Docker-Content-Digest"), nil
		case code != http.StatusMethodNotAllowed:
			return "", errors.New(response.Status)
		}
	}
	return "", errors.New("it allows neither HEAD nor GET")
}

func explain(endpoint registries.Endpoint, err error) string {
	if errors.Is(err, errSignIn) && endpoint.Secret == "" {
		return err.Error() + "; configs has no auth for " + endpoint.Host
	} else if failed, ok := errors.AsType[*url.Error](err); ok && !errors.Is(err, errSignIn) {
		return failed.Err.Error() // without the URL, which is printed beside it
	}
	return err.Error()
}
