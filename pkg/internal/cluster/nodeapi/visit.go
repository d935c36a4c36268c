package nodeapi

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// Visit is a node's first contact with a cluster that has proved to be the token's cluster.
type Visit struct {
	Description
	CA *x509.Certificate

	server     string
	role       clusterinfo.Role
	credential token.Credential
}

// Approach asks the server at a URL about its cluster, and changes nothing there. A generated token's
// secret is sent only to a server that matches its pin. key lets a joining server repeat the call with a token that it has used.
func Approach(ctx context.Context, server string, t token.Token, role clusterinfo.Role, key *pki.NodeKey) (*Visit, error) {
	ca, err := presentedCA(ctx, strings.TrimPrefix(server, "https://"))
	if err != nil {
		return nil, fmt.Errorf("%w: %s: %w", ErrUnavailable, server, err)
	}
	another := health.Problems{{
		Code: health.CodeTokenCluster, Severity: health.Error, Message: "the token is for another cluster than the one at " + server,
		Fix: fmt.Sprintf("check the address; or make a token with `keelson token create --role %s` on that server", role),
	}}
	if !t.Chosen() && t.Pin != token.Pin(ca) {
		return nil, another
	}
	v := &Visit{CA: ca, server: server, role: role}
	if v.credential, err = t.Credential(token.Pin(ca)); err != nil {
		return nil, err
	}
	if err := v.call(ctx, key, clusterRoute, application{Role: role}, &v.Description); err != nil {
		return nil, err
	}
	// The pin covers only the key. The rest of the CA certificate must be signed by that key, or match the server's own copy.
	vouched := v.Description.CA == string(pki.PEM(ca)) || ca.CheckSignatureFrom(ca) == nil
	if subtle.ConstantTimeCompare([]byte(v.Proof), []byte(v.credential.Proof)) != 1 || !vouched {
		return nil, another
	}
	return v, nil
}

// presentedCA returns the CA that a server claims. Nothing is sent, and nothing is trusted yet.
func presentedCA(ctx context.Context, address string) (ca *x509.Certificate, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
		ca = state.PeerCertificates[len(state.PeerCertificates)-1]
		return nil
	}}}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	conn.Close()
	return ca, nil
}

func (v *Visit) call(ctx context.Context, key *pki.NodeKey, route string, in, out any) error {
	client, err := NewClient(v.CA, key, func() []string { return []string{v.server} })
	if err != nil {
		return err
	}
	defer client.Close()
	return client.call(ctx, route, v.credential, in, out)
}

// Enroll makes the node a member. A server gets the cluster's secrets.
func (v *Visit) Enroll(ctx context.Context, key *pki.NodeKey, name string, addresses []netip.Addr) (*Bundle, error) {
	var answer admission
	if err := v.call(ctx, key, joinRoute, application{v.role, name, addresses}, &answer); err != nil || v.role == clusterinfo.Agent {
		return nil, err
	}
	// The names become file paths, so unexpected names are dropped.
	maps.DeleteFunc(answer.Secrets, func(name string, _ []byte) bool { return !slices.Contains(pki.SecretFiles(), name) })
	maps.DeleteFunc(answer.Shared, func(name string, _ []byte) bool { return !profile.IsFileName(name) })
	secrets, err := pki.ParseSecrets(answer.Secrets)
	if err != nil {
		return nil, fmt.Errorf("the secrets that %s sent: %w", v.server, err)
	}
	return &Bundle{secrets, answer.Shared}, nil
}
