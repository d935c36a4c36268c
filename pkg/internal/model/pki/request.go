package pki

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Requester is the Issuer of a node that has no CA key. It creates each private key locally, and sends only a certificate request.
type Requester struct {
	Authority *x509.Certificate
	Terms     Terms
	// Sign turns a request into a certificate, both in PEM. If Sign is nil, Ensure returns an empty pair where it would have sent a
	// request.
	Sign func(request []byte) ([]byte, error)
}

// CA implements Issuer.
func (r Requester) CA() *x509.Certificate { return r.Authority }

// Ensure implements Issuer. If renewal fails, it keeps a certificate that is still valid.
func (r Requester) Ensure(id Identity, have KeyPair, now time.Time) (KeyPair, error) {
	ca, want := authority{cert: r.Authority}, id.template()
	if err := checkClock(ClusterCA, r.Authority, now); err != nil {
		return KeyPair{}, err
	} else if ca.accepts(want, have, now) && !r.Terms.replace(have, now) {
		return have, nil
	} else if r.Sign == nil {
		return KeyPair{}, nil
	}
	pair, err := r.request(want)
	if err != nil && ca.accepts(want, have, now) {
		return have, nil
	}
	return pair, err
}

func (r Requester) request(want *x509.Certificate) (pair KeyPair, err error) {
	key, err := newKey()
	if err != nil {
		return pair, err
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: want.Subject, DNSNames: want.DNSNames, IPAddresses: want.IPAddresses,
	}, key)
	if err != nil {
		return pair, err
	}
	if pair.Cert, err = r.Sign(pem.EncodeToMemory(&pem.Block{Type: cert.CertificateRequestBlockType, Bytes: der})); err != nil {
		return pair, err
	}
	pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pair, err
}

// SignRequest signs a request that asks for exactly one of the allowed identities. The certificate is built from that identity; only
// the public key comes from the request.
func (s *Secrets) SignRequest(request []byte, allowed []Identity, now time.Time) ([]byte, error) {
	block, _ := pem.Decode(request)
	if block == nil {
		return nil, errors.New("the request is not PEM")
	}
	csr, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	if _, ok := csr.PublicKey.(*ecdsa.PublicKey); !ok || csr.CheckSignature() != nil {
		return nil, errors.New("the request is not signed by an ECDSA key of its own")
	}
	asked := &x509.Certificate{Subject: csr.Subject, DNSNames: csr.DNSNames, IPAddresses: csr.IPAddresses}
	for _, id := range allowed {
		if sameNames(asked, id.template()) {
			der, err := s.certify(id, csr.PublicKey, now)
			return encodeCertificate(der), err
		}
	}
	return nil, fmt.Errorf("%q, with these groups and hosts, is not one of this node's identities", csr.Subject.CommonName)
}
