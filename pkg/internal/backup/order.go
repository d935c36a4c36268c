package backup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/layout"
)

const (
	orderFormat  = 1
	orderFile    = "order.json"
	databaseFile = "etcd.db"
)

// Task is what an order asks for.
type Task string

// The tasks.
const (
	// Restore makes the server the only member of a new etcd, with the order's data.
	Restore Task = "restore"
	// Rejoin has it get etcd's data from the other servers.
	Rejoin Task = "rejoin"
	// ClearImages gives containerd an empty directory.
	ClearImages Task = "clear-images"
)

// Order is a change to a node's data that its next start carries out. It stays until that is done, so a power cut only has it done again.
type Order struct {
	Version int   `json:"version"`
	Task    Task  `json:"task"`
	Epoch   int64 `json:"epoch,omitempty"`
	// Manifest is the cluster that the server is to be of.
	Manifest Manifest `json:"manifest,omitzero"`
}

// NextEpoch is above those that are known. It takes the clock's value, since a blank host knows nothing of earlier restores.
func NextEpoch(known ...int64) int64 { return max(slices.Max(known)+1, time.Now().Unix()) }

// Place hands the order in, with the database in work if it has one. One that was not carried out is dropped.
func (o Order) Place(l layout.Layout, work string) error {
	o.Version = orderFormat
	content, err := json.Marshal(o)
	if err := cmp.Or(err, durable.WriteFile(filepath.Join(work, orderFile), content, 0o600), Done(l)); err != nil {
		return err
	}
	return durable.Rename(work, l.OrderDir)
}

// Ordered reports whether there is an order.
func Ordered(l layout.Layout) bool {
	_, err := os.Stat(filepath.Join(l.OrderDir, orderFile))
	return err == nil
}

// LoadOrder returns the order, and the path of its database.
func LoadOrder(l layout.Layout) (order Order, database string, err error) {
	content, err := durable.ReadLimited(filepath.Join(l.OrderDir, orderFile), maxManifestSize)
	if err == nil && (json.Unmarshal(content, &order) != nil || order.Version != orderFormat || !slices.Contains([]Task{Restore, Rejoin, ClearImages}, order.Task)) {
		err = fmt.Errorf("%s is damaged, or of a later format; run the restore or repair again", l.OrderDir)
	}
	return order, filepath.Join(l.OrderDir, databaseFile), err
}

// Done removes the order.
func Done(l layout.Layout) error {
	if err := durable.Remove(filepath.Join(l.OrderDir, orderFile)); err != nil {
		return err
	}
	return os.RemoveAll(l.OrderDir)
}
