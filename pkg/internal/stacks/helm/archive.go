package helm

import (
	"errors"
	"slices"

	"github.com/opencontainers/go-digest"
)

const (
	// MaxArchiveSize is Helm's own limit for a chart, which it applies after unpacking.
	MaxArchiveSize = 100 << 20
	// partSize leaves room in a Secret for a release's values.
	partSize = 512 << 10
)

// SetArchive gives the release its chart. A large archive is left out of the release's JSON, and must be stored in parts.
func (r *Release) SetArchive(archive []byte) {
	if r.Archive, r.Parts, r.Large = archive, nil, nil; len(archive) > partSize {
		r.Archive, r.Large = nil, archive
		for _, part := range r.Split() {
			r.Parts = append(r.Parts, digest.FromBytes(part))
		}
	}
}

// Split returns the parts of a large archive that is at hand.
func (r Release) Split() [][]byte { return slices.Collect(slices.Chunk(r.Large, partSize)) }

func (r Release) archive() ([]byte, error) {
	if len(r.Parts) == 0 {
		return r.Archive, nil
	} else if r.Large == nil {
		return nil, errors.New("its archive has not been read from the cluster")
	}
	return r.Large, nil
}
