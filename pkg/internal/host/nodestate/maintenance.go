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

const maintenanceFormat = 1

// Maintenance holds the settings that commands and the launcher need from the supervisor's config. They are stored because some may
// come from the supervisor's flags.
type Maintenance struct {
	Version        int          `json:"version"`
	Snapshots      v1.Snapshots `json:"snapshots"`
	Upgrades       v1.Upgrades  `json:"upgrades"`
	MaxGracePeriod string       `json:"maxGracePeriod,omitempty"`
	// ConfigFiles names the profile's files in K8sConfigDir.
	ConfigFiles []string `json:"configFiles,omitempty"`
}

// LoadMaintenance returns the stored settings, or the defaults if there is no file. A damaged file is an error, because it may have
// named a key for verifying upgrades.
func LoadMaintenance(l layout.Layout) (maintenance Maintenance, err error) {
	content, err := readlimit.File(l.Maintenance, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return maintenance, nil
	} else if err == nil && (json.Unmarshal(content, &maintenance) != nil || maintenance.Version != maintenanceFormat) {
		return Maintenance{}, fmt.Errorf("%s is damaged, or of a later format; restart the supervisor, which writes it again", l.Maintenance)
	}
	return maintenance, err
}

// Save stores the settings.
func (u Maintenance) Save(l layout.Layout) error {
	u.Version = maintenanceFormat
	return saveJSON(u, l.Maintenance)
}

// SaveRecoveryKey writes the recovery key's file. It moves another cluster's key aside, because that cluster's snapshots may still be
// needed.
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

// RecoveryKeys lists the recovery key files in the data directory, the current cluster's first.
func RecoveryKeys(l layout.Layout) (paths []string) {
	entries, _ := os.ReadDir(l.DataDir)
	for _, entry := range entries {
		if regexp.MustCompile(`^recovery-key(\.[0-9a-f]{16})?$`).MatchString(entry.Name()) {
			paths = append(paths, filepath.Join(l.DataDir, entry.Name()))
		}
	}
	return paths
}

// NoteNewCluster records that no snapshot has been encrypted with the recovery key yet.
func NoteNewCluster(l layout.Layout) error { return atomicfile.WriteFile(l.NoSnapshotYet, nil, 0o600) }

// NoteSnapshot records that a snapshot may exist. Call it before writing a snapshot.
func NoteSnapshot(l layout.Layout) error { return atomicfile.Remove(l.NoSnapshotYet) }

// KeyIsUnused is true only if it is certain that no snapshot needs the recovery key.
func KeyIsUnused(l layout.Layout) bool { return exists(l.NoSnapshotYet) && !exists(l.SnapshotsDir) }
