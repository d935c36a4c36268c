package backup

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// etcd's data is set aside together with the keys that it was written with, so that it can be restored like a snapshot.

const sealedAside = "the cluster of data that was set aside"

func asideManifest(dir string) string { return filepath.Join(dir, "member/keelson-cluster.sealed") }

// setAside moves etcd's data into a subdirectory. It leaves the entry named but, and the reserved disk space.
func (s Server) setAside(but string) error {
	dir := s.Layout.EtcdDataDir
	// Errors are ignored, because damaged keys or a full disk must not block a restore. Without this manifest, Recover uses the keys
	// that the server has when it runs.
	if manifest, secrets, err := s.describe(); err == nil && nodestate.HasEtcdData(s.Layout) {
		content, _ := json.Marshal(manifest) // it was read as JSON or text
		if sealed, err := secrets.Seal(sealedAside, content); err == nil {
			_ = atomicfile.WriteFile(asideManifest(dir), sealed, 0o600)
		}
	}
	aside, err := nodestate.SetAside(dir, but, filepath.Base(s.Layout.EtcdReserveDir))
	if err == nil && aside != "" {
		s.Log.Info("etcd's old data is set aside in " + aside + "; `keelson snapshot restore` with that path brings it back. Delete it when you no longer need it")
	}
	return err
}

// FindAside returns the directory of set-aside etcd data that which names, or "". which is a path, or a name in etcd's directory.
func FindAside(l layout.Layout, which string) string {
	for _, dir := range []string{which, filepath.Join(l.EtcdDataDir, which)} {
		if _, err := os.Stat(etcdlog.Database(dir)); err == nil && which != "" {
			return dir
		}
	}
	return ""
}

// Recover is like Extract, but reads data that was set aside. It does not change that data.
func (s Server) Recover(ctx context.Context, dir, work string) (manifest Manifest, contents Contents, err error) {
	manifest, secrets, err := s.describe()
	if err != nil {
		return manifest, contents, err
	}
	if sealed, err := os.ReadFile(asideManifest(dir)); err == nil {
		manifest = Manifest{}
		if content, err := secrets.Unseal(sealedAside, sealed); err != nil || json.Unmarshal(content, &manifest) != nil {
			return manifest, contents, errors.New("it is the data of another cluster than this server's")
		}
	}
	if written, err := etcdlog.LastWrite(dir); err == nil && !written.IsZero() {
		manifest.Header.Created = written.UTC()
	}
	if err := facts.NeedRoom(work, 2*sizeOf(etcdlog.Database(dir)), "a copy of etcd's data"); err != nil {
		return manifest, contents, err
	}
	database := filepath.Join(work, databaseFile)
	if err := atomicfile.Write(database, 0o600, func(out *os.File) error { return s.replay(ctx, dir, work, out) }); err != nil {
		return manifest, contents, err
	}
	contents, err = s.Examine(ctx, database)
	return manifest, contents, err
}
