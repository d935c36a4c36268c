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

// The record carries the SHA-256 of its own file, taken with zeros in the checksum's place.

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

// verify finds damage in a record's file. The first release wrote no checksum. Its files must have no unknown field, or
// damage to the word "checksum" would turn the check off.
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

// differByOneBit is how damage to a file without a checksum shows beside its copy.
func differByOneBit(path, duplicate string) bool {
	a, _ := readlimit.File(path, maxFileSize)
	b, _ := readlimit.File(duplicate, maxFileSize)
	differing := 0
	for i := range min(len(a), len(b)) {
		differing += bits.OnesCount8(a[i] ^ b[i])
	}
	return len(a) == len(b) && differing == 1
}
