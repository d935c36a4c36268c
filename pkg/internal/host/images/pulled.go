package images

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/distribution/reference"
	kubeletv1 "k8s.io/kubelet/config/v1beta1"
)

// Once the kubelet has pulled an image with a pod's Secret, it lets no other pod use that image without asking the registry, even if
// the image was also imported. Every pod must be able to use an imported image, so this file lifts that restriction.

// Repin pins the imported images that a pull has unpinned. It returns the names of all imported images, by id.
func (s *Store) Repin(ctx context.Context, recordPath string) (map[string][]string, error) {
	all, err := s.List(ctx)
	if err != nil {
		return nil, err
	}
	imported, names := readRecord(recordPath).Images, map[string][]string{}
	for _, image := range all {
		if imported[image.Name] != image.ID {
			continue
		}
		names[image.ID] = append(names[image.ID], image.Name)
		pinned := images.Image{Name: image.Name, Labels: map[string]string{pinLabel: "pinned"}}
		service, ctx := s.client.ImageService(), namespaces.WithNamespace(ctx, Namespace)
		if has, err := service.Get(ctx, image.Name); err == nil && has.Labels[pinLabel] == "" {
			if _, err := service.Update(ctx, pinned, "labels."+pinLabel); err != nil {
				return nil, err
			}
		}
	}
	return names, nil
}

// PullRecords is the directory in which the kubelet notes who may use each image that it has pulled.
func PullRecords(kubeletDir string) string { return filepath.Join(kubeletDir, "image_manager/pulled") }

// Unrestricted returns new contents, by path, for the kubelet's pull records that keep pods from using an imported image.
func Unrestricted(dir string, imported map[string][]string) map[string][]byte {
	changed := map[string][]byte{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		var pulled kubeletv1.ImagePulledRecord
		if content, err := os.ReadFile(path); err != nil || filepath.Ext(path) == ".tmp" || json.Unmarshal(content, &pulled) != nil {
			continue
		}
		open := false
		for _, name := range imported[pulled.ImageRef] {
			for _, spelling := range spellings(name) {
				if pulled.CredentialMapping == nil {
					pulled.CredentialMapping = map[string]kubeletv1.ImagePullCredentials{}
				}
				open = open || !pulled.CredentialMapping[spelling].NodePodsAccessible
				pulled.CredentialMapping[spelling] = kubeletv1.ImagePullCredentials{NodePodsAccessible: true}
			}
		}
		if open {
			changed[path], _ = json.Marshal(pulled) // it was just parsed from JSON
		}
	}
	return changed
}

// spellings returns the ways in which a pod may write an image's repository. The kubelet treats them as different repositories.
func spellings(image string) []string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return nil
	} else if reference.Domain(named) != "docker.io" {
		return []string{named.Name()}
	}
	return []string{named.Name(), reference.Path(named), reference.FamiliarName(named), "docker.io/" + reference.FamiliarName(named)}
}
