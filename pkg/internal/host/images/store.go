package images

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Namespace is the containerd namespace that the kubelet uses.
const Namespace = "k8s.io"

// Store gives access to containerd's images.
type Store struct {
	conn   *grpc.ClientConn
	client *containerd.Client
	cri    runtimeapi.ImageServiceClient
}

// NewStore returns a Store that uses a connection to containerd. The caller still owns the connection.
func NewStore(conn *grpc.ClientConn) (*Store, error) {
	client, err := containerd.NewWithConn(conn)
	return &Store{conn: conn, client: client, cri: runtimeapi.NewImageServiceClient(conn)}, err
}

// Ensure imports each of the node's own images that is missing, different or not pinned.
func (s *Store) Ensure(ctx context.Context, images Assembled) error {
	missing := Assembled{}
	for name, image := range images {
		id, err := image.ConfigName()
		if err != nil {
			return err
		}
		if have := s.status(ctx, name); have.GetId() != id.String() || !have.GetPinned() {
			missing[name] = image
		}
	}
	if len(missing) == 0 {
		return nil
	}
	stream, err := archive(missing)
	if err == nil {
		_, err = s.Import(ctx, "keelson", stream)
	}
	return err
}

// Has reports whether a pod could run from the image without a pull.
func (s *Store) Has(ctx context.Context, name string) bool { return s.status(ctx, name) != nil }

// status returns nil for an image that the kubelet would not find.
func (s *Store) status(ctx context.Context, name string) *runtimeapi.Image {
	answer, _ := s.cri.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	return answer.GetImage()
}

// awaitVisible waits until containerd's CRI service sees the image. That service learns of an import from an event, a little later.
func (s *Store) awaitVisible(ctx context.Context, name, id string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for s.status(ctx, name).GetId() != id {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the kubelet to be able to see %s: %w", name, ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}

// Image is an image under one of its names. Its JSON is the output of `keelson image list`.
type Image struct {
	Name   string `json:"name"`
	ID     string `json:"id"`
	Size   uint64 `json:"size"`
	Pinned bool   `json:"pinned"`
}

// List returns the images that pods can use, by name.
func (s *Store) List(ctx context.Context) ([]Image, error) {
	answer, err := s.cri.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	if err != nil {
		return nil, fmt.Errorf("list images: %w", err)
	}
	list := []Image{}
	for _, image := range answer.GetImages() {
		names := image.GetRepoTags()
		if len(names) == 0 {
			names = image.GetRepoDigests()
		}
		if len(names) == 0 {
			names = []string{image.GetId()}
		}
		for _, name := range names {
			list = append(list, Image{Name: name, ID: image.GetId(), Size: image.GetSize(), Pinned: image.GetPinned()})
		}
	}
	slices.SortFunc(list, func(a, b Image) int { return strings.Compare(a.Name, b.Name) })
	return list, nil
}
