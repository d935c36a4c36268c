// Package pki makes and checks a cluster's keys and certificates. It works on bytes and touches no file.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// The certificate authorities, by the stem of their file names.
const (
	ClusterCA    = "ca"
	FrontProxyCA = "front-proxy-ca"
	EtcdCA       = "etcd/ca"
)

// The secrets that are not certificate authorities.
const (
	ServiceAccountKey = "sa.key"
	EncryptionKeys    = "encryption-keys.json"
)

const (
	year              = 365 * 24 * time.Hour
	authorityLifetime = 20 * year
	// A CA is backdated, so that it stays valid when a clock that ran ahead at first boot is corrected.
	authorityBackdate = year
)

func authorityNames() map[string]string {
	return map[string]string{ClusterCA: "kubernetes", FrontProxyCA: "front-proxy-ca", EtcdCA: "etcd-ca"}
}

// SecretFiles names the files that make up a cluster's Secrets.
func SecretFiles() []string {
	return []string{
		ClusterCA + ".crt", ClusterCA + ".key", FrontProxyCA + ".crt", FrontProxyCA + ".key",
		EtcdCA + ".crt", EtcdCA + ".key", ServiceAccountKey, EncryptionKeys,
	}
}

// Secrets holds the keys that a cluster gets once and can never derive again.
type Secrets struct {
	// Files holds each of SecretFiles.
	Files map[string][]byte
	// ServiceAccountPublicKey verifies service account tokens.
	ServiceAccountPublicKey []byte
	Keyring                 Keyring

	authorities map[string]authority
	terms       Terms
}

type authority struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// DamagedError names a secret file that cannot be used.
type DamagedError struct {
	File string
	Err  error
	// Other names a second file if File is valid by itself but does not match that file. Either file may then be the damaged one.
	Other string
}

func (e *DamagedError) Error() string { return e.File + ": " + e.Err.Error() }
func (e *DamagedError) Unwrap() error { return e.Err }

// NewSecrets makes the secrets of a new cluster.
func NewSecrets(now time.Time) (*Secrets, error) {
	files := map[string][]byte{}
	for stem, name := range authorityNames() {
		pair, err := sign(&x509.Certificate{
			Subject:   pkix.Name{CommonName: name},
			NotBefore: now.Add(-authorityBackdate), NotAfter: now.Add(authorityLifetime),
			KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
			IsCA:     true,
		}, nil)
		if err != nil {
			return nil, err
		}
		files[stem+".crt"], files[stem+".key"] = pair.Cert, pair.Key
	}

	// RSA, because outside systems that verify service account tokens often take nothing else.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	if files[ServiceAccountKey], err = keyutil.MarshalPrivateKeyToPEM(key); err != nil {
		return nil, err
	}

	files[EncryptionKeys] = Keyring{Keys: []EncryptionKey{NewEncryptionKey()}}.Encode()
	return ParseSecrets(files)
}

// ParseSecrets checks stored secrets. Its error is a *DamagedError.
func ParseSecrets(files map[string][]byte) (*Secrets, error) {
	s := &Secrets{Files: files, authorities: map[string]authority{}}
	for _, stem := range []string{ClusterCA, FrontProxyCA, EtcdCA} {
		certs, err := cert.ParseCertsPEM(files[stem+".crt"])
		if err == nil {
			err = checkAuthority(certs[0])
		}
		if err != nil {
			return nil, &DamagedError{File: stem + ".crt", Err: err}
		}
		key, err := parseKey(files[stem+".key"])
		if err != nil {
			return nil, &DamagedError{File: stem + ".key", Err: err}
		}
		if !samePublicKey(key.Public(), certs[0].PublicKey) {
			return nil, &DamagedError{File: stem + ".key", Err: errors.New("it is not the key of " + stem + ".crt"), Other: stem + ".crt"}
		}
		s.authorities[stem] = authority{certs[0], key}
	}

	key, err := parseKey(files[ServiceAccountKey])
	if err == nil {
		s.ServiceAccountPublicKey, err = encodePublicKey(key.Public())
	}
	if err != nil {
		return nil, &DamagedError{File: ServiceAccountKey, Err: err}
	}
	if s.Keyring, err = ParseKeyring(files[EncryptionKeys]); err != nil {
		return nil, &DamagedError{File: EncryptionKeys, Err: err}
	}
	return s, nil
}

func newKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }
