package pki

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

func firstBoot() time.Time { return time.Date(2030, 6, 1, 12, 0, 0, 0, time.UTC) }

func newSecrets(t *testing.T) *Secrets {
	t.Helper()
	secrets, err := NewSecrets(firstBoot())
	must(t, err)
	return secrets
}

func identity() Identity {
	return Identity{
		Authority: ClusterCA, CommonName: "node", Groups: []string{"longer", "b"},
		Hosts: []string{"node.example", "192.0.2.1", "2001:db8::1"}, Client: true,
	}
}

func TestLeafSaysWhatWasAsked(t *testing.T) {
	secrets := newSecrets(t)
	pair, err := secrets.Ensure(identity(), KeyPair{}, firstBoot())
	must(t, err)
	certs, err := cert.ParseCertsPEM(pair.Cert)
	must(t, err)
	leaf := certs[0]
	got := fmt.Sprintln(leaf.Subject.CommonName, leaf.Subject.Organization, leaf.DNSNames, leaf.IPAddresses, leaf.IsCA, leaf.NotBefore, leaf.NotAfter)
	if want := "node [b longer] [node.example] [192.0.2.1 2001:db8::1] false 2030-06-01 11:00:00 +0000 UTC 2031-06-01 12:00:00 +0000 UTC\n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	for stem := range authorityNames() {
		roots, err := cert.NewPoolFromBytes(secrets.Files[stem+".crt"])
		must(t, err)
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
			_, err = leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: firstBoot(), KeyUsages: []x509.ExtKeyUsage{usage}})
			if (err == nil) != (stem == ClusterCA) {
				t.Errorf("against %s: %v", stem, err)
			}
		}
	}
}

func TestEnsureReissuesOnlyForAReason(t *testing.T) {
	secrets := newSecrets(t)
	issue := func(s *Secrets) KeyPair {
		pair, err := s.Ensure(identity(), KeyPair{}, firstBoot())
		must(t, err)
		return pair
	}
	good, sibling, foreign := issue(secrets), issue(secrets), issue(newSecrets(t))
	type input struct {
		Identity
		KeyPair
		age time.Duration
	}
	for _, test := range []struct {
		name   string
		change func(*input)
		kept   bool
	}{
		{"nothing", func(*input) {}, true},
		{"groups in another order", func(in *input) { slices.Reverse(in.Groups) }, true},
		{"clock set back a little", func(in *input) { in.age = -leafBackdate }, true},
		{"just before renewal", func(in *input) { in.age = LeafLifetime/3*2 - time.Second }, true},
		{"near its end", func(in *input) { in.age = LeafLifetime / 3 * 2 }, false},
		{"expired", func(in *input) { in.age = 2 * LeafLifetime }, false},
		{"dated in the future", func(in *input) { in.age = -leafBackdate - time.Second }, false},
		{"common name", func(in *input) { in.CommonName = "other" }, false},
		{"host added", func(in *input) { in.Hosts = append(in.Hosts, "api.example") }, false},
		{"host removed", func(in *input) { in.Hosts = in.Hosts[1:] }, false},
		{"address changed", func(in *input) { in.Hosts[1] = "192.0.2.2" }, false},
		{"group removed", func(in *input) { in.Groups = in.Groups[1:] }, false},
		{"usage", func(in *input) { in.Client = false }, false},
		{"another authority", func(in *input) { in.Authority = EtcdCA }, false},
		{"another cluster's", func(in *input) { in.KeyPair = foreign }, false},
		{"mismatched key", func(in *input) { in.Key = sibling.Key }, false},
		{"certificate cut short", func(in *input) { in.Cert = in.Cert[:len(in.Cert)-10] }, false},
		{"key cut short", func(in *input) { in.Key = in.Key[:len(in.Key)-10] }, false},
		{"empty", func(in *input) { in.KeyPair = KeyPair{} }, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			in := input{identity(), good, 0}
			test.change(&in)
			got, err := secrets.Ensure(in.Identity, in.KeyPair, firstBoot().Add(in.age))
			must(t, err)
			if kept := reflect.DeepEqual(got, in.KeyPair); kept != test.kept {
				t.Errorf("kept is %t", kept)
			}
			if again, err := secrets.Ensure(in.Identity, got, firstBoot().Add(in.age)); err != nil || !reflect.DeepEqual(again, got) {
				t.Errorf("the result is not kept in its turn: %v", err)
			}
		})
	}
}

