// Package etcdlog reads an etcd member's files without running etcd: how far the write-ahead log goes, and when the log last grew. It
// runs in etcd's own process before etcd starts, so it must not rely on Keelson's package-level variables.
package etcdlog

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

// Shortened starts the message about a log that has lost its end.
const Shortened = "the write-ahead log is cut short"

// Segments lists the files of the log in a data directory, the oldest first.
func Segments(dir string) (paths []string) {
	entries, _ := os.ReadDir(filepath.Join(dir, "member/wal"))
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".wal" {
			paths = append(paths, filepath.Join(dir, "member/wal", entry.Name()))
		}
	}
	return paths
}

// Database is the path of the database in a data directory.
func Database(dir string) string { return filepath.Join(dir, "member/snap/db") }

// end holds the index of a log's last entry, and when that entry was written.
type end struct {
	Version int       `json:"version"`
	Index   uint64    `json:"index"`
	Written time.Time `json:"written"`
}

func endPath(dir string) string { return filepath.Join(dir, "member/keelson-log-end.json") }

// endOf finds the end of the log. etcd touches the last file at each start, so the file's time counts only if the log has grown since
// BeforeStart recorded its end.
func endOf(dir string) (found end, err error) {
	found.Version = 1
	for _, path := range slices.Backward(Segments(dir)) {
		info, err := os.Stat(path)
		if err != nil {
			return found, err
		}
		index, hasEntries, err := lastIndex(path)
		if err != nil {
			return found, err
		}
		found.Index, found.Written = max(found.Index, index), cmp.Or(found.Written, info.ModTime())
		if hasEntries {
			break
		}
	}
	var noted end
	if content, err := os.ReadFile(endPath(dir)); err == nil && json.Unmarshal(content, &noted) == nil && noted.Version == 1 && noted.Index == found.Index {
		return noted, nil
	}
	return found, nil
}

// lastIndex reads one file of the log up to its end, or up to the first record that is torn or damaged.
func lastIndex(path string) (index uint64, hasEntries bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, false, err
	}
	defer file.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	for record := new(walpb.Record); decoder.Decode(record) == nil; {
		var (
			entry    raftpb.Entry
			snapshot walpb.Snapshot
		)
		switch kind := record.GetType(); {
		case kind == wal.CrcType:
			decoder.UpdateCRC(record.GetCrc())
		case kind == wal.EntryType && proto.Unmarshal(record.GetData(), &entry) == nil:
			index, hasEntries = max(index, entry.GetIndex()), true
		case kind == wal.SnapshotType && proto.Unmarshal(record.GetData(), &snapshot) == nil:
			index = max(index, snapshot.GetIndex())
		}
	}
	return index, hasEntries, nil
}

// applied returns the index of the last entry that the database has applied. It returns 0 if the database is in use or damaged, which
// etcd itself reports.
func applied(dir string) (index uint64) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }() // bbolt panics on a damaged page
	db, err := bbolt.Open(Database(dir), 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Millisecond})
	if err != nil {
		return 0
	}
	defer db.Close()
	_ = db.View(func(tx *bbolt.Tx) error {
		if meta := tx.Bucket([]byte("meta")); meta != nil {
			if value := meta.Get([]byte("consistent_index")); len(value) == 8 {
				index = binary.BigEndian.Uint64(value)
			}
		}
		return nil
	})
	return index
}

// Check fails if a stopped member's log ends before its database does. etcd would mistake that for a torn last write. A single member
// would then drop new writes, and a member of a larger cluster would vote without entries that it has acknowledged.
func Check(dir string) error {
	_, err := check(dir)
	return err
}

func check(dir string) (end, error) {
	found, err := endOf(dir)
	if has := applied(dir); err == nil && found.Index < has && len(Segments(dir)) > 0 {
		return found, fmt.Errorf("%s: it ends at entry %d, and the database has entry %d", Shortened, found.Index, has)
	}
	return found, nil // etcd itself reports an unreadable log
}

// BeforeStart is Check for a member that is about to start. It also records when the log last grew.
func BeforeStart(dir string) error {
	found, err := check(dir)
	if err == nil && found.Index > 0 {
		content, _ := json.Marshal(found)              // numbers and a time always marshal
		_ = os.WriteFile(endPath(dir), content, 0o600) // if this fails, the start counts as a write
	}
	return err
}

// LastWrite returns when the member last appended an entry to its log. The member has committed nothing since then.
func LastWrite(dir string) (time.Time, error) {
	found, err := endOf(dir)
	return found.Written, err
}

// CheckCommandLine is BeforeStart for the data directory that etcd's command line names.
func CheckCommandLine(args []string) error {
	var dir string
	for _, arg := range args {
		if value, found := strings.CutPrefix(arg, "--data-dir="); found {
			dir = value
		}
	}
	return BeforeStart(dir)
}
