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
	pendingFile  = "order.json"
	databaseFile = "etcd.db"
)

// Task is the change that a Pending asks for.
type Task string

// The tasks.
const (
	// Restore makes the server the only member of a new etcd cluster, with the database stored beside the Pending.
	Restore Task = "restore"
	// Rejoin makes the server get etcd's data from the other servers.
	Rejoin Task = "rejoin"
	// ClearImages gives containerd an empty directory.
	ClearImages Task = "clear-images"
	// RestartAll stops every pod and component, so that none keeps state that it cached from the replaced data.
	RestartAll Task = "restart-all"
)

// Pending is a restore or repair that the node's next start carries out. It stays on disk until the work is done, so it survives a
// power cut: the next start repeats the work.
type Pending struct {
	Version int   `json:"version"`
	Task    Task  `json:"task"`
	Epoch   int64 `json:"epoch,omitempty"`
	// Manifest describes the cluster that the server will belong to.
	Manifest Manifest `json:"manifest,omitzero"`
}

// ErrPending refuses a second restore or repair on a host.
var ErrPending = errors.New("a restore or repair is under way on this host, or waits for its next start; " +
	"see `keelson status`, or call it off with `keelson repair cancel`. Nothing was changed")

// Alone runs a command that may place a Pending. It returns ErrPending if a Pending exists or another such command is running.
func Alone(l layout.Layout, command func() error) error {
	if err := os.MkdirAll(l.RunDir, 0o711); err != nil {
		return err
	}
	lock := flock.New(l.PendingLock)
	if got, err := lock.TryLock(); err != nil || !got {
		return cmp.Or(err, ErrPending)
	}
	defer lock.Close()
	if IsPending(l) {
		return ErrPending
	}
	return command()
}

// Place stores the Pending for the next start. It takes over the directory work, including any database in it.
func (o Pending) Place(l layout.Layout, work string) error {
	if IsPending(l) {
		return ErrPending
	}
	o.Version = orderFormat
	content, err := json.Marshal(o)
	if err != nil {
		return err
	} else if err := atomicfile.WriteFile(filepath.Join(work, pendingFile), content, 0o600); err != nil {
		return err
	} else if err := os.RemoveAll(l.PendingDir); err != nil { // left by a power cut during Done
		return err
	}
	return atomicfile.Rename(work, l.PendingDir)
}

// IsPending reports whether a restore or repair is pending.
func IsPending(l layout.Layout) bool {
	_, err := os.Stat(filepath.Join(l.PendingDir, pendingFile))
	return err == nil
}

// LoadPending returns the pending restore or repair, and the path of its database.
func LoadPending(l layout.Layout) (order Pending, database string, err error) {
	content, err := readlimit.File(filepath.Join(l.PendingDir, pendingFile), maxManifestSize)
	if err == nil && (json.Unmarshal(content, &order) != nil || order.Version != orderFormat || !slices.Contains([]Task{Restore, Rejoin, ClearImages, RestartAll}, order.Task)) {
		err = fmt.Errorf("%s is damaged, or of a later format; run `keelson repair cancel`, and then the restore or repair again", l.PendingDir)
	}
	return order, filepath.Join(l.PendingDir, databaseFile), err
}

// Done removes the pending restore or repair.
func Done(l layout.Layout) error {
	if err := atomicfile.Remove(filepath.Join(l.PendingDir, pendingFile)); err != nil {
		return err
	}
	return os.RemoveAll(l.PendingDir)
}
