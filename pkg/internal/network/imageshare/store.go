package imageshare

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	ctrimages "github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"keelson.dev/keelson/pkg/internal/host/images"
)

const maxManifestSize = 4 << 20

// store is this node's containerd.
type store struct {
	content content.Provider
	image   func(ctx context.Context, name string) (ctrimages.Image, error)
}

func (s store) serve(w http.ResponseWriter, r *http.Request, repository, reference string, isManifest bool) {
	ctx := namespaces.WithNamespace(r.Context(), images.Namespace)
	wanted := ocispec.Descriptor{Digest: digest.Digest(reference)}
	if wanted.Digest.Validate() != nil {
		tagged, err := s.image(ctx, repository+":"+reference)
		if wanted = tagged.Target; err != nil || !isManifest {
			http.NotFound(w, r)
			return
		}
	}
	blob, err := s.content.ReaderAt(ctx, wanted)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	defer blob.Close()
	if isManifest && wanted.MediaType == "" {
		wanted.MediaType = typeOf(io.NewSectionReader(blob, 0, min(blob.Size(), maxManifestSize)))
	}
	w.Header().Set("Content-Type", cmp.Or(wanted.MediaType, "application/octet-stream"))
	w.Header().Set("Docker-Content-Digest", wanted.Digest.String())
	http.ServeContent(w, r, "", time.Time{}, newChunked(blob))
}

// typeOf reads a manifest's type, which containerd does not keep with its content.
func typeOf(manifest io.Reader) string {
	var fields ocispec.Index
	if json.NewDecoder(manifest).Decode(&fields) != nil {
		return ""
	} else if fields.Manifests != nil {
		return cmp.Or(fields.MediaType, ocispec.MediaTypeImageIndex)
	}
	return cmp.Or(fields.MediaType, ocispec.MediaTypeImageManifest)
}

// chunked reads ahead, because each read of the store is a call to containerd.
type chunked struct {
	*io.SectionReader
	room, ahead []byte
}

func newChunked(blob content.ReaderAt) *chunked {
	return &chunked{SectionReader: io.NewSectionReader(blob, 0, blob.Size()), room: make([]byte, min(blob.Size(), 1<<20))}
}

func (c *chunked) Read(p []byte) (int, error) {
	if len(c.ahead) == 0 {
		n, err := c.SectionReader.Read(c.room)
		if c.ahead = c.room[:n]; n == 0 {
			return 0, err
		}
	}
	n := copy(p, c.ahead)
	c.ahead = c.ahead[n:]
	return n, nil
}

func (c *chunked) Seek(offset int64, whence int) (int64, error) {
	if whence == io.SeekCurrent {
		offset -= int64(len(c.ahead))
	}
	c.ahead = nil
	return c.SectionReader.Seek(offset, whence)
}
