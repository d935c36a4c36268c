// Package images assembles the node's own images, and imports image archives into containerd. It pins imported images, so that the
// kubelet's image garbage collection does not delete them.
package images

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Spec describes an image of at most one file.
type Spec struct {
	Name       string
	Entrypoint string
	// Program is the host file that the image holds at Entrypoint, if any.
	Program string
}

// Assembled holds images by name.
type Assembled map[string]v1.Image

// Assemble builds images in memory.
func Assemble(specs []Spec) (Assembled, error) {
	images := Assembled{}
	for _, spec := range specs {
		var err error
		if images[spec.Name], err = spec.assemble(); err != nil {
			return nil, fmt.Errorf("assemble %s: %w", spec.Name, err)
		}
	}
	return images, nil
}

// assemble builds the image. The image holds no timestamp or owner, so the same spec gives the same digest on every node.
func (s Spec) assemble() (v1.Image, error) {
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	header, content := &tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}, []byte(nil)
	config := v1.Config{}
	if s.Program != "" {
		var err error
		if content, err = os.ReadFile(s.Program); err != nil {
			return nil, err
		}
		header = &tar.Header{Name: strings.TrimPrefix(s.Entrypoint, "/"), Mode: 0o755, Size: int64(len(content))}
		config.User = "65535:65535"
	}
	if s.Entrypoint != "" {
		config.Entrypoint = []string{s.Entrypoint}
	}
	if err := files.WriteHeader(header); err != nil {
		return nil, err
	}
	if _, err := files.Write(content); err != nil {
		return nil, err
	}
	if err := files.Close(); err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Config: config, RootFS: v1.RootFS{Type: "layers"},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
}

// archive writes images, by name, as one archive.
func archive(images Assembled) (io.Reader, error) {
	tagged := map[name.Reference]v1.Image{}
	for text, image := range images {
		tag, err := name.NewTag(text)
		if err != nil {
			return nil, fmt.Errorf("image name %q: %w", text, err)
		}
		tagged[tag] = image
	}
	var out bytes.Buffer
	return &out, tarball.MultiRefWrite(tagged, &out)
}
