package nodestate

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

// LoadSecrets returns the cluster's secrets. It returns nil on an agent, and on a server whose first boot has not stored them yet.
func LoadSecrets(l layout.Layout, record *Record) (*pki.Secrets, error) {
	if record == nil || record.Role == clusterinfo.Agent || !record.Created && !record.Join.Enrolled && !exists(l.SecretsDir) {
		return nil, nil
	}
	files, copies := map[string][]byte{}, map[string][]byte{}
	for _, name := range pki.SecretFiles() {
		var err error
		files[name], err = readlimit.File(filepath.Join(l.SecretsDir, name), maxFileSize)
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("%w; run this as root", err)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		copies[name], _ = readlimit.File(l.PKI(name), maxFileSize)
	}
	secrets, err := pki.ParseSecrets(files)
	var damage *pki.DamagedError
	if !errors.As(err, &damage) {
		return secrets, err
	}

	name, cause := damage.File, damage.Err
	if damage.Other != "" && !copyRepairs(files, copies, name) && copyRepairs(files, copies, damage.Other) {
		name, cause = damage.Other, errors.New("it is not the certificate of "+name)
	}
	path := filepath.Join(l.SecretsDir, name)
	if !exists(path) {
		cause = errors.New("it is missing")
	}
	return nil, damaged(path, cause, l.PKI(name), copyRepairs(files, copies, name))
}

// copyRepairs reports whether the copy of a damaged file is intact and belongs to this cluster.
func copyRepairs(files, copies map[string][]byte, name string) bool {
	// These two files would parse even if they came from another cluster, so judge them by the CA certificate beside them.
	if ca := pki.ClusterCA + ".crt"; (name == pki.ServiceAccountKey || name == pki.EncryptionKeys) && !bytes.Equal(files[ca], copies[ca]) {
		return false
	}
	repaired := maps.Clone(files)
	repaired[name] = copies[name]
	var still *pki.DamagedError
	_, err := pki.ParseSecrets(repaired)
	return !errors.As(err, &still) || still.File != name && still.Other != name
}

// SaveSecrets stores a new cluster's secrets, all or none. It does nothing if secrets are already stored.
func SaveSecrets(l layout.Layout, secrets *pki.Secrets) error {
	if exists(l.SecretsDir) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(l.UnfinishedSecrets), atomicfile.MkdirAll(l.UnfinishedSecrets, 0o700)); err != nil {
		return err
	}
	for name, content := range secrets.Files {
		if err := atomicfile.WriteFile(filepath.Join(l.UnfinishedSecrets, name), content, 0o600); err != nil {
			return err
		}
	}
	return atomicfile.Rename(l.UnfinishedSecrets, l.SecretsDir)
}

func shellQuote(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// ReplaceSecrets replaces the stored secrets with those of a snapshot or a restored cluster. Stored secrets that differ are set aside.
// A profile's secret that only this host has is kept.
func ReplaceSecrets(l layout.Layout, secrets *pki.Secrets, shared map[string][]byte) error {
	for name, content := range secrets.Files {
		if have, _ := os.ReadFile(filepath.Join(l.SecretsDir, name)); !bytes.Equal(have, content) {
			if _, err := SetAside(l.SecretsDir, sharedDir); err != nil {
				return err
			}
			break
		}
	}
	errs := []error{atomicfile.MkdirAll(l.SecretsDir, 0o700)}
	for name, content := range secrets.Files {
		_, err := saveSecret(filepath.Join(l.SecretsDir, name), content)
		errs = append(errs, err)
	}
	for name, content := range shared {
		_, err := SaveShared(l, name, content)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
