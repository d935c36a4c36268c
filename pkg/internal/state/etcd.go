package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/layout"
)

// CheckEtcd refuses a created node whose etcd data is gone. etcd would start an empty cluster in its place.
func CheckEtcd(l layout.Layout, record *Record) error {
	if record == nil || !record.Created {
		return nil
	}
	wal := filepath.Join(l.EtcdDataDir, "member/wal")
	entries, err := os.ReadDir(wal)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this as root", err)
	}
	// This is etcd's own test. The directory also holds a file that is only allocated ahead.
	if slices.ContainsFunc(entries, func(e os.DirEntry) bool { return filepath.Ext(e.Name()) == ".wal" }) {
		return nil
	}
	return damaged(l.EtcdDataDir, errors.New(wal+" is missing or empty"), "", false)
}

// SetAsideUnfinishedEtcd clears the way for etcd on a node that is not yet created. etcd cannot always
// start from what its own first start left half made, and no client has written to it.
func SetAsideUnfinishedEtcd(l layout.Layout) error {
	member := filepath.Join(l.EtcdDataDir, "member")
	if !exists(member) {
		return nil
	}
	if err := os.RemoveAll(l.UnfinishedEtcd); err != nil {
		return err
	}
	return durable.Rename(member, l.UnfinishedEtcd)
}
