package helm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"helm.sh/helm/v4/pkg/registry"
	"helm.sh/helm/v4/pkg/repo/v1"
	"sigs.k8s.io/yaml"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

const (
	// MaxArchiveSize is more than fits into a release, because Helm keeps a release in a Secret.
	MaxArchiveSize = 1 << 20
	maxIndexSize   = 64 << 20
	fetchTimeout   = 2 * time.Minute
)

// Fetch returns the archive of a chart that is in a repository or a registry.
func Fetch(ctx context.Context, from registryproxy.Source, c v1.Chart) (archive []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if path, isOCI := strings.CutPrefix(c.Chart, "oci://"); isOCI {
		archive, err = fromRegistry(ctx, from, path+":"+strings.ReplaceAll(c.Version, "+", "_"))
	} else {
		archive, err = fromRepository(ctx, &http.Client{Transport: from}, c)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch %s %s: %w", c.Chart, c.Version, err)
	}
	return archive, nil
}

func fromRegistry(ctx context.Context, from registryproxy.Source, name string) (archive []byte, err error) {
	named, err := reference.ParseNamed(name)
	if err != nil {
		return nil, err
	}
	err = from.Read(ctx, named, func(ctx context.Context, top ocispec.Descriptor, fetcher remotes.Fetcher) error {
		get := func(blob ocispec.Descriptor) ([]byte, error) {
			body, err := fetcher.Fetch(ctx, blob)
			if err != nil {
				return nil, err
			}
			defer body.Close()
			return readChecked(body, MaxArchiveSize, blob.Digest)
		}
		var listed ocispec.Manifest
		text, err := get(top)
		if err != nil {
			return err
		}
		_ = json.Unmarshal(text, &listed) // then it has no layers
		i := slices.IndexFunc(listed.Layers, func(layer ocispec.Descriptor) bool {
			return layer.MediaType == registry.ChartLayerMediaType || layer.MediaType == registry.LegacyChartLayerMediaType
		})
		if i < 0 {
			return errors.New("that is not a Helm chart")
		}
		archive, err = get(listed.Layers[i])
		return err
	})
	return archive, err
}

func fromRepository(ctx context.Context, client *http.Client, c v1.Chart) ([]byte, error) {
	get := func(relative string, limit int64, sum digest.Digest) ([]byte, error) {
		address, err := repo.ResolveReferenceURL(c.Repository, relative)
		if err != nil {
			return nil, err
		}
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil {
			return nil, err
		}
		response, err := client.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return nil, fmt.Errorf("%s answers %s; check the address, and the host's entry under configs in registries.yaml", request.URL.Redacted(), response.Status)
		}
		return readChecked(response.Body, limit, sum)
	}
	text, err := get("index.yaml", maxIndexSize, "")
	if err != nil {
		return nil, err
	}
	// Only these fields, since one odd entry must not hide the others.
	var index struct {
		Entries map[string][]struct {
			Version, Digest string
			URLs            []string
		}
	}
	if yaml.Unmarshal(text, &index) != nil {
		return nil, errors.New("the repository's index.yaml is not an index of charts; check the address")
	}
	for _, entry := range index.Entries[c.Chart] {
		switch {
		case strings.TrimPrefix(entry.Version, "v") != strings.TrimPrefix(c.Version, "v"), len(entry.URLs) == 0:
			continue
		case strings.HasPrefix(entry.URLs[0], "oci://"):
			return nil, fmt.Errorf("it has moved to %s; give that as the chart, without its tag and without repository", entry.URLs[0])
		case entry.Digest == "":
			return get(entry.URLs[0], MaxArchiveSize, "")
		}
		return get(entry.URLs[0], MaxArchiveSize, digest.NewDigestFromEncoded(digest.SHA256, strings.TrimPrefix(entry.Digest, "sha256:")))
	}
	return nil, fmt.Errorf("the repository does not have it, and has %d other versions of that name; correct the chart or its version", len(index.Entries[c.Chart]))
}

func readChecked(r io.Reader, limit int64, sum digest.Digest) ([]byte, error) {
	content, err := readlimit.All(r, limit)
	switch {
	case errors.Is(err, readlimit.TooLarge(limit)):
		return nil, fmt.Errorf("the answer is %w", readlimit.TooLarge(limit))
	case err != nil:
		return nil, err
	case sum != "" && (sum.Validate() != nil || sum.Algorithm().FromBytes(content) != sum):
		return nil, errors.New("what was sent does not match its digest")
	}
	return content, nil
}
