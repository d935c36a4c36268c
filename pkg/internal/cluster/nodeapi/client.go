package nodeapi

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// Client is a node's end of the node API. It never uses a proxy.
//
// An error that is a health.Problems is the cluster's refusal, and asking again will not help.
type Client struct {
	// Servers lists the URLs to try. It is called for each request, because the servers change.
	Servers func() []string

	http *http.Client
	// last is the URL that answered last.
	last  atomic.Pointer[string]
	epoch atomic.Pointer[int64]
}

// NewClient returns the client of the node with this key, in the cluster with this CA.
func NewClient(ca *x509.Certificate, key *pki.NodeKey, servers func() []string) (*Client, error) {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: clusterinfo.NodeAPIName}
	config.RootCAs.AddCert(ca)
	if key != nil {
		own, err := key.ClientCertificate()
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{own}
	}
	transport := &http.Transport{TLSClientConfig: config, IdleConnTimeout: 30 * time.Second, DialContext: (&net.Dialer{Timeout: 2 * time.Second}).DialContext}
	return &Client{Servers: servers, http: &http.Client{
		Transport: transport, Timeout: requestTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close ends the connections that are idle.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Refused returns the code of the cluster's refusal, or "" if err is not a refusal.
func Refused(err error) health.Code {
	var problems health.Problems
	if errors.As(err, &problems) && len(problems) > 0 {
		return problems[0].Code
	}
	return ""
}

// ErrUnavailable is wrapped in the error of a request that no server could answer yet.
var ErrUnavailable = errors.New("no server can answer yet")

func (c *Client) call(ctx context.Context, route string, credential token.Credential, in, out any) error {
	servers := slices.Clone(c.Servers())
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	if last := c.last.Load(); last != nil && slices.Contains(servers, *last) {
		i := slices.Index(servers, *last)
		servers[0], servers[i] = servers[i], servers[0]
	}
	var failures []string
	elsewhere := false
	for _, server := range servers {
		err := c.post(ctx, server+route, credential, in, out)
		if err == nil || Refused(err) != "" {
			c.last.Store(&server)
			return err
		}
		failures, elsewhere = append(failures, server+": "+err.Error()), elsewhere || errors.Is(err, errOtherEpoch)
	}
	if len(failures) == 0 {
		failures = []string{"the node knows of none; name one with --server"}
	}
	if slices.Sort(failures); elsewhere {
		return fmt.Errorf("%w: %s%.0w", ErrUnavailable, strings.Join(failures, "; "), errOtherEpoch)
	}
	return fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(failures, "; "))
}

func (c *Client) post(ctx context.Context, address string, credential token.Credential, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	if credential.ID != "" {
		request.SetBasicAuth(credential.ID, credential.Secret)
	}
	c.setEpoch(request)
	response, err := c.http.Do(request)
	if err != nil {
		return cmp.Or(errors.Unwrap(err), err) // without the URL again
	}
	defer response.Body.Close()
	answer := json.NewDecoder(io.LimitReader(response.Body, maxAnswerSize))
	if response.StatusCode == http.StatusOK {
		return answer.Decode(out)
	}
	var problem health.Problem
	switch {
	case answer.Decode(&problem) != nil || problem.Code == "":
		return errors.New("it answers " + response.Status)
	case problem.Code == codeOtherEpoch:
		return errOtherEpoch
	case response.StatusCode != http.StatusForbidden:
		return errors.New(problem.Message)
	}
	return health.Problems{problem}
}

// Follow tells the cluster the node's addresses, if any are given, and returns the view of the cluster.
func (c *Client) Follow(ctx context.Context, addresses []netip.Addr) (view clusterinfo.View, err error) {
	err = c.call(ctx, nodeRoute, token.Credential{}, application{Addresses: addresses}, &view)
	return view, err
}

// Sign returns the certificate for a request. Both are PEM.
func (c *Client) Sign(ctx context.Context, request []byte) ([]byte, error) {
	var answer pemMessage
	err := c.call(ctx, certificateRoute, token.Credential{}, pemMessage{string(request)}, &answer)
	return []byte(answer.PEM), err
}

// AddLearner makes a server a new learner in etcd, unless it is a voter.
func (c *Client) AddLearner(ctx context.Context) (Membership, error) {
	var place Membership
	err := c.call(ctx, learnerRoute, token.Credential{}, struct{}{}, &place)
	return place, err
}

// Promote succeeds once the server is a voter.
func (c *Client) Promote(ctx context.Context) error {
	return c.call(ctx, promotionRoute, token.Credential{}, struct{}{}, new(Membership))
}
