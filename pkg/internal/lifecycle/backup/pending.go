package backup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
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
	// RestartAll ends every pod and component, so that none keeps what it has read of other data.
	RestartAll Task = "restart-all"
)

// Pending is a change to a node's data that its next start carries out. It stays until that is done, so a power cut only has it done again.
type Pending struct {
	Version int   `json:"version"`
	Task    Task  `json:"task"`
	Epoch   int64 `json:"epoch,omitempty"`
	// Manifest is the cluster that the server is to be of.
	Manifest Manifest `json:"manifest,omitzero"`
}

// ErrPending refuses a second order on one host.
var ErrPending = errors.New("a restore or repair is under way on this host, or waits for its next start; " +
	"see `keelson status`, or call it off with `keelson repair cancel`. Nothing was changed")

// Alone runs a command that may place an order, unless there is one already, or another such command runs.
func Alone(l layout.Layout, command func() error) error {
	if err := os.MkdirAll(l.RunDir, 0o711); err != nil {
		return err
	}
	lock := flock.New(l.OrderLock)
	if got, err := lock.TryLock(); err != nil || !got {
		return cmp.Or(err, ErrPending)
	}
	defer lock.Close()
	if IsPending(l) {
		return ErrPending
	}
	return command()
}

// Place hands the order in, with the database in work if it has one.
func (o Pending) Place(l layout.Layout, work string) error {
	if IsPending(l) {
		return ErrPending
	}
	o.Version = orderFormat
	content, err := json.Marshal(o)
	if err != nil {
		return err
	} else if err := atomicfile.WriteFile(filepath.Join(work, orderFile), content, 0o600); err != nil {
		return err
	} else if err := os.RemoveAll(l.OrderDir); err != nil { // what a power cut has left of an order that was done
		return err
	}
	return atomicfile.Rename(work, l.OrderDir)
}

// IsPending reports whether there is an order.
func IsPending(l layout.Layout) bool {
	_, err := os.Stat(filepath.Join(l.OrderDir, orderFile))
	return err == nil
}

// LoadPending returns the order, and the path of its database.
func LoadPending(l layout.Layout) (order Pending, database string, err error) {
	content, err := readlimit.File(filepath.Join(l.OrderDir, orderFile), maxManifestSize)
	if err == nil && (json.Unmarshal(content, &order) != nil || order.Version != orderFormat || !slices.Contains([]Task{Restore, Rejoin, ClearImages, RestartAll}, order.Task)) {
		err = fmt.Errorf("%s is damaged, or of a later format; run `keelson repair cancel`, and then the restore or repair again", l.OrderDir)
	}
	return order, filepath.Join(l.OrderDir, databaseFile), err
}

// Done removes the order.
func Done(l layout.Layout) error {
	if err := atomicfile.Remove(filepath.Join(l.OrderDir, orderFile)); err != nil {
		return err
	}
	return os.RemoveAll(l.OrderDir)
}
