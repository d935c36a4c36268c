package images

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/distribution/reference"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Inventory is what decides whether an image may be deleted.
type Inventory struct {
	Images []Image
	// OwnPrefix starts the names of the images that the node assembles.
	OwnPrefix string

	// usedBy names a container of each image that has one, by the image's id or digest.
	usedBy map[string]string
	record record
	// hasFile reports whether a dropped archive is still there.
	hasFile func(path string) bool
}

// Inventory looks at the node's images and containers. recordPath is the record of imports.
func (s *Store) Inventory(ctx context.Context, recordPath, ownPrefix string) (Inventory, error) {
	in := Inventory{OwnPrefix: ownPrefix, usedBy: map[string]string{}, record: readRecord(recordPath), hasFile: func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}}
	containers, err := runtimeapi.NewRuntimeServiceClient(s.conn).ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	if err != nil {
		return in, fmt.Errorf("list containers: %w", err)
	}
	for _, c := range containers.GetContainers() {
		pod := c.GetLabels()["io.kubernetes.pod.namespace"] + "/" + c.GetLabels()["io.kubernetes.pod.name"]
		if image := s.status(ctx, c.GetImageRef()); image != nil {
			in.usedBy[image.GetId()] = pod
		}
	}
	in.Images, err = s.List(ctx)
	return in, err
}

// Choose returns the image with a name, or says why it may not be deleted.
func (in Inventory) Choose(name string) (Image, error) {
	whole := name
	if named, err := reference.ParseDockerRef(name); err == nil {
		whole = named.String()
	}
	i := slices.IndexFunc(in.Images, func(image Image) bool { return image.Name == whole || image.Name == name })
	if i < 0 {
		return Image{}, fmt.Errorf("this node has no image %.200q; see `keelson image list`", name)
	}
	image := in.Images[i]
	if strings.HasPrefix(image.Name, in.OwnPrefix) {
		return image, fmt.Errorf("%s is one of the node's own images, and stays", image.Name)
	} else if pod := in.usedBy[image.ID]; pod != "" {
		return image, fmt.Errorf("the pod %s uses %s; delete that pod first", pod, image.Name)
	}
	for _, path := range slices.Sorted(maps.Keys(in.record.Archives)) {
		if _, has := in.record.Archives[path].Targets[image.Name]; has && in.hasFile(path) {
			return image, fmt.Errorf("%s would be imported again from %s; delete that archive first", image.Name, path)
		}
	}
	return image, nil
}

// Unused lists the images that were pulled and that no container uses. Imported images stay, because no registry may have them.
func (in Inventory) Unused() []Image {
	kept := map[string]bool{}
	for _, image := range in.Images {
		kept[image.ID] = kept[image.ID] || image.Pinned || in.record.Images[image.Name] == image.ID || in.usedBy[image.ID] != "" || strings.HasPrefix(image.Name, in.OwnPrefix)
	}
	return slices.DeleteFunc(slices.Clone(in.Images), func(image Image) bool { return kept[image.ID] })
}

// Remove deletes one name of an image, and the image with its last name.
func (s *Store) Remove(ctx context.Context, image Image) error {
	all, err := s.List(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(other Image) bool { return other.ID == image.ID && other.Name != image.Name }) {
		if err = s.client.ImageService().Delete(namespaces.WithNamespace(ctx, Namespace), image.Name); err == nil {
			err = s.awaitVisible(ctx, image.Name, "")
		}
	} else {
		_, err = s.cri.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: image.ID}})
	}
	if err != nil {
		return fmt.Errorf("delete %s: %w", image.Name, err)
	}
	return nil
}
