// Package payload owns the format of the programs that are appended to the executable, and installs them on a node. The binary holds,
// in order: the executable, one zstd stream per program or image archive, a JSON index, and a trailer. The trailer holds the index's
// length, the index's SHA-256 and a magic string.
package payload

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
)

const (
	formatVersion = 1
	magic         = "KEELSON-PAYLOAD\n"
	trailerSize   = int64(8 + sha256.Size + len(magic))
	maxIndexSize  = 1 << 20
)

// ErrMissing means that the executable has nothing appended.
var ErrMissing = errors.New("this binary has no payload: it was cut short, stripped, or built without `make build` or `keelson bundle`")

// ErrDamaged means that the binary does not match its checksums.
var ErrDamaged = errors.New("the keelson binary is damaged")

// Entry is one appended program or image archive.
type Entry struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Offset  int64  `json:"offset"`
	Stored  int64  `json:"stored"` // compressed bytes
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256"` // of the program itself
}

type index struct {
	Version        int     `json:"version"`
	ExecutableSize int64   `json:"executableSize"`
	SHA256         string  `json:"sha256"` // of everything before the index
	Entries        []Entry `json:"entries"`
	Images         []Entry `json:"images,omitempty"`
}

// File is an open executable with its payload.
type File struct {
	file     *os.File
	id       string
	size     int64
	bodySize int64
	index    index
}

// Self is the running executable, even if its path has been replaced since.
const Self = "/proc/self/exe"

// OpenSelf opens the running executable.
func OpenSelf() (*File, error) { return Open(Self) }

// Open reads and checks the index of the executable at path.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{file: file}
	if err := f.readIndex(); err != nil {
		file.Close()
		return nil, err
	}
	return f, nil
}

func (f *File) readIndex() error {
	info, err := f.file.Stat()
	if err != nil {
		return err
	}
	f.size = info.Size()
	trailer := make([]byte, trailerSize)
	if _, err := f.file.ReadAt(trailer, f.size-trailerSize); err != nil || !bytes.HasSuffix(trailer, []byte(magic)) {
		return ErrMissing
	}
	length := binary.BigEndian.Uint64(trailer)
	if length > maxIndexSize || int64(length) > f.size-trailerSize {
		return damaged("its index has an impossible length")
	}
	f.bodySize = f.size - trailerSize - int64(length)
	raw := make([]byte, length)
	if _, err := f.file.ReadAt(raw, f.bodySize); err != nil {
		return err
	}
	sum := sha256.Sum256(raw)
	if !bytes.Equal(sum[:], trailer[8:8+sha256.Size]) || json.Unmarshal(raw, &f.index) != nil {
		return damaged("its index does not match its checksum")
	}
	if f.index.Version != formatVersion {
		return fmt.Errorf("the payload has format %d, and this build reads format %d", f.index.Version, formatVersion)
	}
	if err := f.index.checkNames(); err != nil {
		return damaged(err.Error())
	}
	f.id = hex.EncodeToString(sum[:8])
	return nil
}

// checkNames makes sure that Install writes each program to a separate file inside its directory.
func (x index) checkNames() error {
	taken := map[string]bool{Executable: true}
	for _, entry := range x.Entries {
		switch name := entry.Name; {
		case !filepath.IsLocal(name) || filepath.Base(name) != name || name == ".":
			return fmt.Errorf("%q is no name for a program", name)
		case taken[name]:
			return fmt.Errorf("the name %q is taken twice", name)
		}
		taken[entry.Name] = true
	}
	return nil
}

func damaged(why string) error {
	return fmt.Errorf("%w: %s; copy it to this host again", ErrDamaged, why)
}

// ID identifies the build. It changes with any byte of the executable or the payload.
func (f *File) ID() string { return f.id }

// IsID reports whether text has the form of a build id, and so is safe in a path.
func IsID(text string) bool { return len(text) == 16 && strings.Trim(text, "0123456789abcdef") == "" }

// Entries lists the appended programs.
func (f *File) Entries() []Entry { return f.index.Entries }

// Images lists the appended image archives.
func (f *File) Images() []Entry { return f.index.Images }

// Close releases the file.
func (f *File) Close() error { return f.file.Close() }

// Extract writes the named program to w. If Extract fails, the caller must discard what was written.
func (f *File) Extract(name string, w io.Writer) error {
	for _, entry := range f.index.Entries {
		if entry.Name == name {
			return f.Unpack(entry, w)
		}
	}
	return fmt.Errorf("the payload holds no program %q", name)
}

// Unpack is Extract for any entry.
func (f *File) Unpack(entry Entry, w io.Writer) error {
	stream, err := zstd.NewReader(io.NewSectionReader(f.file, entry.Offset, entry.Stored), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer stream.Close()
	sum, err := digest(io.TeeReader(io.LimitReader(stream, entry.Size), w))
	if errors.As(err, new(*os.PathError)) {
		return err
	} else if err != nil || sum != entry.SHA256 {
		return damaged(entry.Name + " does not match its checksum")
	}
	return nil
}

// verify checks every byte of the binary.
func (f *File) verify() error {
	sum, err := digest(io.NewSectionReader(f.file, 0, f.bodySize))
	if err == nil && sum != f.index.SHA256 {
		return damaged("it does not match its checksum")
	}
	return err
}

// digest returns the SHA-256 of a stream. Its buffer also sets the size of the writes that unpack a program. Linux caches the pages of
// one write as a unit, so after larger writes it could not evict the code that the program never runs.
func digest(r io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.CopyBuffer(hash, struct{ io.Reader }{r}, make([]byte, 32<<10))
	return hex.EncodeToString(hash.Sum(nil)), err
}

// IsSelf reports whether path is the binary that this process runs.
func IsSelf(path string) bool {
	self, selfErr := os.Stat(Self)
	other, otherErr := os.Stat(path)
	return selfErr == nil && otherErr == nil && os.SameFile(self, other)
}
