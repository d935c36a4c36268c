package nodestate

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

const upkeepFormat = 1

// Maintenance is what commands and the launcher must know of the supervisor's config, part of which may be its flags.
type Maintenance struct {
	Version        int          `json:"version"`
	Snapshots      v1.Snapshots `json:"snapshots"`
	Upgrades       v1.Upgrades  `json:"upgrades"`
	MaxGracePeriod string       `json:"maxGracePeriod,omitempty"`
	// ConfigFiles names the profile's, in K8sConfigDir.
	ConfigFiles []string `json:"configFiles,omitempty"`
}

// LoadMaintenance returns the defaults if there is none. A damaged one is an error, since it may have named a key for upgrades.
func LoadMaintenance(l layout.Layout) (maintenance Maintenance, err error) {
	content, err := readlimit.File(l.Upkeep, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return maintenance, nil
	} else if err == nil && (json.Unmarshal(content, &maintenance) != nil || maintenance.Version != upkeepFormat) {
		return Maintenance{}, fmt.Errorf("%s is damaged, or of a later format; restart the supervisor, which writes it again", l.Upkeep)
	}
	return maintenance, err
}

// Save stores it.
func (u Maintenance) Save(l layout.Layout) error {
	u.Version = upkeepFormat
	return saveJSON(u, l.Upkeep)
}

// SaveRecoveryKey keeps the key's file. Another cluster's is moved aside, since its snapshots may still be wanted.
func SaveRecoveryKey(l layout.Layout, key pki.RecoveryKey) error {
	content, _ := readlimit.File(l.RecoveryKey, maxFileSize)
	if old, err := pki.ParseRecoveryKey(string(content)); err == nil && old != key {
		if err := atomicfile.Rename(l.RecoveryKey, l.RecoveryKey+"."+old.Cluster()); err != nil {
			return err
		}
	}
	_, err := saveSecret(l.RecoveryKey, []byte(key.Text()+"\n"))
	return err
}

// RecoveryKeys lists the files of the keys that the data directory has, its cluster's first.
func RecoveryKeys(l layout.Layout) (paths []string) {
	entries, _ := os.ReadDir(l.DataDir)
	for _, entry := range entries {
		if regexp.MustCompile(`^recovery-key(\.[0-9a-f]{16})?$`).MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(l.DataDir, entry.Name()))
		}
	}
	return paths
}

// NoteNewCluster records that the recovery key has no snapshot to open yet.
func NoteNewCluster(l layout.Layout) error { return atomicfile.WriteFile(l.NoSnapshotYet, nil, 0o600) }

// NoteSnapshot records that a snapshot may exist. It comes before one is written.
func NoteSnapshot(l layout.Layout) error { return atomicfile.Remove(l.NoSnapshotYet) }

// KeyIsUnused is true only if it is certain that no snapshot needs the recovery key.
func KeyIsUnused(l layout.Layout) bool { return exists(l.NoSnapshotYet) && !exists(l.SnapshotsDir) }
