package pki

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// This file handles a cluster CA that the user supplies.

// checkAuthority detects damage to a CA's certificate, as far as that is possible without the issuer's certificate.
func checkAuthority(ca *x509.Certificate) error {
	switch {
	case bytes.Equal(ca.RawIssuer, ca.RawSubject):
		return ca.CheckSignatureFrom(ca)
	case len(ca.AuthorityKeyId) == 0 || bytes.Equal(ca.AuthorityKeyId, ca.SubjectKeyId):
		return errors.New("it is not self-signed, and names no key of its issuer")
	}
	return nil
}

// OnlyCA returns secrets that hold only a cluster's CA, which is enough to issue that CA's certificates.
func OnlyCA(pair KeyPair) (*Secrets, error) {
	chain, err := cert.ParseCertsPEM(pair.Cert)
	if err != nil {
		return nil, errors.New("the certificate's file holds no certificate in PEM")
	}
	key, err := parseKey(pair.Key)
	if err == nil {
		pair.Key, err = keyutil.MarshalPrivateKeyToPEM(key)
	}
	if err != nil {
		return nil, errors.New("the key's file holds no RSA or ECDSA key in PEM, or one that has a passphrase")
	}
	i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return samePublicKey(key.Public(), c.PublicKey) })
	if i < 0 {
		return nil, errors.New("the key is not that of the certificate")
	}
	ca := chain[i]
	if time.Now().After(ca.NotAfter) {
		return nil, fmt.Errorf("the certificate expired on %s", ca.NotAfter.Format(time.DateOnly))
	}
	return &Secrets{
		Files:       map[string][]byte{ClusterCA + ".crt": PEM(ca), ClusterCA + ".key": pair.Key},
		authorities: map[string]authority{ClusterCA: {ca, key}},
	}, nil
}

// WithOwnCA returns a new cluster's secrets with the user's CA. From a chain it keeps only the key's own certificate, because the
// cluster must not trust whatever else the root has signed. The CA must be allowed to sign for the given hosts.
func (s *Secrets) WithOwnCA(pair KeyPair, hosts []string) (*Secrets, error) {
	only, err := OnlyCA(pair)
	if err != nil {
		return nil, err
	}
	ca, files := only.CA(), maps.Clone(s.Files)
	maps.Copy(files, only.Files)
	own, err := ParseSecrets(files)
	if err != nil {
		return nil, fmt.Errorf("the certificate is not a CA's: %w", errors.Unwrap(err))
	}
	trial, err := own.Ensure(Identity{Authority: ClusterCA, CommonName: "trial", Hosts: hosts, Client: true}, KeyPair{}, ca.NotBefore)
	if err != nil {
		return nil, err
	}
	leaf, err := ParseCertificate(trial.Cert)
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		if err == nil {
			_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: ca.NotBefore, KeyUsages: []x509.ExtKeyUsage{usage}})
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the CA cannot sign for servers and clients: %w", err)
	}
	return own, nil
}
