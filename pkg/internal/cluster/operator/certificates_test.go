package operator

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func TestAKubeletGetsOnlyItsOwnNameAndAddresses(t *testing.T) {
	type (
		spec    = certificatesv1.CertificateSigningRequestSpec
		request = x509.CertificateRequest
	)
	contents := &store.Contents{Nodes: map[string]store.Node{
		"one": {Name: "one", KeyID: "key", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}},
	}}
	_, key, _ := ed25519.GenerateKey(rand.Reader)
	for want, change := range map[string]func(*spec, *request){
		"<nil>":                        func(*spec, *request) {},
		`"two" is not the node's name`: func(_ *spec, r *request) { r.DNSNames = append(r.DNSNames, "two") },
		"127.0.0.1 is not an address":  func(_ *spec, r *request) { r.IPAddresses = append(r.IPAddresses, net.IPv4(127, 0, 0, 1)) },
		`it is for "system:node:two"`:  func(_ *spec, r *request) { r.Subject.CommonName = "system:node:two" },
		"organization":                 func(_ *spec, r *request) { r.Subject.Organization = []string{"system:masters"} },
		"Email":                        func(_ *spec, r *request) { r.EmailAddresses = []string{"a@example.com"} },
		"usages":                       func(s *spec, _ *request) { s.Usages = append(s.Usages, certificatesv1.UsageClientAuth) },
		"not a member":                 func(s *spec, _ *request) { s.Username = "system:node:two" },
		"was removed":                  func(s *spec, _ *request) { s.Groups = []string{clusterinfo.IdentityGroup("predecessor")} },
	} {
		s := spec{
			Username: "system:node:one", Groups: []string{"system:nodes", clusterinfo.IdentityGroup("key")},
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageServerAuth},
		}
		r := request{
			Subject:  pkix.Name{CommonName: s.Username, Organization: []string{"system:nodes"}},
			DNSNames: []string{"one"}, IPAddresses: []net.IP{net.ParseIP("192.0.2.1"), net.ParseIP("2001:db8::1")},
		}
		change(&s, &r)
		der, err := x509.CreateCertificateRequest(rand.Reader, &r, key)
		if err != nil {
			t.Fatal(err)
		}
		s.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
		if got := fmt.Sprint(judge(s, contents)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
