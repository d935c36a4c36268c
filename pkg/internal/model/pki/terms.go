package pki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"time"
)

// Terms say how long a node's certificates last, and so when they are replaced.
type Terms struct {
	// Lifetime is LeafLifetime if it is 0.
	Lifetime time.Duration
	// Rotate replaces every certificate now.
	Rotate bool
	// Renewing also replaces the certificates that are nearly due, so that certificates issued moments apart cost only one restart.
	Renewing bool
}

func (t Terms) lifetime() time.Duration { return cmp.Or(t.Lifetime, LeafLifetime) }

// On returns a copy of the secrets that issues certificates on the given terms.
func (s *Secrets) On(terms Terms) *Secrets {
	issuer := *s
	issuer.terms = terms
	return &issuer
}

// RenewalOf is when two thirds of a certificate's life have passed.
func RenewalOf(certificate *x509.Certificate) time.Time {
	return certificate.NotAfter.Add(-lifeOf(certificate) / 3)
}

func lifeOf(certificate *x509.Certificate) time.Duration {
	return max(0, certificate.NotAfter.Sub(certificate.NotBefore)-leafBackdate)
}

// Due reports whether a certificate must be replaced: Rotate is set, or the certificate is near its end, is not yet valid, or lasts
// longer than the terms allow.
func (t Terms) Due(certificate *x509.Certificate, now time.Time) bool {
	return t.Rotate || now.Before(certificate.NotBefore) || !now.Before(RenewalOf(certificate)) || lifeOf(certificate) > t.lifetime()
}

func (t Terms) replace(pair KeyPair, now time.Time) bool {
	certificate, err := ParseCertificate(pair.Cert)
	return err != nil || t.Due(certificate, now) || t.Renewing && t.Due(certificate, now.Add(lifeOf(certificate)/6))
}

// ErrClock is wrapped by an issuer's error when the clock is outside the CA's validity.
var ErrClock = errors.New("set the clock")

func checkClock(name string, ca *x509.Certificate, now time.Time) error {
	if now.Before(ca.NotBefore) || now.After(ca.NotAfter) {
		return fmt.Errorf("the clock says %s, and %s.crt is valid from %s to %s; %w",
			now.Format(time.DateOnly), name, ca.NotBefore.Format(time.DateOnly), ca.NotAfter.Format(time.DateOnly), ErrClock)
	}
	return nil
}
