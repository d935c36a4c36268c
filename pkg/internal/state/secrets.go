package state

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
)

// LoadSecrets returns the cluster's secrets, or nil if the first boot has yet to store them.
func LoadSecrets(l layout.Layout, record *Record) (*pki.Secrets, error) {
	if record == nil || !record.Created && !exists(l.SecretsDir) {
		return nil, nil
	}
	files, copies := map[string][]byte{}, map[string][]byte{}
	for _, name := range pki.SecretFiles() {
		var err error
		files[name], err = durable.ReadLimited(filepath.Join(l.SecretsDir, name), maxFileSize)
		if errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("%w; run this as root", err)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		copies[name], _ = durable.ReadLimited(l.PKI(name), maxFileSize)
	}
	secrets, err := pki.ParseSecrets(files)
	var damage *pki.DamagedError
	if !errors.As(err, &damage) {
		return secrets, err
	}

	path := filepath.Join(l.SecretsDir, damage.File)
	if !exists(path) {
		damage.Err = errors.New("it is missing")
	}
	repaired := maps.Clone(files)
	repaired[damage.File] = copies[damage.File]
	var still *pki.DamagedError
	_, err = pki.ParseSecrets(repaired)
	intact := !errors.As(err, &still) || still.File != damage.File
	return nil, damaged(path, damage.Err, l.PKI(damage.File), intact)
}

// SaveSecrets stores a new cluster's secrets, all or none. It leaves stored ones alone.
func SaveSecrets(l layout.Layout, secrets *pki.Secrets) error {
	if exists(l.SecretsDir) {
		return nil
	}
	if err := errors.Join(os.RemoveAll(l.UnfinishedSecrets), durable.MkdirAll(l.UnfinishedSecrets, 0o700)); err != nil {
		return err
	}
	for name, content := range secrets.Files {
		if err := durable.WriteFile(filepath.Join(l.UnfinishedSecrets, name), content, 0o600); err != nil {
			return err
		}
	}
	return durable.Rename(l.UnfinishedSecrets, l.SecretsDir)
}

func shellQuote(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