func TestEnsureRefuses(t *testing.T) {
	secrets := newSecrets(t)
	const validity = ", and ca.crt is valid from 2029-06-01 to 2050-05-27; set the clock"
	for _, test := range []struct {
		authority string
		now       time.Time
		want      string
	}{
		{ClusterCA, time.Unix(0, 0).UTC(), "the clock says 1970-01-01" + validity},
		{ClusterCA, firstBoot().AddDate(21, 0, 0), "the clock says 2051-06-01" + validity},
		{"other", firstBoot(), `there is no authority "other"`},
	} {
		if pair, err := secrets.Ensure(Identity{Authority: test.authority}, KeyPair{}, test.now); fmt.Sprint(err) != test.want || pair.Cert != nil {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

func parseWith(secrets *Secrets, name string, content []byte) (*Secrets, error) {
	files := maps.Clone(secrets.Files)
	files[name] = content
	return ParseSecrets(files)
}

func TestParseSecretsSaysWhatIsWrong(t *testing.T) {
	secrets := newSecrets(t)
	leaf, err := secrets.Ensure(identity(), KeyPair{}, firstBoot())
	must(t, err)
	keys := string(secrets.Files[EncryptionKeys])
	for _, test := range []struct{ name, content, want string }{
		{"ca.crt", string(leaf.Cert), "ca.key: it is not the key of ca.crt"},
		{"ca.crt", string(secrets.Files["ca.key"]), "ca.crt: data does not contain any valid RSA or ECDSA certificates"},
		{"etcd/ca.key", string(leaf.Key), "etcd/ca.key: it is not the key of etcd/ca.crt"},
		{ServiceAccountKey, string(secrets.ServiceAccountPublicKey), "sa.key: it holds no private key"},
		{EncryptionKeys, `{"version":1,"keys":[]}`, "encryption-keys.json: it holds no list of keys"},
		{EncryptionKeys, strings.Replace(keys, `"version":1`, `"version":2`, 1), "encryption-keys.json: it has format 2, and this build reads format 1"},
		{EncryptionKeys, strings.Replace(keys, `"key-`, `"key-0`, 1), "encryption-keys.json: key 1 does not match its checksum"},
	} {
		if _, err := parseWith(secrets, test.name, []byte(test.content)); fmt.Sprint(err) != test.want {
			t.Errorf("got %v, want %s", err, test.want)
		}
	}
}

// meaning is all that a cluster takes from its secrets.
func meaning(s *Secrets) string {
	text := fmt.Sprint(string(s.ServiceAccountPublicKey), s.Keyring.Keys)
	for _, stem := range slices.Sorted(maps.Keys(s.authorities)) {
		key, _ := encodePublicKey(s.authorities[stem].key.Public())
		text += string(s.authorities[stem].cert.RawTBSCertificate) + string(key)
	}
	return text
}

func TestDamageIsNamedOrHarmlessAndNeverQuoted(t *testing.T) {
	secrets := newSecrets(t)
	if got := slices.Sorted(maps.Keys(secrets.Files)); !slices.Equal(got, slices.Sorted(slices.Values(SecretFiles()))) {
		t.Fatalf("NewSecrets makes %q", got)
	}
	material := base64.StdEncoding.EncodeToString(secrets.Keyring.Keys[0].Secret)
	for name, content := range secrets.Files {
		if block, _ := pem.Decode(content); strings.HasSuffix(name, ".key") {
			material += base64.StdEncoding.EncodeToString(block.Bytes)
		}
	}
	random := rand.New(rand.NewPCG(1, 1))
	for _, name := range SecretFiles() {
		for _, kind := range []struct {
			name   string
			rounds int
			damage func([]byte, int) []byte
		}{
			{"emptied", 1, func([]byte, int) []byte { return nil }},
			{"cut short", 20, func(b []byte, at int) []byte { return b[:at] }},
			{"zeroed", 20, func(b []byte, at int) []byte { clear(b[at:]); return b }},
			{"byte lost", 20, func(b []byte, at int) []byte { return slices.Delete(b, at, at+1) }},
			{"bit flipped", 80, func(b []byte, at int) []byte { b[at] ^= 1 << random.IntN(8); return b }},
		} {
			for range kind.rounds {
				at := random.IntN(len(secrets.Files[name]))
				got, err := parseWith(secrets, name, kind.damage(slices.Clone(secrets.Files[name]), at))
				if err == nil && meaning(got) == meaning(secrets) {
					continue
				}
				var damage *DamagedError
				if !errors.As(err, &damage) || damage.File != name {
					t.Fatalf("%s %s at %d: got %v", name, kind.name, at, err)
				}
				for text := err.Error(); len(text) >= 8; text = text[1:] {
					if strings.Contains(material, text[:8]) {
						t.Fatalf("%s %s at %d: the error quotes a key: %v", name, kind.name, at, err)
					}
				}
			}
		}
	}
}

func TestKubeconfigIsStable(t *testing.T) {
	secrets := newSecrets(t)
	ensure := func(server string, have []byte) []byte {
		content, err := EnsureKubeconfig(secrets, identity(), server, have, firstBoot())
		must(t, err)
		return content
	}
	const server, moved = "https://127.0.0.1:6443", "https://127.0.0.1:6444"
	first := ensure(server, nil)
	if !bytes.Equal(ensure(server, first), first) {
		t.Error("a good kubeconfig has changed")
	}
	if !bytes.Equal(ensure(moved, first), bytes.Replace(first, []byte(server), []byte(moved), 1)) {
		t.Error("more than the server has changed")
	}

	edited, err := clientcmd.Load(first)
	must(t, err)
	edited.Contexts["node@keelson"].Namespace = "shop"
	withNamespace, err := clientcmd.Write(*edited)
	must(t, err)
	if !bytes.Equal(ensure(server, withNamespace), withNamespace) {
		t.Error("the user's namespace is lost")
	}

	for _, broken := range [][]byte{first[:len(first)/2], first[:len(first)-40], []byte("\x00\x00"), []byte("users: [null]")} {
		config, err := clientcmd.Load(ensure(server, broken))
		must(t, err)
		must(t, clientcmd.Validate(*config))
		user := config.AuthInfos["node"]
		if !secrets.authorities[ClusterCA].accepts(identity().template(), KeyPair{user.ClientCertificateData, user.ClientKeyData}, firstBoot()) ||
			!bytes.Equal(config.Clusters[clusterName].CertificateAuthorityData, secrets.Files["ca.crt"]) {
			t.Errorf("a kubeconfig of %d bytes has not been rebuilt", len(broken))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
