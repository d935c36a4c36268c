package pki

import (
	"crypto"
	"crypto/rand"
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
	leafLifetime = year
	leafBackdate = time.Hour
	renewBefore  = leafLifetime / 3
)

// Identity is what a certificate says, and who signs it.
type Identity struct {
	Authority  string   `json:"authority"`
	CommonName string   `json:"commonName"`
	Groups     []string `json:"groups,omitempty"`
	// Hosts are DNS names and addresses. A certificate that has any may serve.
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

// Ensure returns have if it says exactly what id says, is valid now and is not near its end.
// Otherwise it issues a new pair.
func (s *Secrets) Ensure(id Identity, have KeyPair, now time.Time) (KeyPair, error) {
	ca, ok := s.authorities[id.Authority]
	if !ok {
		return KeyPair{}, fmt.Errorf("there is no authority %q", id.Authority)
	}
	if now.Before(ca.cert.NotBefore) || now.After(ca.cert.NotAfter) {
		return KeyPair{}, fmt.Errorf("the clock says %s, and %s.crt is valid from %s to %s; set the clock",
			now.Format(time.DateOnly), id.Authority, ca.cert.NotBefore.Format(time.DateOnly), ca.cert.NotAfter.Format(time.DateOnly))
	}
	want := id.template()
	if ca.accepts(want, have, now) {
		return have, nil
	}
	want.NotBefore, want.NotAfter = now.Add(-leafBackdate), now.Add(leafLifetime)
	return sign(want, &ca)
}

func (ca authority) accepts(want *x509.Certificate, pair KeyPair, now time.Time) bool {
	certs, err := cert.ParseCertsPEM(pair.Cert)
	if err != nil {
		return false
	}
	got := certs[0]
	key, err := parseKey(pair.Key)
	return err == nil && samePublicKey(key.Public(), got.PublicKey) &&
		got.CheckSignatureFrom(ca.cert) == nil &&
		!now.Before(got.NotBefore) && now.Add(renewBefore).Before(got.NotAfter) &&
		got.Subject.CommonName == want.Subject.CommonName &&
		slices.Equal(slices.Sorted(slices.Values(got.Subject.Organization)), slices.Sorted(slices.Values(want.Subject.Organization))) &&
		slices.Equal(got.DNSNames, want.DNSNames) &&
		slices.EqualFunc(got.IPAddresses, want.IPAddresses, net.IP.Equal) &&
		slices.Equal(got.ExtKeyUsage, want.ExtKeyUsage)
}

// sign makes a key and a certificate for it. Without an authority, the certificate signs itself.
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
	return KeyPair{Cert: pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), Key: keyPEM}, err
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
