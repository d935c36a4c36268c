package nodestate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// CheckEtcd refuses a created node whose etcd data is gone. etcd would start an empty cluster in its place.
func CheckEtcd(l layout.Layout, record *Record) error {
	if record == nil || !record.Created || record.Role == clusterinfo.Agent {
		return nil
	}
	wal := walDir(l)
	if _, err := os.ReadDir(wal); errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; run this as root", err)
	} else if HasEtcdData(l) {
		return nil
	}
	return fatal(health.CodeStateDamaged, l.EtcdDataDir+" is damaged: "+wal+" is missing or empty. Nothing was changed", EtcdRepair(l))
}

// EtcdRepair returns the advice for a server whose etcd data is damaged.
func EtcdRepair(l layout.Layout) string {
	// Older data must not be put back: a member that has forgotten what it acknowledged breaks the others.
	if len(LoadView(l).Servers) > 1 {
		return "run `keelson repair etcd`, which sets it aside and gets the data from the other servers"
	}
	return "choose from `keelson snapshot list` and run `keelson snapshot restore` with it, which sets it aside; or give up the cluster with `keelson reset`"
}

// EtcdDatabase is the path of etcd's database.
func EtcdDatabase(l layout.Layout) string { return etcdlog.Database(l.EtcdDataDir) }

func walDir(l layout.Layout) string { return filepath.Join(l.EtcdDataDir, "member/wal") }

// HasEtcdData reports whether etcd has data, by etcd's own test: a log segment exists. It is not enough that the log's directory has
// files, because etcd preallocates a file there.
func HasEtcdData(l layout.Layout) bool { return len(etcdlog.Segments(l.EtcdDataDir)) > 0 }

// SetAsideUnfinishedEtcd moves etcd's data away on a node that is not yet created. etcd cannot always start from the files of an
// interrupted first start, and no client has written to them yet.
func SetAsideUnfinishedEtcd(l layout.Layout) error {
	member := filepath.Join(l.EtcdDataDir, "member")
	if !exists(member) {
		return nil
	}
	if err := os.RemoveAll(l.UnfinishedEtcd); err != nil {
		return err
	}
	return atomicfile.Rename(member, l.UnfinishedEtcd)
}
