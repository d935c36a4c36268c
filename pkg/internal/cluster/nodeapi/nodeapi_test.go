package nodeapi

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

func wantRefusal(t *testing.T, err error, code string) {
	t.Helper()
	if string(Refused(err)) != code {
		t.Errorf("got %v, want the refusal %s", err, code)
	}
}

func wantLater(t *testing.T, err error, why string) {
	t.Helper()
	if !errors.Is(err, ErrUnavailable) || !strings.Contains(err.Error(), why) {
		t.Errorf("got %v, want to ask again because of %q", err, why)
	}
}

func TestAServerGetsTheSecretsAndAnAgentNone(t *testing.T) {
	r := newRig(t)
	visit, key := r.approach(clusterinfo.Server), newKey(t)
	want := Description{Kubernetes: "v1.2.3", Fixed: r.Fixed, View: clusterinfo.View{
		Settings: clusterinfo.Settings{"disable": "coredns"}, Servers: []clusterinfo.Peer{{Name: "s1", Address: host(1)[0]}},
	}, CA: string(pki.PEM(r.Secrets.CA()))}
	if !reflect.DeepEqual(visit.Description, want) || !visit.CA.Equal(r.Secrets.CA()) || len(r.nodes()) != 1 {
		t.Errorf("the visit has %+v, and the cluster %v", visit.Description, r.nodes())
	}
	for range 2 { // as if the first answer had been lost
		if secrets, err := visit.Enroll(t.Context(), key, "s2", host(2)); err != nil || !reflect.DeepEqual(secrets.Secrets.Files, r.Secrets.Files) {
			t.Fatalf("the server lacks the secrets: %v", err)
		}
	}

	agent, key := r.approach(clusterinfo.Agent), newKey(t)
	var answer map[string]any
	must(t, agent.call(t.Context(), key, joinRoute, application{clusterinfo.Agent, "a3", host(3)}, &answer))
	for code, err := range map[string]error{
		"token-role":     agent.call(t.Context(), newKey(t), joinRoute, application{clusterinfo.Server, "s4", host(4)}, &answer),
		"bad-request":    agent.call(t.Context(), newKey(t), joinRoute, application{"", "s4", host(4)}, &answer),
		"name-taken":     agent.call(t.Context(), newKey(t), joinRoute, application{clusterinfo.Agent, "s2", host(2)}, &answer),
		"node-name":      agent.call(t.Context(), newKey(t), joinRoute, application{clusterinfo.Agent, clusterinfo.NodeAPIName, host(4)}, &answer),
		"address-taken":  agent.call(t.Context(), newKey(t), joinRoute, application{clusterinfo.Agent, "a4", host(1)}, &answer),
		"token-unknown":  r.client(key).call(t.Context(), joinRoute, token.Credential{}, application{clusterinfo.Server, "a3", host(3)}, &answer),
		"token-used":     visit.call(t.Context(), newKey(t), joinRoute, application{clusterinfo.Server, "s4", host(4)}, &answer),
		"already-joined": r.approach(clusterinfo.Server).call(t.Context(), key, joinRoute, application{clusterinfo.Server, "a3", host(3)}, &answer),
		"unknown-node":   agent.call(t.Context(), nil, learnerRoute, struct{}{}, &answer),
		"not-a-server":   agent.call(t.Context(), key, learnerRoute, struct{}{}, &answer),
	} {
		wantRefusal(t, err, code)
	}
	wantRefusal(t, r.client(key).Promote(t.Context()), "not-a-server")
	_, err := agent.Enroll(t.Context(), nil, "a4", host(4))
	wantRefusal(t, err, "bad-request")
	if len(answer) > 0 || len(r.nodes()) != 3 || r.membership() != "1" {
		t.Errorf("the agent got %d fields; the nodes are %v, and etcd has %s", len(answer), r.nodes(), r.membership())
	}
}

func TestEachWrongTokenHasItsOwnMessage(t *testing.T) {
	r := newRig(t)
	expired := func(t *store.Token) { t.Expires = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC) }
	for want, text := range map[string]string{
		"is cut short": r.token(clusterinfo.Agent).Text()[:70],
		"the token expired at 2020-01-02T03:04:05Z":                       r.token(clusterinfo.Agent, expired).Text(),
		"the token is for a server, and this node is joining as an agent": r.token(clusterinfo.Server).Text(),
		"the token is for another cluster than the one at " + r.url:       token.New(clusterinfo.Agent, strings.Repeat("a", 52)).Text(),
		"the token was revoked":                                           r.token(clusterinfo.Agent, func(t *store.Token) { t.Revoked = true }).Text(),
		"the cluster does not know this token":                            token.New(clusterinfo.Agent, r.pin()).Text(),
	} {
		parsed, err := token.Parse(text)
		if err == nil {
			_, err = Approach(t.Context(), r.url, parsed, clusterinfo.Agent, nil)
		}
		said := fmt.Sprint(err)
		if !strings.Contains(said, want) || !strings.Contains(said, "`keelson token create") || errors.Is(err, ErrUnavailable) || strings.Contains(said, strings.Split(text, ".")[3]) {
			t.Errorf("got %s, want %s", said, want)
		}
	}
}

