package netpol

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// agnhostImage is an archive of an image with one file. The specs run only "/agnhost porter" and
// "/agnhost connect", so they need nothing else of the published image.
func agnhostImage(program, reference string) ([]byte, error) {
	tag, err := name.NewTag(reference)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var layer, archive bytes.Buffer
	files := tar.NewWriter(&layer)
	headerErr := files.WriteHeader(&tar.Header{Name: "agnhost", Mode: 0o755, Size: int64(len(content))})
	_, contentErr := files.Write(content)
	if err := errors.Join(headerErr, contentErr, files.Close()); err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}},
	})
	if err != nil {
		return nil, err
	}
	if image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer)); err != nil {
		return nil, err
	}
	err = tarball.Write(tag, image, &archive)
	return archive.Bytes(), err
}
