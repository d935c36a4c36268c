package payload

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Program is a program to append.
type Program struct {
	Name    string
	Version string
	Content []byte
}

// packer writes a file from its start to its trailer. The same input gives the same bytes.
type packer struct {
	out   io.Writer
	hash  hash.Hash
	size  int64
	index index
}

func newPacker(w io.Writer, executable io.Reader) (*packer, error) {
	p := &packer{out: w, hash: sha256.New()}
	size, err := io.Copy(p, executable)
	p.index = index{Version: formatVersion, ExecutableSize: size}
	return p, err
}

func (p *packer) Write(content []byte) (int, error) {
	p.hash.Write(content)
	p.size += int64(len(content))
	return p.out.Write(content)
}

func (p *packer) compress(name, version string, content io.Reader) (entry Entry, err error) {
	entry = Entry{Name: name, Version: version, Offset: p.size}
	encoder, err := zstd.NewWriter(p, zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return entry, err
	}
	sum := sha256.New()
	entry.Size, err = io.Copy(io.MultiWriter(encoder, sum), content)
	err = errors.Join(err, encoder.Close())
	entry.Stored, entry.SHA256 = p.size-entry.Offset, hex.EncodeToString(sum.Sum(nil))
	return entry, err
}

func (p *packer) finish() error {
	if err := p.index.checkNames(); err != nil {
		return err
	}
	p.index.SHA256 = hex.EncodeToString(p.hash.Sum(nil))
	raw, err := json.Marshal(p.index)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(raw)
	_, err = p.out.Write(slices.Concat(raw, binary.BigEndian.AppendUint64(nil, uint64(len(raw))), sum[:], []byte(magic)))
	return err
}

// Pack writes the executable with the programs appended.
func Pack(w io.Writer, executable io.Reader, programs []Program) error {
	p, err := newPacker(w, executable)
	if err != nil {
		return err
	}
	for _, program := range programs {
		entry, err := p.compress(program.Name, program.Version, bytes.NewReader(program.Content))
		if err != nil {
			return err
		}
		p.index.Entries = append(p.index.Entries, entry)
	}
	return p.finish()
}

// CopyOnto writes another executable with this payload appended, and with more image archives.
func (f *File) CopyOnto(w io.Writer, executable io.Reader, images []string) error {
	if err := f.verify(); err != nil {
		return err
	}
	p, err := newPacker(w, executable)
	if err != nil {
		return err
	}
	p.index.Entries, p.index.Images = slices.Clone(f.index.Entries), slices.Clone(f.index.Images)
	for _, entries := range [][]Entry{p.index.Entries, p.index.Images} {
		for i, entry := range entries {
			entries[i].Offset = p.size
			if _, err := io.Copy(p, io.NewSectionReader(f.file, entry.Offset, entry.Stored)); err != nil {
				return err
			}
		}
	}
	for _, path := range images {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		entry, err := p.compress(filepath.Base(path), "", file)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		p.index.Images = append(p.index.Images, entry)
	}
	return p.finish()
}

// OpenExecutable reads a program without the payload that it may have.
func OpenExecutable(path string) (io.ReadCloser, error) {
	f, err := Open(path)
	if errors.Is(err, ErrMissing) {
		return os.Open(path)
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(f.file, 0, f.index.ExecutableSize), f}, nil
}