func TestRevokingStopsAVisitButNoMember(t *testing.T) {
	r := newRig(t)
	visit, key := r.approach(clusterinfo.Server), newKey(t)
	_, err := visit.Enroll(t.Context(), key, "s2", host(2))
	must(t, err)
	r.update(func(c *store.Contents) { _, err = c.Revoke(visit.credential.ID) })
	must(t, err)
	_, err = visit.Enroll(t.Context(), newKey(t), "s3", host(3))
	wantRefusal(t, err, "token-revoked")
	_, err = r.client(key).Follow(t.Context(), nil)
	must(t, err)
}

func TestAGeneratedTokenGoesOnlyToItsCluster(t *testing.T) {
	ours, theirs := newRig(t), newRig(t)
	given := ours.token(clusterinfo.Agent)
	_, err := Approach(t.Context(), theirs.url, given, clusterinfo.Agent, nil)
	wantRefusal(t, err, "token-cluster")

	// The CA's certificate is public, so showing it proves nothing.
	chain := theirs.certificate(clusterinfo.NodeAPIName)
	chain.Certificate[1] = ours.Secrets.CA().Raw
	theirs.chain.Store(chain)
	_, err = Approach(t.Context(), theirs.url, given, clusterinfo.Agent, nil)
	wantLater(t, err, "unknown authority")

	// Nor does a certificate that any agent of the cluster has.
	theirs.chain.Store(ours.certificate("a2"))
	_, err = Approach(t.Context(), theirs.url, given, clusterinfo.Agent, nil)
	wantLater(t, err, "not "+clusterinfo.NodeAPIName)

	if theirs.asked.Load() > 0 {
		t.Error("the other server got a request")
	}

	// The right key in a CA certificate that somebody else has made, and that the cluster does not vouch for.
	chain, template := ours.certificate(clusterinfo.NodeAPIName), *ours.Secrets.CA()
	template.PublicKey = nil
	chain.Certificate[1], err = x509.CreateCertificate(rand.Reader, &template, &template, ours.Secrets.CA().PublicKey, chain.PrivateKey)
	must(t, err)
	ours.chain.Store(chain)
	_, err = Approach(t.Context(), ours.url, given, clusterinfo.Agent, nil)
	wantRefusal(t, err, "token-cluster")
}

func TestAChosenTokenAndAnImpostor(t *testing.T) {
	r := newRig(t)
	chosen, err := token.Parse("correct-horse-battery")
	must(t, err)
	r.accept(chosen)
	visit, err := Approach(t.Context(), r.url, chosen, clusterinfo.Server, nil)
	must(t, err)

	heard := make(chan token.Credential, 1)
	impostor := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		id, secret, _ := request.BasicAuth()
		heard <- token.Credential{ID: id, Secret: secret}
		jsonroute.Reply(w, http.StatusOK, visit.Description) // even with the real cluster's proof
	}))
	impostor.TLS = newRig(t).tlsConfig()
	impostor.StartTLS()
	defer impostor.Close()
	_, err = Approach(t.Context(), impostor.URL, chosen, clusterinfo.Server, nil)
	wantRefusal(t, err, "token-cluster")
	if len(heard) == 0 {
		t.Fatal("the impostor was not asked")
	}
	credential := <-heard
	for _, id := range []string{credential.ID, visit.credential.ID} {
		credential.ID = id
		wantRefusal(t, r.client(nil).call(t.Context(), clusterRoute, credential, application{Role: clusterinfo.Agent}, new(Description)), "token-unknown")
	}
}

func (r *rig) request(client *Client, id pki.Identity) (pki.KeyPair, error) {
	sign := func(request []byte) ([]byte, error) { return client.Sign(r.t.Context(), request) }
	return pki.Requester{Authority: r.Secrets.CA(), Sign: sign}.Ensure(id, pki.KeyPair{}, time.Now())
}

