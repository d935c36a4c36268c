package nodestate

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math/bits"
	"strings"

	kubejson "sigs.k8s.io/json"

	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

// The record holds the SHA-256 of its own file, computed with zeros in place of the checksum.

var errChecksum = errors.New("it does not match its checksum")

func blankChecksum() string { return strings.Repeat("0", 2*sha256.Size) }

// checksumIn returns the part of a record's file that holds the checksum, or nil.
func checksumIn(content []byte) []byte {
	_, rest, found := bytes.Cut(content, []byte("\n  \"checksum\": \""))
	if !found || len(rest) < 2*sha256.Size {
		return nil
	}
	return rest[:2*sha256.Size]
}

// withChecksum returns a record's file with the checksum that it should have.
func withChecksum(content []byte) []byte {
	content = bytes.Clone(content)
	place := checksumIn(content)
	copy(place, blankChecksum())
	sum := sha256.Sum256(content)
	hex.Encode(place, sum[:])
	return content
}

// verify detects damage in a record's file. The first release wrote no checksum, so a file without a checksum is accepted, but only if
// it has no unknown field. Otherwise damage to the word "checksum" would turn the check off.
func verify(content []byte) error {
	if checksumIn(content) != nil {
		if !bytes.Equal(withChecksum(content), content) {
			return errChecksum
		}
		return nil
	}
	var record Record
	unknown, err := kubejson.UnmarshalStrict(content, &record)
	if err == nil && record.Version <= recordFormat && (len(unknown) > 0 || record.Checksum != "") {
		return errChecksum
	}
	return nil
}

// differByOneBit reports whether a file and its copy differ by exactly one bit. That reveals damage to a file that has no checksum.
func differByOneBit(path, duplicate string) bool {
	a, _ := readlimit.File(path, maxFileSize)
	b, _ := readlimit.File(duplicate, maxFileSize)
	differing := 0
	for i := range min(len(a), len(b)) {
		differing += bits.OnesCount8(a[i] ^ b[i])
	}
	return len(a) == len(b) && differing == 1
}
