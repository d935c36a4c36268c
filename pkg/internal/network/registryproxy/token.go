package registryproxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/containerd/containerd/v2/core/remotes/docker/auth"
)

// containerd signs in with a pod's credentials by itself, and asks for the repository's original name beside the endpoint's. Some
// token services refuse the whole request for that. So where the names differ, the relay stands in for the token service.

// tokenObject is the route of that stand-in, below a repository.
const tokenObject = "token/endpoint"

func bearerChallenge(header http.Header) (auth.Challenge, bool) {
	for _, challenge := range auth.ParseAuthHeader(header) {
		if challenge.Scheme == auth.BearerAuth && challenge.Parameters["realm"] != "" {
			return challenge, true
		}
	}
	return auth.Challenge{}, false
}

// standIn makes a refusal point at the relay for a token.
func (c *client) standIn(response *http.Response, relayHost string, to target) {
	if _, is := bearerChallenge(response.Header); is && response.StatusCode == http.StatusUnauthorized && c.repository != to.repository {
		realm := url.URL{Scheme: "https", Host: relayHost, Path: "/" + to.endpoint + "/" + to.repository + "/" + tokenObject, RawQuery: url.Values{"ns": {to.registry}}.Encode()}
		response.Header.Set("WWW-Authenticate", fmt.Sprintf("Bearer realm=%q,service=%q", realm.String(), "relay"))
	}
}

// token passes a request for a token on to the service that the endpoint names, with the endpoint's name for the repository.
func (c *client) token(request *http.Request, to target) (*http.Response, error) {
	refusal, err := c.send(request.Context(), http.MethodHead, "manifests/latest"+c.namespaceQuery(to.registry), http.Header{})
	if err != nil {
		return nil, err
	}
	discard(refusal)
	challenge, is := bearerChallenge(refusal.Header)
	if !is {
		return nil, errors.New("the endpoint names no token service")
	}
	realm, err := url.Parse(challenge.Parameters["realm"])
	if err != nil {
		return nil, err
	} else if err := request.ParseForm(); err != nil {
		return nil, err
	}
	form, body := request.Form, ""
	form.Del("ns")
	form.Set("service", challenge.Parameters["service"])
	form.Set("scope", "repository:"+c.repository+":pull")
	if request.Method == http.MethodPost {
		body = form.Encode()
	} else {
		realm.RawQuery = strings.TrimPrefix(realm.RawQuery+"&"+form.Encode(), "&")
	}
	onward, err := http.NewRequestWithContext(request.Context(), request.Method, realm.String(), strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	copyHeaders(onward.Header, request.Header, "Authorization", "Content-Type", "User-Agent")
	return c.http.Do(onward)
}
