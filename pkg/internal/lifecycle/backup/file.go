// Package backup saves a cluster as snapshots, keeps the snapshots in a directory and an S3 bucket, and restores etcd's data from a
// snapshot. It needs neither the API server nor the supervisor.
package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// A snapshot file holds, in order: a magic line, the Header as a line of JSON, an age file, and the SHA-256 of all three. The age
// file's passphrase is the recovery key. The age file holds the Manifest as a line of JSON and then etcd's own snapshot, compressed
// with zstd if the header says so.
const (
	format    = 1
	magic     = "keelson-snapshot\n"
	extension = ".snapshot"

	maxHeaderSize   = 4 << 10
	maxManifestSize = 64 << 20
	maxDatabaseSize = 64 << 30
	// The passphrase has 256 random bits, so stretching it adds nothing.
	workFactor = 10
)

// Reason is why a snapshot was saved.
type Reason string

// The reasons.
const (
	Scheduled Reason = "scheduled"
	Manual    Reason = "manual"
	Upgrade   Reason = "upgrade"
)

// Header is the part of a snapshot that can be read without the key. Its JSON is part of `keelson snapshot list`.
type Header struct {
	Format     int       `json:"format"`
	Cluster    string    `json:"cluster"`
	Node       string    `json:"node"`
	Reason     Reason    `json:"reason"`
	Created    time.Time `json:"created"`
	Version    string    `json:"version"`
	Kubernetes string    `json:"kubernetes"`
	Etcd       string    `json:"etcd"`
	Compressed bool      `json:"compressed"`
	// Branch distinguishes a cluster that was restored on a blank host from the cluster that saved the snapshot.
	Branch int64 `json:"branch,omitempty"`
}

// Manifest holds all of a cluster's state except etcd's data.
type Manifest struct {
	// Header is repeated here, where it cannot be changed unnoticed.
	Header  Header            `json:"header"`
	Fixed   clusterinfo.Fixed `json:"fixed"`
	View    clusterinfo.View  `json:"view"`
	Secrets map[string][]byte `json:"secrets"`
	Shared  map[string][]byte `json:"shared,omitempty"`
}

// ErrDamaged is wrapped by the error for a snapshot that has changed since it was written.
var ErrDamaged = errors.New("it is damaged or cut short; use another copy, or an older snapshot")

func write(w io.Writer, key pki.RecoveryKey, manifest Manifest, database io.Reader) error {
	sum := sha256.New()
	out := io.MultiWriter(w, sum)
	if _, err := io.WriteString(out, magic); err != nil {
		return err
	} else if err := json.NewEncoder(out).Encode(manifest.Header); err != nil {
		return err
	}
	recipient, err := age.NewScryptRecipient(key.Text())
	if err != nil {
		return err
	}
	recipient.SetWorkFactor(workFactor)
	sealed, err := age.Encrypt(out, recipient)
	if err != nil {
		return err
	}
	inner, finish := io.Writer(sealed), func() error { return nil }
	if manifest.Header.Compressed {
		packer, err := zstd.NewWriter(sealed, zstd.WithEncoderConcurrency(1))
		if err != nil {
			return err
		}
		inner, finish = packer, packer.Close
	}
	if err = json.NewEncoder(inner).Encode(manifest); err == nil {
		_, err = io.Copy(inner, database)
	}
	if err := cmp.Or(err, finish(), sealed.Close()); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

// readHeader returns the header, and how many bytes it takes.
func readHeader(r io.Reader) (header Header, size int64, err error) {
	start, err := io.ReadAll(io.LimitReader(r, maxHeaderSize))
	rest, ours := bytes.CutPrefix(start, []byte(magic))
	line, _, whole := bytes.Cut(rest, []byte("\n"))
	switch unreadable := json.Unmarshal(line, &header); {
	case err != nil:
		return header, 0, err
	case !ours:
		return header, 0, errors.New("it is not a snapshot of Keelson's; `keelson snapshot list` shows those")
	case header.Format > format:
		return header, 0, fmt.Errorf("it has format %d, and this build reads format %d; use the Keelson that saved it", header.Format, format)
	case !whole || unreadable != nil || header.Format < 1 || strings.ContainsFunc(fmt.Sprint(header), unicode.IsControl):
		return header, 0, ErrDamaged
	}
	return header, int64(len(magic) + len(line) + 1), nil
}

// File is an open snapshot that matches its checksum.
type File struct {
	Header
	file   *os.File
	sealed *io.SectionReader
}

// Open opens a snapshot and checks everything that can be checked without the key.
func Open(path string) (f *File, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	f = new(File)
	if f.file, err = os.Open(path); err != nil {
		return nil, err
	} else if err := f.check(info.Size() - sha256.Size); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *File) check(end int64) (err error) {
	var start int64
	if f.Header, start, err = readHeader(f.file); err != nil {
		return err
	} else if end < start {
		return ErrDamaged
	}
	sum, want := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(sum, io.NewSectionReader(f.file, 0, end)); err != nil {
		return err
	} else if _, err := f.file.ReadAt(want, end); err != nil {
		return err
	} else if !bytes.Equal(sum.Sum(nil), want) {
		return ErrDamaged
	}
	f.sealed = io.NewSectionReader(f.file, start, end-start)
	return nil
}

// Close releases the file.
func (f *File) Close() error { return f.file.Close() }

// Unseal decrypts the snapshot. It writes etcd's data to database, and returns the manifest.
func (f *File) Unseal(key pki.RecoveryKey, database io.Writer) (manifest Manifest, err error) {
	if key.Cluster() != f.Cluster {
		return manifest, fmt.Errorf("the recovery key is another cluster's, or mistyped; this snapshot is of the cluster %s, from %s", f.Cluster, f.Node)
	}
	identity, err := age.NewScryptIdentity(key.Text())
	if err != nil {
		return manifest, err
	}
	identity.SetMaxWorkFactor(workFactor)
	inner, err := age.Decrypt(io.NewSectionReader(f.sealed, 0, f.sealed.Size()), identity)
	if err != nil {
		return manifest, ErrDamaged
	}
	if f.Compressed {
		unpacker, err := zstd.NewReader(inner, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return manifest, err
		}
		defer unpacker.Close()
		inner = unpacker
	}
	decoder := json.NewDecoder(io.LimitReader(inner, maxManifestSize))
	if decoder.Decode(&manifest) != nil || !manifest.Header.Created.Equal(f.Created) {
		return Manifest{}, ErrDamaged
	}
	rest := bufio.NewReader(io.MultiReader(decoder.Buffered(), io.LimitReader(inner, maxDatabaseSize)))
	claimed := f.Header
	claimed.Created = manifest.Header.Created
	if end, _ := rest.ReadByte(); end != '\n' || claimed != manifest.Header {
		return Manifest{}, ErrDamaged
	}
	if _, err = rest.WriteTo(database); err != nil && !errors.As(err, new(*os.PathError)) {
		err = ErrDamaged
	}
	return manifest, err
}