func TestAnAgentGetsOnlyItsOwnCertificates(t *testing.T) {
	r := newRig(t)
	client, key := r.join(clusterinfo.Agent, 2)
	_, otherKey := r.join(clusterinfo.Agent, 3)
	own, other := render.IdentitiesOf("a2", key.ID, host(2)), render.IdentitiesOf("a3", otherKey.ID, host(3))
	for _, id := range own.All() {
		pair, err := r.request(client, id)
		must(t, err)
		if kept, err := r.Secrets.Ensure(id, pair, time.Now()); err != nil || !reflect.DeepEqual(kept, pair) {
			t.Errorf("the certificate for %+v is not what a server would make: %v", id, err)
		}
	}
	serving := func(more string) pki.Identity {
		return pki.Identity{CommonName: "a2", Hosts: append(slices.Clone(own.KubeletServing.Hosts), more)}
	}
	for _, id := range append(other.All(),
		pki.Identity{CommonName: other.Kubelet.CommonName, Groups: own.Kubelet.Groups},
		pki.Identity{CommonName: own.Kubelet.CommonName, Groups: append([]string{"system:masters"}, own.Kubelet.Groups...)},
		pki.Identity{CommonName: own.Kubelet.CommonName, Groups: []string{"system:nodes"}}, // which no tombstone would match
		serving("192.0.2.1"), serving("127.0.0.1"), serving("kubernetes"), serving(clusterinfo.NodeAPIName),
	) {
		_, err := r.request(client, id)
		wantRefusal(t, err, "certificate-refused")
	}
	for _, stranger := range []*pki.NodeKey{nil, newKey(t)} {
		_, err := r.request(r.client(stranger), own.Kubelet)
		wantRefusal(t, err, "unknown-node")
	}

	// What it asks of the authority and the uses counts for nothing.
	pair, err := r.request(client, pki.Identity{Authority: pki.EtcdCA, CommonName: "a2", Hosts: own.KubeletServing.Hosts, Client: true})
	must(t, err)
	got, err := pki.ParseCertificate(pair.Cert)
	must(t, err)
	if got.CheckSignatureFrom(r.Secrets.CA()) != nil || !slices.Equal(got.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}) {
		t.Errorf("got a certificate of %s for %v", got.Issuer, got.ExtKeyUsage)
	}

	for _, taken := range []int{1, 3} {
		_, err = client.Follow(t.Context(), host(taken))
		wantRefusal(t, err, "address-taken")
	}
	_, err = client.Follow(t.Context(), host(9))
	must(t, err)
	_, err = r.request(client, render.IdentitiesOf("a2", key.ID, host(9)).KubeletServing)
	must(t, err)
	_, err = r.request(client, own.KubeletServing)
	wantRefusal(t, err, "certificate-refused")
}

func TestARemovedKeyIsRefused(t *testing.T) {
	r := newRig(t)
	removed, key := r.join(clusterinfo.Server, 2)
	agent, _ := r.join(clusterinfo.Agent, 3)
	_, err := removed.Follow(t.Context(), nil) // its connection stays open
	must(t, err)
	r.update(func(c *store.Contents) { c.RevokeNode(c.Nodes["s2"], time.Now()) })

	_, followErr := removed.Follow(t.Context(), host(9))
	_, signErr := r.request(removed, render.IdentitiesOf("s2", key.ID, host(2)).Kubelet)
	_, learnerErr := removed.AddLearner(t.Context())
	_, enrollErr := r.approach(clusterinfo.Server).Enroll(t.Context(), key, "s9", host(9))
	for _, err := range []error{followErr, signErr, learnerErr, enrollErr, removed.Promote(t.Context())} {
		wantRefusal(t, err, "removed")
	}
	_, err = r.approach(clusterinfo.Server).Enroll(t.Context(), newKey(t), "s2", host(2))
	wantLater(t, err, "the cluster is still removing s2")

	for client, want := range map[*Client]string{
		agent:           "map[disable:coredns] [{s1 192.0.2.1 map[] []}] [] []",
		r.client(r.key): "map[disable:coredns] [{s1 192.0.2.1 map[disable:coredns] []}] [" + key.ID + "] []",
	} {
		if view, err := client.Follow(t.Context(), nil); err != nil || fmt.Sprint(view.Settings, view.Servers, view.Tombstones, view.Secrets) != want {
			t.Errorf("got %v, %v; want %s", view, err, want)
		}
	}
}

func TestAClientTriesEveryServer(t *testing.T) {
	r, foreign := newRig(t), newRig(t)
	client, _ := r.join(clusterinfo.Agent, 2)
	redirecting := httptest.NewUnstartedServer(http.RedirectHandler(r.url+nodeRoute, http.StatusTemporaryRedirect))
	redirecting.TLS = r.tlsConfig()
	redirecting.StartTLS()
	defer redirecting.Close()

	client.Servers = func() []string { return []string{foreign.url, redirecting.URL, r.url} }
	r.starting.Store(true)
	_, err := client.Follow(t.Context(), nil)
	for _, why := range []string{foreign.url + ": tls: failed to verify", redirecting.URL + ": it answers 307", r.url + ": the server is starting"} {
		wantLater(t, err, why)
	}
	r.starting.Store(false)
	_, err = client.Follow(t.Context(), nil)
	must(t, err)

	client.Servers = func() []string { return nil }
	_, err = client.Follow(t.Context(), nil)
	wantLater(t, err, "name one with --server")
}
