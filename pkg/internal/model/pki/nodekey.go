package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// NodeKey is a node's identity for as long as the node is in its cluster. Unlike a certificate, it never expires.
type NodeKey struct {
	// PEM is the key as it is stored.
	PEM []byte
	// ID is a digest of the public key.
	ID string

	signer crypto.Signer
	public []byte
}

// NewNodeKey makes a key.
func NewNodeKey() (*NodeKey, error) {
	key, err := newKey()
	if err != nil {
		return nil, err
	}
	content, err := keyutil.MarshalPrivateKeyToPEM(key)
	if err != nil {
		return nil, err
	}
	return ParseNodeKey(content)
}

// ParseNodeKey reads a stored key.
func ParseNodeKey(content []byte) (*NodeKey, error) {
	signer, err := parseKey(content)
	if err != nil {
		return nil, err
	}
	public, err := x509.MarshalPKIXPublicKey(signer.Public())
	return &NodeKey{PEM: content, ID: KeyID(public), signer: signer, public: public}, err
}

// KeyID is the id of a public key in PKIX form.
func KeyID(public []byte) string {
	sum := sha256.Sum256(public)
	return hex.EncodeToString(sum[:16])
}

// CurlPin is the public key as curl's --pinnedpubkey takes it.
func (k *NodeKey) CurlPin() string {
	sum := sha256.Sum256(k.public)
	return "sha256//" + base64.StdEncoding.EncodeToString(sum[:])
}

// ClientCertificate wraps the key in a certificate, so that a TLS handshake can prove that the node holds the key. The certificate's
// other fields mean nothing.
func (k *NodeKey) ClientCertificate() (tls.Certificate, error) {
	template := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, template, template, k.signer.Public(), k.signer)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: k.signer}, err
}

// ServingCertificate certifies a server's node key, so that a pin of that key stays valid across renewals. The chain includes the CA,
// for a joining node that knows only the CA's digest.
func (s *Secrets) ServingCertificate(id Identity, key *NodeKey, now time.Time) (*tls.Certificate, error) {
	der, err := s.certify(id, key.signer.Public(), now)
	return &tls.Certificate{Certificate: [][]byte{der, s.CA().Raw}, PrivateKey: key.signer}, err
}
