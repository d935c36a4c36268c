package adminapi

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAHolderOfTheCAIsHeard(t *testing.T) {
	own, err := pki.NewSecrets(time.Now())
	must(t, err)
	handler := Handler(func() *Cluster { return &Cluster{CA: own.CA()} })
	for name, tc := range map[string]struct {
		id   pki.Identity
		want int
	}{
		// Its request is then found empty.
		"the manager":           {pki.Identity{Authority: pki.ClusterCA, Groups: []string{Group}, Client: true}, http.StatusBadRequest},
		"no certificate":        {pki.Identity{}, http.StatusForbidden},
		"a node":                {pki.Identity{Authority: pki.ClusterCA, Groups: []string{"system:nodes"}, Client: true}, http.StatusForbidden},
		"a serving certificate": {pki.Identity{Authority: pki.ClusterCA, Groups: []string{Group}, Hosts: []string{"a"}}, http.StatusForbidden},
		"another CA":            {pki.Identity{Authority: pki.EtcdCA, Groups: []string{Group}, Client: true}, http.StatusForbidden},
	} {
		state := new(tls.ConnectionState)
		if tc.id.Authority != "" {
			pair, err := own.Ensure(tc.id, pki.KeyPair{}, time.Now())
			must(t, err)
			state.PeerCertificates = []*x509.Certificate{pki.CertificateIn(pair.Cert)}
		}
		for _, route := range []string{CensusRoute, GrantRoute, RemovalRoute} {
			request, answer := httptest.NewRequest(http.MethodPost, route, nil), httptest.NewRecorder()
			request.TLS = state
			if handler.ServeHTTP(answer, request); answer.Code != tc.want {
				t.Errorf("%s at %s: %d, want %d", name, route, answer.Code, tc.want)
			}
		}
	}
}

func TestAGrantsLife(t *testing.T) {
	contents, start := &store.Contents{Tokens: map[string]store.Token{}}, time.Now()
	credential := token.Credential{ID: token.IDFor("a"), Secret: "secret"}
	id := credential.ID
	for i, step := range []struct {
		grant         Grant
		refusal, then string
	}{
		{Grant{ID: id, Seconds: 90}, "revoked, or expired long ago", "does not know"},
		{Grant{ID: "../a", Seconds: 90, Digest: "d", Role: clusterinfo.Agent}, "a grant has", "does not know"},
		{Grant{ID: id, Seconds: 90, Digest: credential.Digest()}, "a grant has", "does not know"},
		{Grant{ID: id, Seconds: 30, Digest: credential.Digest(), Role: clusterinfo.Agent}, "", "expired"},
		{Grant{ID: id, Seconds: 90}, "", ""},
		{Grant{ID: id}, "", "revoked"},
		{Grant{ID: id, Seconds: 90}, "revoked", "revoked"},
	} {
		now := start.Add(time.Duration(i) * time.Minute)
		err := step.grant.apply(contents, now)
		_, later := contents.Admit(credential, clusterinfo.Agent, "", now.Add(time.Minute))
		says := func(err error, part string) bool {
			return (err == nil) == (part == "") && (err == nil || strings.Contains(err.Error(), part))
		}
		if !says(err, step.refusal) || !says(later, step.then) {
			t.Errorf("step %d: %v, and a minute later %v", i, err, later)
		}
	}
}

func TestARemovalFindsOnlyItsOwnNode(t *testing.T) {
	contents := &store.Contents{
		Nodes: map[string]store.Node{"first": {Name: "first", Role: clusterinfo.Server}, "second": {Name: "second", Role: clusterinfo.Server, JoinedWith: "two"}},
		Tombstones: map[string]store.Tombstone{
			"a": {Node: store.Node{Name: "going", JoinedWith: "three"}}, "b": {Node: store.Node{Name: "gone", JoinedWith: "four"}, Finished: true},
		},
	}
	for removal, want := range map[*Removal]string{
		{}: "", {Token: "one", Name: "first"}: "first", {Token: "two"}: "second", {Token: "old", Name: "second"}: "", {Token: "three"}: "going", {Token: "four"}: "",
	} {
		if node, _ := removal.find(contents); node.Name != want {
			t.Errorf("%+v finds %q, want %q", removal, node.Name, want)
		}
	}
}
