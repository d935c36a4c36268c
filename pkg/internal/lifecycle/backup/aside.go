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

// etcd's data is set aside with the keys that it was written with, so that it can be restored as a snapshot can.

const sealedAside = "the cluster of data that was set aside"

func asideManifest(dir string) string { return filepath.Join(dir, "member/keelson-cluster.sealed") }

// setAside clears etcd's directory, but for one entry.
func (s Server) setAside(but string) error {
	dir := s.Layout.EtcdDataDir
	// Damaged keys or a full disk must not hold up a restore. Recover then takes the keys that the server has by that time.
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

// FindAside returns the directory of etcd's data that a path, or a name in etcd's directory, stands for, or "".
func FindAside(l layout.Layout, which string) string {
	for _, dir := range []string{which, filepath.Join(l.EtcdDataDir, which)} {
		if _, err := os.Stat(etcdlog.Database(dir)); err == nil && which != "" {
			return dir
		}
	}
	return ""
}

// Recover is Extract for data that was set aside, which stays as it is.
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
