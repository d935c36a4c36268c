package etcdlog

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// member has etcd's own code write a log of 100 entries, and gives it a database that has taken in so many.
func member(t *testing.T, applied uint64) (dir string) {
	dir = t.TempDir()
	must(t, os.MkdirAll(filepath.Dir(Database(dir)), 0o700))
	log, err := wal.Create(zap.NewNop(), filepath.Join(dir, "member/wal"), nil)
	must(t, err)
	var entries []*raftpb.Entry
	for i := range uint64(100) {
		entries = append(entries, &raftpb.Entry{Term: new(uint64(1)), Index: new(i + 1), Data: []byte(strings.Repeat("x", 1000))})
	}
	must(t, log.Save(&raftpb.HardState{Term: new(uint64(1)), Commit: &applied}, entries))
	must(t, log.Close())
	db, err := bbolt.Open(Database(dir), 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		meta, _ := tx.CreateBucket([]byte("meta"))
		return meta.Put([]byte("consistent_index"), binary.BigEndian.AppendUint64(nil, applied))
	}))
	must(t, db.Close())
	return dir
}

func TestATornWriteIsNoDamageAndALostEntryIs(t *testing.T) {
	dir := member(t, 90)
	for _, test := range []struct {
		size    int64
		damaged bool
	}{{200_000, false}, {98_000, false}, {50_000, true}, {0, true}} {
		must(t, os.Truncate(Segments(dir)[0], test.size))
		if err := Check(dir); (err != nil) != test.damaged {
			t.Errorf("with %d bytes: %v", test.size, err)
		}
	}
}

func TestAStartIsNoWrite(t *testing.T) {
	dir, written := member(t, 100), time.Now().Add(-time.Hour).Truncate(time.Second)
	must(t, os.Chtimes(Segments(dir)[0], written, written))
	must(t, BeforeStart(dir))
	must(t, os.Chtimes(Segments(dir)[0], time.Now(), time.Now()))
	if got, err := LastWrite(dir); err != nil || !got.Equal(written) {
		t.Errorf("got %s, %v", got, err)
	}
}
