package state

import (
	"errors"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/layout"
)

// CheckEtcd refuses a created node whose etcd data is gone. etcd would start an empty cluster in its place.
func CheckEtcd(l layout.Layout, record *Record) error {
	if wal := filepath.Join(l.EtcdDataDir, "member/wal"); record != nil && record.Created && isEmpty(wal) {
		return damaged(l.EtcdDataDir, errors.New(wal+" is missing or empty"), "", false)
	}
	return nil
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
