package helm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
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
	maxIndexSize = 64 << 20
	fetchTimeout = 2 * time.Minute
)

// Fetch returns the archive of a chart that is in a repository, in a registry or at a URL. A version that is empty or a range
// means the latest release that fits.
func Fetch(ctx context.Context, from registryproxy.Source, c v1.Chart) (archive []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if path, isOCI := strings.CutPrefix(c.Chart, "oci://"); isOCI {
		archive, err = fromRegistry(ctx, from, path, c.Version)
	} else {
		archive, err = fromRepository(ctx, &http.Client{Transport: from}, c)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch %s %s: %w", c.Chart, c.Version, err)
	}
	return archive, nil
}

// choose returns the index of the version that is asked for, or else of the latest that is in the range. It returns -1 if there is none.
func choose(versions []string, asked string) int {
	best := slices.IndexFunc(versions, func(v string) bool {
		return asked != "" && strings.TrimPrefix(v, "v") == strings.TrimPrefix(asked, "v")
	})
	within, err := semver.NewConstraint(cmp.Or(asked, "*"))
	if best >= 0 || err != nil {
		return best
	}
	var latest *semver.Version
	for i, text := range versions {
		if v, err := semver.NewVersion(text); err == nil && within.Check(v) && (latest == nil || v.GreaterThan(latest)) {
			best, latest = i, v
		}
	}
	return best
}

func fromRegistry(ctx context.Context, from registryproxy.Source, path, version string) (archive []byte, err error) {
	named, err := reference.ParseNamed(path)
	if err != nil {
		return nil, err
	}
	// A tag cannot hold "+", so Helm writes "_".
	if _, inexact := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); inexact != nil && reference.IsNameOnly(named) {
		tags, err := from.Tags(ctx, named)
		if err != nil {
			return nil, err
		}
		for i := range tags {
			tags[i] = strings.ReplaceAll(tags[i], "_", "+")
		}
		i := choose(tags, version)
		if i < 0 {
			return nil, fmt.Errorf("none of the registry's %d tags fits; correct the chart or its version", len(tags))
		}
		version = tags[i]
	}
	if reference.IsNameOnly(named) {
		if named, err = reference.WithTag(named, strings.ReplaceAll(version, "+", "_")); err != nil {
			return nil, err
		}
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

// indexEntry has only these fields, since one odd entry must not hide the others.
type indexEntry struct {
	Version, Digest string
	URLs            []string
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
	if c.Repository == "" {
		return get(c.Chart, MaxArchiveSize, "")
	}
	text, err := get("index.yaml", maxIndexSize, "")
	if err != nil {
		return nil, err
	}
	var index struct{ Entries map[string][]indexEntry }
	if yaml.Unmarshal(text, &index) != nil {
		return nil, errors.New("the repository's index.yaml is not an index of charts; check the address")
	}
	entries := slices.DeleteFunc(index.Entries[c.Chart], func(e indexEntry) bool { return len(e.URLs) == 0 })
	var versions []string
	for _, entry := range entries {
		versions = append(versions, entry.Version)
	}
	i := choose(versions, c.Version)
	switch {
	case i < 0:
		return nil, fmt.Errorf("the repository does not have it, and has %d other versions of that name; correct the chart or its version", len(entries))
	case strings.HasPrefix(entries[i].URLs[0], "oci://"):
		return nil, fmt.Errorf("it has moved to %s; give that as the chart, without its tag and without repository", entries[i].URLs[0])
	case entries[i].Digest == "":
		return get(entries[i].URLs[0], MaxArchiveSize, "")
	}
	return get(entries[i].URLs[0], MaxArchiveSize, digest.NewDigestFromEncoded(digest.SHA256, strings.TrimPrefix(entries[i].Digest, "sha256:")))
}

func readChecked(r io.Reader, limit int64, sum digest.Digest) ([]byte, error) {
	content, err := readlimit.All(r, limit)
	switch {
	case errors.Is(err, readlimit.TooLarge(limit)):
		return nil, fmt.Errorf("the answer is %w", readlimit.TooLarge(limit))
	case err != nil:
		return nil, err
	case sum != "" && (sum.Validate() != nil || sum.Algorithm().FromBytes(content) != sum):
		return nil, errors.New("what was sent does not match its digest; if you trust it, download the archive with `helm pull`, and name that file as the chart")
	}
	return content, nil
}
