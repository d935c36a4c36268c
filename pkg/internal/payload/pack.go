package payload

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// Program is a program to append.
type Program struct {
	Name    string
	Version string
	Content []byte
}

// Pack writes the executable with the programs appended. The same input gives the same bytes.
func Pack(w io.Writer, executable io.Reader, programs []Program) error {
	hash := sha256.New()
	body := io.MultiWriter(w, hash)
	offset, err := io.Copy(body, executable)
	if err != nil {
		return err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		return err
	}
	defer encoder.Close()

	contents := index{Version: formatVersion, ExecutableSize: offset}
	for _, program := range programs {
		stored := encoder.EncodeAll(program.Content, nil)
		if _, err := body.Write(stored); err != nil {
			return err
		}
		sum := sha256.Sum256(program.Content)
		contents.Entries = append(contents.Entries, Entry{
			Name: program.Name, Version: program.Version, Offset: offset, Stored: int64(len(stored)),
			Size: int64(len(program.Content)), SHA256: hex.EncodeToString(sum[:]),
		})
		offset += int64(len(stored))
	}
	if err := contents.checkNames(); err != nil {
		return err
	}
	contents.SHA256 = hex.EncodeToString(hash.Sum(nil))

	raw, err := json.Marshal(contents)
	if err != nil {
		return err
	}
	sum := sha256.Sum256(raw)
	_, err = w.Write(slices.Concat(raw, binary.BigEndian.AppendUint64(nil, uint64(len(raw))), sum[:], []byte(magic)))
	return err
}
