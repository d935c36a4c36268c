package nodestate

import (
	"bytes"
	"os"
	"path/filepath"
	"time"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

// The profiles' secrets and the keyring's later revisions are also in etcd, so a server that loses such a file gets it back.

const sharedDir = "shared"

// SharedPath is where a server keeps a profile's secret.
func SharedPath(l layout.Layout, name string) string {
	return filepath.Join(l.SecretsDir, sharedDir, name)
}

// LoadShared returns those of the named secrets that the server has.
func LoadShared(l layout.Layout, names []string) map[string][]byte {
	secrets := map[string][]byte{}
	for _, name := range names {
		if content, err := readlimit.File(SharedPath(l, name), maxFileSize); err == nil && len(content) > 0 {
			secrets[name] = content
		}
	}
	return secrets
}

// SaveShared stores a profile's secret, and reports whether the file changed. A different secret of the same name is set aside.
func SaveShared(l layout.Layout, name string, content []byte) (changed bool, err error) {
	if have := LoadShared(l, []string{name})[name]; have != nil && !bytes.Equal(have, content) {
		aside := filepath.Join(l.SecretsDir, asidePrefix+sharedDir, name+time.Now().UTC().Format(".20060102T150405.000Z"))
		if err := atomicfile.WriteFile(aside, have, 0o600); err != nil {
			return false, err
		}
	}
	return saveSecret(SharedPath(l, name), content)
}

// SaveKeyring stores the cluster's keyring, and reports whether the file changed.
func SaveKeyring(l layout.Layout, content []byte) (changed bool, err error) {
	return saveSecret(filepath.Join(l.SecretsDir, pki.EncryptionKeys), content)
}

func saveSecret(path string, content []byte) (changed bool, err error) {
	if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, content) {
		return false, nil
	}
	return true, atomicfile.WriteFile(path, content, 0o600)
}
