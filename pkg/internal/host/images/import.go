package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/diff"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Import reads an OCI or docker archive, plain or compressed with gzip or zstd, and returns the names
// of its images once pods can use them. An image without a name is named after the file.
func (s *Store) Import(ctx context.Context, file string, r io.Reader) ([]string, error) {
	return s.importSome(ctx, file, r, func(string, digest.Digest) bool { return true })
}

const pinLabel = "io.cri-containerd.pinned"

// choosy wraps containerd's image store, so that an import sets only the wanted names.
type choosy struct {
	images.Store
	wanted  func(name string, target digest.Digest) bool
	skipped map[string]bool
}

func (c choosy) Update(ctx context.Context, image images.Image, fields ...string) (images.Image, error) {
	if c.skipped[image.Name] = !c.wanted(image.Name, image.Target.Digest); c.skipped[image.Name] {
		return image, nil
	}
	return c.Store.Update(ctx, image, fields...)
}

func (s *Store) importSome(ctx context.Context, file string, r io.Reader, wanted func(name string, target digest.Digest) bool) ([]string, error) {
	naming := choosy{s.client.ImageService(), wanted, map[string]bool{}}
	importer, err := containerd.NewWithConn(s.conn, containerd.WithServices(containerd.WithImageStore(naming)))
	if err != nil {
		return nil, err
	}
	ctx, release, err := s.client.WithLease(namespaces.WithNamespace(ctx, Namespace))
	if err != nil {
		return nil, err
	}
	defer func() { _ = release(context.WithoutCancel(ctx)) }()

	plain, err := compression.DecompressStream(r)
	if err != nil {
		return nil, explain(err)
	}
	defer plain.Close()
	fallback := repositoryFor(file)
	imported, err := importer.Import(ctx, plain,
		containerd.WithImportPlatform(platforms.Default()),
		containerd.WithSkipMissing(), // `docker save` lists every platform and holds one
		containerd.WithImageLabels(map[string]string{"io.cri-containerd.image": "managed", pinLabel: "pinned"}),
		containerd.WithImageRefTranslator(func(ref string) string { return fullName(fallback, ref) }),
		containerd.WithDigestRef(func(d digest.Digest) string { return fallback + "@" + d.String() }),
		containerd.WithSkipDigestRef(func(name string) bool { return name != "" }))
	if err != nil {
		return nil, explain(err)
	}
	if len(imported) == 0 {
		return nil, explain(images.ErrEmptyWalk)
	}
	var names []string
	for _, image := range imported {
		if naming.skipped[image.Name] {
			continue
		} else if err := s.finish(ctx, image); err != nil {
			return nil, fmt.Errorf("%s: %w", image.Name, err)
		}
		names = append(names, image.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// finish unpacks an image durably to disk, and also gives it a name by digest for pods to use.
func (s *Store) finish(ctx context.Context, record images.Image) error {
	image := containerd.NewImageWithPlatform(s.client, record, platforms.Default())
	snapshotter, err := s.snapshotter(ctx)
	if err != nil {
		return err
	}
	if err := image.Unpack(ctx, snapshotter, containerd.WithUnpackApplyOpts(diff.WithSyncFs(true))); err != nil {
		// A name must not stand for an image that cannot run.
		_ = s.client.ImageService().Delete(ctx, record.Name)
		return fmt.Errorf("unpack it for linux/%s: %w", runtime.GOARCH, err)
	}
	config, err := image.Config(ctx)
	if err != nil {
		return err
	}
	if named, err := reference.ParseNormalizedNamed(record.Name); err == nil {
		byDigest := images.Image{Name: named.Name() + "@" + record.Target.Digest.String(), Target: record.Target, Labels: record.Labels}
		if _, err := s.client.ImageService().Create(ctx, byDigest); err != nil && !errdefs.IsAlreadyExists(err) {
			return err
		}
	}
	return s.awaitVisible(ctx, record.Name, config.Digest.String())
}

// snapshotter returns the name of the snapshotter that pods use. containerd names the snapshotter's directory after it.
func (s *Store) snapshotter(ctx context.Context) (string, error) {
	info, err := s.cri.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	for _, filesystem := range info.GetImageFilesystems() {
		if _, name, found := strings.Cut(filesystem.GetFsId().GetMountpoint(), "io.containerd.snapshotter.v1."); found {
			return name, nil
		}
	}
	return layout.Overlay, err
}

func explain(err error) error {
	if errors.Is(err, images.ErrEmptyWalk) {
		return fmt.Errorf("it holds no image for linux/%s; save it again for that platform", runtime.GOARCH)
	}
	if _, fromContainerd := status.FromError(err); fromContainerd || errdefs.IsUnavailable(err) || errdefs.IsCanceled(err) {
		return err
	}
	return fmt.Errorf("it is not a whole OCI or docker image archive (%w); copy it again, or make it with `docker save`", err)
}

// repositoryFor makes an image name from a file's name.
func repositoryFor(file string) string {
	stem, _, _ := strings.Cut(strings.ToLower(filepath.Base(file)), ".")
	stem = strings.Trim(regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(stem, "-"), "-")
	if stem == "" {
		stem = "imported"
	}
	return "localhost/" + stem
}

// fullName reads an OCI archive's ref.name, which some tools fill with a tag and others with a whole name.
func fullName(repository, ref string) string {
	if !strings.ContainsAny(ref, "/:@") {
		ref = repository + ":" + ref
	}
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return "" // named by digest instead
	}
	return named.String()
}
