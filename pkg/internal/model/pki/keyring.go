package pki

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
)

const (
	encryptionFormat  = 1
	encryptionKeySize = 32
)

// Keyring holds every key and provider that a cluster's Secrets may be encrypted with in etcd.
type Keyring struct {
	Version int `json:"version"`
	// Revision counts the changes to the keyring.
	Revision int `json:"revision,omitempty"`
	// Keys are the engine's own keys. All of them can decrypt. The first key encrypts, unless Writer is set.
	Keys []EncryptionKey `json:"keys"`
	// Providers holds each list of providers that a profile has supplied, as JSON, keyed by the list's digest. All of them can
	// decrypt.
	Providers map[string]json.RawMessage `json:"providers,omitempty"`
	// Writer names the list that encrypts.
	Writer string `json:"writer,omitempty"`
	// Offered names a list that has never encrypted anything, and so can be removed again.
	Offered string `json:"offered,omitempty"`
}

// EncryptionKey is a key for data at rest.
type EncryptionKey struct {
	// Name is stored with each encrypted value. It is a digest of Secret, so damage to either field is detected.
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// NewEncryptionKey makes a key.
func NewEncryptionKey() EncryptionKey {
	secret := make([]byte, encryptionKeySize)
	_, _ = rand.Read(secret) // never fails
	return EncryptionKey{Name: encryptionKeyName(secret), Secret: secret}
}

func encryptionKeyName(secret []byte) string {
	sum := sha256.Sum256(secret)
	return "key-" + hex.EncodeToString(sum[:4])
}

// Encode returns the keyring as the file EncryptionKeys holds it.
func (k Keyring) Encode() []byte {
	k.Version = encryptionFormat
	content, _ := json.Marshal(k) // the providers were parsed from JSON
	return content
}

// ParseKeyring reads and checks a keyring.
func ParseKeyring(content []byte) (k Keyring, err error) {
	// The decoder's own message could quote part of a key.
	if json.Unmarshal(content, &k) != nil || len(k.Keys) == 0 {
		return k, errors.New("it holds no list of keys")
	}
	if k.Version != encryptionFormat {
		return k, fmt.Errorf("it has format %d, and this build reads format %d", k.Version, encryptionFormat)
	}
	for i, key := range k.Keys {
		if len(key.Secret) != encryptionKeySize || key.Name != encryptionKeyName(key.Secret) {
			return k, fmt.Errorf("key %d does not match its checksum", i+1)
		}
	}
	if k.Writer != "" && k.Providers[k.Writer] == nil {
		return k, errors.New("the providers that encrypt are missing")
	}
	return k, nil
}

// sealer returns a cipher whose key every server can derive. Someone who can only read etcd's files cannot derive the key.
func (s *Secrets) sealer() (cipher.AEAD, error) {
	material, err := x509.MarshalPKCS8PrivateKey(s.authorities[ClusterCA].key)
	if err != nil {
		return nil, err
	}
	key, err := hkdf.Key(sha256.New, material, nil, "keelson sealed entry 1", encryptionKeySize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// Seal encrypts content so that only the cluster's servers can read it. Unseal must be given the same name.
func (s *Secrets) Seal(name string, content []byte) ([]byte, error) {
	aead, err := s.sealer()
	if err != nil {
		return nil, err
	}
	return aead.Seal(nil, nil, content, []byte(name)), nil
}

// Unseal undoes Seal.
func (s *Secrets) Unseal(name string, sealed []byte) ([]byte, error) {
	aead, err := s.sealer()
	if err != nil {
		return nil, err
	}
	content, err := aead.Open(nil, nil, sealed, []byte(name))
	if err != nil {
		return nil, fmt.Errorf("the cluster's copy of %s is damaged, or was sealed with another CA's key", name)
	}
	return content, nil
}
