package pki

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

const (
	recoveryPrefix = "keelson-recovery-1-"
	recoveryLength = 52 // 256 bits in base 32
)

// RecoveryKey decrypts a cluster's snapshots. Printing a RecoveryKey does not show the secret.
type RecoveryKey struct{ text string }

// RecoveryKey derives the recovery key from the key of etcd's CA, so every server has the same recovery key for the life of the
// cluster.
func (s *Secrets) RecoveryKey() (RecoveryKey, error) {
	material, err := x509.MarshalPKCS8PrivateKey(s.authorities[EtcdCA].key)
	if err != nil {
		return RecoveryKey{}, err
	}
	key, err := hkdf.Key(sha256.New, material, nil, "keelson recovery key 1", encryptionKeySize)
	return RecoveryKey{recoveryPrefix + strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(key))}, err
}

// ParseRecoveryKey finds the key in a file's text, which may also hold the owner's notes. An error's text is written to follow the
// file's name.
func ParseRecoveryKey(text string) (RecoveryKey, error) {
	var found RecoveryKey
	for i, line := range strings.Split(strings.ToLower(text), "\n") {
		for _, key := range regexp.MustCompile(`keelson-recovery-\d+-[a-z0-9]*`).FindAllString(line, -1) {
			switch {
			case !strings.HasPrefix(key, recoveryPrefix):
				return RecoveryKey{}, fmt.Errorf("has, in line %d, a key of a later format; use the Keelson that made it", i+1)
			case len(key) != len(recoveryPrefix)+recoveryLength:
				return RecoveryKey{}, fmt.Errorf("has, in line %d, a key that is cut short or too long; copy it again, in one line", i+1)
			case found.text != "" && found.text != key:
				return RecoveryKey{}, fmt.Errorf("has, in line %d, a second key; keep only this cluster's", i+1)
			}
			found.text = key
		}
	}
	if found.text == "" {
		return found, errors.New("holds no recovery key, which starts with " + recoveryPrefix + "; name a copy of the file recovery-key from a server's data directory")
	}
	return found, nil
}

// Text is the secret.
func (k RecoveryKey) Text() string { return k.text }

// Cluster returns an id for the key's cluster. The id reveals nothing about the key.
func (k RecoveryKey) Cluster() string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte("cluster of "+k.text)))
}

func (k RecoveryKey) String() string { return "the recovery key of the cluster " + k.Cluster() }
