package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Server holds what saving and restoring need to know about a server. All of it comes from the server's files.
type Server struct {
	Tools
	Layout layout.Layout
	Record nodestate.Record
	// Runs is the build whose etcd holds the data, and whose Kubernetes version the objects are stored in.
	Runs version.Info
	Log  *slog.Logger
}

// describe returns the cluster's manifest and secrets: everything except etcd's data.
func (s Server) describe() (Manifest, *pki.Secrets, error) {
	secrets, err := nodestate.LoadSecrets(s.Layout, &s.Record)
	if err != nil || secrets == nil {
		return Manifest{}, nil, cmp.Or(err, errors.New("this host is not a server of a cluster"))
	}
	key, err := secrets.RecoveryKey()
	if err != nil {
		return Manifest{}, nil, err
	}
	view := nodestate.LoadView(s.Layout)
	return Manifest{Fixed: s.Record.Fixed, View: view, Secrets: secrets.Files, Shared: nodestate.LoadShared(s.Layout, view.Secrets), Header: Header{
		Format: format, Cluster: key.Cluster(), Branch: view.Branch, Node: s.Record.NodeName, Created: time.Now().UTC().Truncate(time.Millisecond),
		Version: s.Runs.Version, Kubernetes: s.Runs.Kubernetes, Etcd: s.Runs.Etcd,
	}}, secrets, nil
}

// Capture writes this server's current copy of etcd's data to a file in work, and returns the cluster's manifest.
func (s Server) Capture(ctx context.Context, work string) (manifest Manifest, database string, err error) {
	// Read the manifest first. If a key changes in between, etcd's data has the newer key.
	manifest, secrets, err := s.describe()
	if err != nil {
		return manifest, "", err
	}
	if err := nodestate.CheckEtcd(s.Layout, &s.Record); err != nil {
		return manifest, "", err
	} else if err := facts.NeedRoom(work, 2*sizeOf(nodestate.EtcdDatabase(s.Layout)), "a copy of etcd's data"); err != nil {
		return manifest, "", err
	}
	database = filepath.Join(work, databaseFile)
	if err := atomicfile.Write(database, 0o600, func(out *os.File) error { return s.read(ctx, secrets, work, out) }); err != nil {
		return manifest, "", err
	}
	_, err = s.Examine(ctx, database)
	return manifest, database, err
}

func (s Server) read(ctx context.Context, secrets *pki.Secrets, work string, w io.Writer) error {
	member, err := etcd.Connect(layout.Local(layout.EtcdClientPort), secrets.ClientTLS(pki.EtcdCA, "keelson:snapshot"))
	if err != nil {
		return err
	}
	defer member.Close()
	// After this read the member has every write that was acknowledged before.
	asking, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if member.Check(asking) == nil {
		return member.Snapshot(ctx, w)
	} else if ctx.Err() != nil {
		return ctx.Err()
	}
	s.Log.Info("etcd is not running, or has no quorum; reading this server's own files")
	return s.replay(ctx, s.Layout.EtcdDataDir, work, w)
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// SaveAs writes a snapshot to a file of the user's choice. It replaces nothing but a snapshot.
func (s Server) SaveAs(ctx context.Context, path string, compress bool) ([]Entry, error) {
	if _, err := os.Lstat(path); err == nil || path == "" {
		old, err := Open(path)
		if err != nil {
			return nil, fmt.Errorf("%q is not replaced, because it is no sound snapshot; name another file", path)
		}
		old.Close()
	}
	header, err := s.save(ctx, path, Manual, compress)
	if err != nil {
		return nil, err
	}
	return []Entry{{filepath.Base(path), path, sizeOf(path), header}}, nil
}

// save writes a snapshot to path. It reads the snapshot back and verifies it before renaming it to path.
func (s Server) save(ctx context.Context, path string, reason Reason, compress bool) (header Header, err error) {
	err = nodestate.Work(ctx, s.Layout, func(work string) error {
		manifest, database, err := s.Capture(ctx, work)
		if err != nil {
			return err
		}
		manifest.Header.Reason, manifest.Header.Compressed = reason, compress
		header = manifest.Header
		if err := nodestate.NoteSnapshot(s.Layout); err != nil {
			return err
		}
		return seal(path, manifest, database)
	})
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return header, errors.New("it was interrupted, and no snapshot was saved")
	}
	return header, err
}

func seal(path string, manifest Manifest, database string) error {
	secrets, err := pki.ParseSecrets(manifest.Secrets)
	if err != nil {
		return err
	}
	key, err := secrets.RecoveryKey()
	if err := cmp.Or(err, facts.NeedRoom(filepath.Dir(path), sizeOf(database), "a snapshot")); err != nil {
		return err
	}
	source, err := os.Open(database)
	if err != nil {
		return err
	}
	defer source.Close()
	return atomicfile.Write(path, 0o600, func(out *os.File) error {
		written, read := sha256.New(), sha256.New()
		if err := cmp.Or(write(out, key, manifest, io.TeeReader(source, written)), out.Sync()); err != nil {
			return err
		}
		_ = unix.Fadvise(int(out.Fd()), 0, 0, unix.FADV_DONTNEED) // drop the cache, so the check reads the disk
		file, err := Open(out.Name())
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := file.Unseal(key, read); err != nil || bytes.Equal(read.Sum(nil), written.Sum(nil)) {
			return err
		}
		return ErrDamaged
	})
}

// Extract writes a snapshot's database to a file in work, and checks all of it.
func (t Tools) Extract(ctx context.Context, file *File, key pki.RecoveryKey, work string) (manifest Manifest, contents Contents, err error) {
	database := filepath.Join(work, databaseFile)
	out, err := os.OpenFile(database, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return manifest, contents, err
	}
	defer out.Close()
	if manifest, err = file.Unseal(key, facts.Sparing(out)); err != nil {
		return manifest, contents, err
	} else if _, err = pki.ParseSecrets(manifest.Secrets); err != nil {
		return manifest, contents, err
	}
	contents, err = t.Examine(ctx, database)
	return manifest, contents, cmp.Or(err, out.Sync())
}
