package backup

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
)

// NodesIn lists the nodes that a snapshot's cluster trusts. work must hold the database that Extract wrote and checked.
func NodesIn(work string) ([]store.Node, error) {
	db, err := bbolt.Open(filepath.Join(work, databaseFile), 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	values := map[string][]byte{}
	// The bucket holds every revision that is not compacted, oldest first. A deletion is a revision without a value.
	if err := db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("key")).ForEach(func(_, revision []byte) error {
			var pair mvccpb.KeyValue
			if err := proto.Unmarshal(revision, &pair); err != nil {
				return err
			}
			if key, ours := strings.CutPrefix(string(pair.Key), etcd.KeyPrefix); ours && len(pair.Value) > 0 {
				values[key] = pair.Value
			} else if ours {
				delete(values, key)
			}
			return nil
		})
	}); err != nil {
		return nil, err
	}
	contents, err := store.Decode(values)
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(contents.Nodes), func(a, b store.Node) int { return cmp.Compare(a.Name, b.Name) }), nil
}
