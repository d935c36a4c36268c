package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Store is where a server keeps its snapshots: a directory, and perhaps a bucket.
type Store struct {
	v1.Snapshots
}

// NewStore returns the Store for the given settings, with defaults filled in.
func NewStore(l layout.Layout, given v1.Snapshots) Store {
	if given.Retention == 0 {
		given.KeepDaily, given.KeepWeekly = cmp.Or(given.KeepDaily, 7), cmp.Or(given.KeepWeekly, 4)
	}
	given.Schedule, given.Retention = cmp.Or(given.Schedule, "0 */12 * * *"), cmp.Or(given.Retention, 5)
	given.Dir, given.Name, given.Compress = cmp.Or(given.Dir, l.SnapshotsDir), cmp.Or(given.Name, "snapshot"), cmp.Or(given.Compress, new(true))
	return Store{given}
}

// stores returns the store's locations. If the bucket cannot be opened, it returns the directory along with the error.
func (s Store) stores() ([]location, error) {
	all := []location{directory(s.Dir)}
	if s.S3.Bucket == "" {
		return all, nil
	}
	remote, err := openBucket(s.S3)
	if err != nil {
		return all, err
	}
	return append(all, remote), nil
}

// List returns the snapshots, newest first. On an error it still returns the snapshots that it found.
func (s Store) List(ctx context.Context) ([]Entry, error) {
	var entries []Entry
	stores, err := s.stores()
	for _, location := range stores {
		more, failed := location.list(ctx)
		entries, err = append(entries, more...), errors.Join(err, failed)
	}
	return newestFirst(entries), err
}

// Latest returns when a server last saved a snapshot in the directory for any of these reasons, or the zero time.
func (s Store) Latest(node string, reasons ...Reason) time.Time {
	entries, _ := directory(s.Dir).list(context.Background())
	for _, entry := range newestFirst(entries) {
		if entry.Node == node && slices.Contains(reasons, entry.Reason) && entry.Created.Before(time.Now()) {
			return entry.Created
		}
	}
	return time.Time{}
}

// Add saves a snapshot of the server, uploads it and prunes old snapshots. Once the snapshot is in the directory, Add returns it even
// if a later step fails.
func (s Store) Add(ctx context.Context, server Server, reason Reason) (saved []Entry, err error) {
	node := server.Record.NodeName
	if err := atomicfile.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	} else if err := nodestate.Work(ctx, server.Layout, func(string) error { directory(s.Dir).sweep(node); return nil }); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s-%s-%s%s", s.Name, node, time.Now().UTC().Format("20060102T150405.000Z"), extension)
	path := filepath.Join(s.Dir, name)
	header, err := server.save(ctx, path, reason, *s.Compress)
	if err != nil {
		return nil, err
	}
	saved = []Entry{{name, path, sizeOf(path), header}}
	// Prune each location only after it has the new snapshot.
	retention := s.RetentionOf(server, header.Cluster)
	stores, err := s.stores()
	for _, location := range stores {
		if remote, ok := location.(*bucket); ok {
			if failed := remote.put(ctx, path); failed != nil {
				return saved, errors.Join(err, failed)
			}
			saved = append(saved, Entry{name, remote.url(name), saved[0].Size, header})
		}
		_, failed := retention.apply(ctx, location)
		err = errors.Join(err, failed)
	}
	return saved, err
}

// RetentionOf returns the configured retention for one server of a cluster.
func (s Store) RetentionOf(server Server, cluster string) Retention {
	view := nodestate.LoadView(server.Layout)
	retention := Retention{Cluster: cluster, Branch: view.Branch, Keep: s.Retention, Daily: s.KeepDaily, Weekly: s.KeepWeekly, Reasons: []Reason{Scheduled, Upgrade}}
	for _, other := range view.Known() {
		if other.Name != server.Record.NodeName {
			retention.Others = append(retention.Others, other.Name)
		}
	}
	return retention
}

// Prune deletes the snapshots that the retention does not keep, and returns them.
func (s Store) Prune(ctx context.Context, retention Retention) (deleted []Entry, err error) {
	stores, err := s.stores()
	for _, location := range stores {
		more, failed := retention.apply(ctx, location)
		deleted, err = append(deleted, more...), errors.Join(err, failed)
	}
	return deleted, err
}

// Fetch opens a snapshot by its path, its name in the snapshot store, or its s3:// URL. It downloads a remote snapshot into work.
func (s Store) Fetch(ctx context.Context, which, work string) (*File, error) {
	s3, key, bare := s.S3, path.Join(s.S3.Folder, which), !strings.Contains(which, "/")
	if rest, remote := strings.CutPrefix(which, "s3://"); remote {
		if s3.Bucket, key, _ = strings.Cut(rest, "/"); s3.CredentialsFile == "" {
			return nil, errors.New("there are no credentials for S3; pass --s3-bucket and --s3-credentials-file, and --s3-endpoint unless it is AWS")
		}
	} else if file, err := Open(which); !errors.Is(err, fs.ErrNotExist) || !bare {
		return file, err
	} else if file, err := Open(filepath.Join(s.Dir, which)); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	} else if s3.Bucket == "" {
		return nil, fmt.Errorf("there is no such file, here or in %s; see `keelson snapshot list`", s.Dir)
	}
	s3.Folder = ""
	remote, err := openBucket(s3)
	if err != nil {
		return nil, err
	}
	out, err := os.CreateTemp(work, "")
	if err != nil {
		return nil, err
	}
	defer func() { out.Close(); _ = os.Remove(out.Name()) }() // the content stays readable while the File is open
	if err := remote.get(ctx, key, minio.GetObjectOptions{}, facts.Sparing(out)); err != nil {
		return nil, remote.failed("download", key, err)
	}
	return Open(out.Name())
}
