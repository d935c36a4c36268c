package nodestate

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

// LoadNodeKey returns the node's key, or a new key if the record does not name a key yet.
func LoadNodeKey(l layout.Layout, record *Record) (*pki.NodeKey, error) {
	read := func(path string) (*pki.NodeKey, error) {
		content, err := readlimit.File(path, maxFileSize)
		if err != nil {
			return nil, err
		}
		key, err := pki.ParseNodeKey(content)
		if err == nil && key.ID != record.KeyID {
			err = errors.New("it is another node's key")
		}
		return key, err
	}
	if record == nil || record.KeyID == "" {
		return pki.NewNodeKey()
	}
	key, err := read(l.NodeKey)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as root", err)
	} else if err != nil {
		duplicate := l.PKI(filepath.Base(l.NodeKey))
		_, copyErr := read(duplicate)
		return nil, damaged(l.NodeKey, err, duplicate, copyErr == nil)
	}
	return key, nil
}

// SaveIdentity stores the record and the node's key. The record names the key only after the key is on disk.
func SaveIdentity(l layout.Layout, record *Record, key *pki.NodeKey) error {
	if err := record.Save(l); err != nil || record.KeyID == key.ID {
		return err
	}
	if err := atomicfile.WriteFile(l.NodeKey, key.PEM, 0o600); err != nil {
		return err
	}
	record.KeyID = key.ID
	return record.Save(l)
}
