package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestCertificatesAreDueByTheirTerms(t *testing.T) {
	secrets, short := newSecrets(t), Terms{Lifetime: 6 * time.Minute}
	for _, tc := range []struct {
		issued, judged Terms
		age            time.Duration
		due            bool
	}{
		{short, short, 4*time.Minute - time.Second, false},
		{short, short, 4 * time.Minute, true},
		{short, Terms{}, time.Minute, false},
		{Terms{}, short, 0, true},
		{Terms{}, Terms{Rotate: true}, 0, true},
		{Terms{}, Terms{}, -59 * time.Minute, false},
		{Terms{}, Terms{}, -2 * time.Hour, true},
	} {
		pair, err := secrets.On(tc.issued).Ensure(identity(), KeyPair{}, firstBoot())
		must(t, err)
		next, err := secrets.On(tc.judged).Ensure(identity(), pair, firstBoot().Add(tc.age))
		must(t, err)
		if due := tc.judged.Due(CertificateIn(pair.Cert), firstBoot().Add(tc.age)); due != tc.due || bytes.Equal(next.Cert, pair.Cert) == due {
			t.Errorf("%+v: due: %t", tc, due)
		}
	}
}

func TestARenewalTakesThoseThatAreNearlyDue(t *testing.T) {
	issuer := newSecrets(t).On(Terms{Lifetime: 6 * time.Minute, Renewing: true})
	pair, err := issuer.Ensure(identity(), KeyPair{}, firstBoot())
	must(t, err)
	for age, replaced := range map[time.Duration]bool{3*time.Minute - time.Second: false, 3 * time.Minute: true} {
		next, err := issuer.Ensure(identity(), pair, firstBoot().Add(age))
		if must(t, err); bytes.Equal(next.Cert, pair.Cert) == replaced {
			t.Errorf("at %s, replaced: %t", age, !replaced)
		}
	}
}

func TestNothingIsMintedOrAskedForWhileTheClockIsBehind(t *testing.T) {
	secrets := newSecrets(t)
	asking := Requester{Authority: secrets.CA(), Sign: func([]byte) ([]byte, error) { t.Error("it has asked"); return nil, nil }}
	for _, issuer := range []Issuer{secrets, asking} {
		if pair, err := issuer.Ensure(identity(), KeyPair{}, firstBoot().AddDate(-3, 0, 0)); !errors.Is(err, ErrClock) || pair.Cert != nil {
			t.Errorf("%T: %v", issuer, err)
		}
	}
}

func TestAnOwnCAMustBeAbleToSign(t *testing.T) {
	secrets := newSecrets(t)
	pair := func(change func(*x509.Certificate)) KeyPair {
		template := &x509.Certificate{Subject: pkix.Name{CommonName: "corp"}, IsCA: true, NotBefore: time.Now(), NotAfter: time.Now().Add(year)}
		change(template)
		made, err := sign(template, nil)
		must(t, err)
		return made
	}
	good := pair(func(*x509.Certificate) {})
	for want, given := range map[string]KeyPair{
		"<nil>":                       good,
		"no certificate in PEM":       {Cert: good.Key, Key: good.Key},
		"no RSA or ECDSA key":         {Cert: good.Cert, Key: good.Cert},
		"not that of the certificate": {Cert: good.Cert, Key: secrets.Files["ca.key"]},
		"is not a CA's":               pair(func(c *x509.Certificate) { c.IsCA = false }),
		"expired on":                  pair(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Hour) }),
		"not permitted":               pair(func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"corp.test"} }),
		"incompatible key usage":      pair(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }),
	} {
		own, err := secrets.WithOwnCA(given, []string{"localhost"})
		if !strings.Contains(fmt.Sprint(err), want) || err == nil && own.CA().Subject.CommonName != "corp" {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

func TestARecoveryKeyIsFoundAmongNotes(t *testing.T) {
	key, err := newSecrets(t).RecoveryKey()
	must(t, err)
	random, noise := mathrand.New(mathrand.NewPCG(1, 2)), []string{"", " ", "\n", "\t", "# prod\n", `"`, "key: ", "é.", key.Text() + "\n"}
	for range 500 {
		text := []string{key.Text(), strings.ToUpper(key.Text())}[random.IntN(2)]
		for range random.IntN(4) {
			text = noise[random.IntN(len(noise))] + " " + text + " " + noise[random.IntN(len(noise))]
		}
		if got, err := ParseRecoveryKey(text); got != key {
			t.Fatalf("%q: %v", text, err)
		}
		cut := key.Text()[:random.IntN(len(key.Text()))]
		if _, err := ParseRecoveryKey(cut); err == nil || len(cut) > 25 && strings.Contains(err.Error(), cut) {
			t.Fatalf("%q: %v", cut, err)
		}
	}
	if strings.Contains(fmt.Sprintf("%v %+v", key, key), key.Text()) {
		t.Error("it prints its secret")
	}
}
