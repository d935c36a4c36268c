package pki

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"reflect"
	"testing"
	"time"
)

func TestARequesterKeepsWhatStillWorks(t *testing.T) {
	secrets, away := newSecrets(t), errors.New("away")
	have, err := secrets.Ensure(identity(), KeyPair{}, firstBoot())
	must(t, err)
	for _, test := range []struct {
		age          time.Duration
		server, want string
	}{
		{time.Hour, "up", "kept"},
		{LeafLifetime - time.Hour, "up", "new"},
		{LeafLifetime - time.Hour, "away", "kept"},
		{LeafLifetime + time.Hour, "up", "new"},
		{LeafLifetime + time.Hour, "away", "failed"},
		{LeafLifetime + time.Hour, "not asked", "empty"},
	} {
		now := firstBoot().Add(test.age)
		pair, err := Requester{Authority: secrets.CA(), Sign: map[string]func([]byte) ([]byte, error){
			"up":   func(request []byte) ([]byte, error) { return secrets.SignRequest(request, []Identity{identity()}, now) },
			"away": func([]byte) ([]byte, error) { return nil, away },
		}[test.server]}.Ensure(identity(), have, now)
		if !map[string]bool{
			"kept": err == nil && reflect.DeepEqual(pair, have), "failed": errors.Is(err, away), "empty": err == nil && pair.Key == nil,
			"new": err == nil && secrets.authorities[ClusterCA].accepts(identity().template(), pair, now.Add(LeafLifetime-time.Second)),
		}[test.want] {
			t.Errorf("%+v: got %s, %v", test, pair.Cert, err)
		}
	}
}

func TestOnlyAWholeRequestIsSigned(t *testing.T) {
	secrets := newSecrets(t)
	var request []byte
	_, err := Requester{Sign: func(sent []byte) ([]byte, error) { request = sent; return nil, nil }}.request(identity().template())
	must(t, err)
	signed := func(request []byte) bool {
		_, err := secrets.SignRequest(request, []Identity{identity()}, firstBoot())
		return err == nil
	}
	block, rest := pem.Decode(request)
	if !signed(request) || len(rest) > 0 || signed(nil) || signed(block.Bytes) {
		t.Fatalf("the request is refused or has more in it, or one that is not PEM is signed:\n%s", request)
	}
	for i := range block.Bytes {
		block.Bytes[i] ^= 0x10
		if signed(pem.EncodeToMemory(block)) {
			t.Errorf("signed with byte %d changed", i)
		}
		block.Bytes[i] ^= 0x10
	}
}

func TestANodesKeyIsTheSameInEveryWrapping(t *testing.T) {
	secrets := newSecrets(t)
	made, err := NewNodeKey()
	must(t, err)
	key, err := ParseNodeKey(made.PEM)
	must(t, err)
	client, err := key.ClientCertificate()
	must(t, err)
	serving, err := secrets.ServingCertificate(identity(), key, firstBoot())
	must(t, err)
	for _, der := range [][]byte{client.Certificate[0], serving.Certificate[0]} {
		leaf, err := x509.ParseCertificate(der)
		must(t, err)
		sum := sha256.Sum256(leaf.RawSubjectPublicKeyInfo)
		if KeyID(leaf.RawSubjectPublicKeyInfo) != made.ID || made.CurlPin() != "sha256//"+base64.StdEncoding.EncodeToString(sum[:]) {
			t.Errorf("the certificate of %q has another key", leaf.Subject)
		}
	}
	// Records, registries and certificates hold ids.
	if got := KeyID([]byte("abc")); got != "ba7816bf8f01cfea414140de5dae2223" {
		t.Errorf("got %s", got)
	}
}
