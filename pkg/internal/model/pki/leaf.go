package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	// LeafLifetime is the default and the maximum lifetime of every certificate except a CA's.
	LeafLifetime = year
	leafBackdate = time.Hour
)

// Identity is what a certificate says, and who signs it.
type Identity struct {
	Authority  string   `json:"authority"`
	CommonName string   `json:"commonName"`
	Groups     []string `json:"groups,omitempty"`
	// Hosts are DNS names and addresses. A certificate that has any hosts is valid for serving.
	Hosts  []string `json:"hosts,omitempty"`
	Client bool     `json:"client,omitempty"`
}

// KeyPair is a certificate and its key, in PEM.
type KeyPair struct {
	Cert, Key []byte
}

func (id Identity) template() *x509.Certificate {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: id.CommonName, Organization: id.Groups},
		KeyUsage: x509.KeyUsageDigitalSignature,
	}
	for _, host := range id.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	if len(id.Hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	if id.Client {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageClientAuth)
	}
	return template
}

// Issuer gives a node its certificates.
type Issuer interface {
	// Ensure returns have if that pair matches id exactly, is valid now and is not due for renewal. Otherwise it returns a new pair.
	Ensure(id Identity, have KeyPair, now time.Time) (KeyPair, error)
	// CA returns the cluster's CA certificate.
	CA() *x509.Certificate
}

// CA implements Issuer.
func (s *Secrets) CA() *x509.Certificate { return s.authorities[ClusterCA].cert }

// Ensure implements Issuer.
func (s *Secrets) Ensure(id Identity, have KeyPair, now time.Time) (KeyPair, error) {
	ca, err := s.authority(id, now)
	if err != nil {
		return KeyPair{}, err
	}
	if ca.accepts(id.template(), have, now) && !s.terms.replace(have, now) {
		return have, nil
	}
	return sign(id.issuedAt(now, s.terms), &ca)
}

// ClientTLS returns the TLS config for one of the node's own connections. The client certificate exists only in memory.
func (s *Secrets) ClientTLS(authority, name string, groups ...string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(s.authorities[authority].cert)
	// Issue a certificate for each handshake, so that none expires in a process that runs for years.
	return &tls.Config{RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := s.Ensure(Identity{Authority: authority, CommonName: name, Groups: groups, Client: true}, KeyPair{}, time.Now())
		if err != nil {
			return nil, err
		}
		certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
		return &certificate, err
	}}
}

func (id Identity) issuedAt(now time.Time, terms Terms) *x509.Certificate {
	template := id.template()
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = now.Add(-leafBackdate), now.Add(terms.lifetime()), true
	return template
}

func (s *Secrets) authority(id Identity, now time.Time) (authority, error) {
	ca, ok := s.authorities[id.Authority]
	if !ok {
		return ca, fmt.Errorf("there is no authority %q", id.Authority)
	}
	return ca, checkClock(id.Authority, ca.cert, now)
}

// certify returns a certificate, in DER, for an existing public key.
func (s *Secrets) certify(id Identity, key crypto.PublicKey, now time.Time) ([]byte, error) {
	ca, err := s.authority(id, now)
	if err != nil {
		return nil, err
	}
	return x509.CreateCertificate(rand.Reader, id.issuedAt(now, s.terms), ca.cert, key, ca.key)
}

// accepts reports whether pair is what want asks for, and is valid.
func (ca authority) accepts(want *x509.Certificate, pair KeyPair, now time.Time) bool {
	got, err := ParseCertificate(pair.Cert)
	if err != nil {
		return false
	}
	key, err := parseKey(pair.Key)
	return err == nil && samePublicKey(key.Public(), got.PublicKey) &&
		got.CheckSignatureFrom(ca.cert) == nil &&
		!now.Before(got.NotBefore) && now.Before(got.NotAfter) &&
		sameNames(got, want) && slices.Equal(got.ExtKeyUsage, want.ExtKeyUsage)
}

func sameNames(a, b *x509.Certificate) bool {
	return a.Subject.CommonName == b.Subject.CommonName &&
		slices.Equal(slices.Sorted(slices.Values(a.Subject.Organization)), slices.Sorted(slices.Values(b.Subject.Organization))) &&
		slices.Equal(a.DNSNames, b.DNSNames) &&
		slices.EqualFunc(a.IPAddresses, b.IPAddresses, net.IP.Equal)
}

// sign creates a key and a certificate for that key. If ca is nil, the certificate is self-signed.
func sign(template *x509.Certificate, ca *authority) (KeyPair, error) {
	key, err := newKey()
	if err != nil {
		return KeyPair{}, err
	}
	if ca == nil {
		ca = &authority{template, key}
	}
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, key.Public(), ca.key)
	if err != nil {
		return KeyPair{}, fmt.Errorf("sign a certificate for %s: %w", template.Subject.CommonName, err)
	}
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	return KeyPair{Cert: encodeCertificate(der), Key: keyPEM}, err
}

// ParseCertificate reads the first certificate of a PEM file.
func ParseCertificate(content []byte) (*x509.Certificate, error) {
	certs, err := cert.ParseCertsPEM(content)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// PEM encodes a certificate as PEM.
func PEM(certificate *x509.Certificate) []byte { return encodeCertificate(certificate.Raw) }

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der})
}

func parseKey(content []byte) (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM(content)
	if signer, ok := key.(crypto.Signer); err == nil && ok {
		return signer, nil
	}
	return nil, errors.New("it holds no private key")
}

func samePublicKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}

func encodePublicKey(key crypto.PublicKey) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}), err
}
