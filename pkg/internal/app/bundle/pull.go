package bundle

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Pull fetches an image for this build's platform into an archive in dir, and returns its path. The image keeps its
// digest, so that pods may name it by that.
func Pull(ctx context.Context, from registryproxy.Source, name, dir string) (string, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("%.200q is not an image's name; write REGISTRY/PATH:TAG", name)
	}
	store, err := local.NewStore(filepath.Join(dir, "content"))
	if err != nil {
		return "", err
	}
	stem := strings.NewReplacer(".", "-", "_", "-").Replace(filepath.Base(named.Name()))
	path := filepath.Join(dir, fmt.Sprintf("%.50s-%.12s.tar", stem, digest.FromString(named.String()).Encoded()))
	here := platforms.Default()
	err = from.Read(ctx, named, func(ctx context.Context, top ocispec.Descriptor, fetcher remotes.Fetcher) error {
		children := images.LimitManifests(images.FilterPlatforms(images.ChildrenHandler(store), here), here, 1)
		if err := images.Dispatch(ctx, images.Handlers(remotes.FetchHandler(store, fetcher), children), nil, top); err != nil {
			return err
		} else if _, err := images.Manifest(ctx, store, top, here); err != nil {
			return fmt.Errorf("it has no image for %s", platforms.DefaultString())
		}
		return atomicfile.Write(path, 0o600, func(file *os.File) error {
			return archive.Export(ctx, store, file, archive.WithManifest(top, named.String()), archive.WithPlatform(here), archive.WithSkipMissing(store), archive.WithSkipDockerManifest())
		})
	})
	if err != nil {
		return "", fmt.Errorf("pull %s: %w", named, err)
	}
	return path, nil
}
