package nodeapi

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"slices"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// notice is a server's sealed standing. Only a holder of the CA's key can create or read it.
type notice struct {
	Sealed []byte `json:"sealed,omitempty"`
}

// sealedNotice is the label under which a notice is sealed. It is part of the protocol, and must not change.
const sealedNotice = "the standing of a server"

// tellStanding answers with this server's standing. It needs no quorum, and ignores the request's content.
func (s *Server) tellStanding(w http.ResponseWriter, _ *http.Request) {
	standing, secrets := s.Standing()
	content, err := json.Marshal(standing)
	if err == nil {
		content, err = secrets.Seal(sealedNotice, content)
	}
	if err != nil {
		jsonroute.Refuse(w, http.StatusServiceUnavailable, health.CodeUnavailable, err.Error())
		return
	}
	jsonroute.Reply(w, http.StatusOK, notice{content})
}

// Standing returns the standing of the server at an address.
func (c *Client) Standing(ctx context.Context, server netip.Addr, secrets *pki.Secrets) (standing clusterinfo.Standing, err error) {
	var answer notice
	if err := c.post(ctx, layout.URL(server, layout.NodeAPIPort)+epochRoute, token.Credential{}, notice{}, &answer); err != nil {
		return standing, err
	}
	content, err := secrets.Unseal(sealedNotice, answer.Sealed)
	if err != nil {
		return standing, err
	}
	return standing, json.Unmarshal(content, &standing)
}

// epochHeader has the epoch of the node that asks. A server of another epoch has other data, and does not answer.
const epochHeader = "Keelson-Epoch"

// InEpoch makes the client accept answers only from servers of one epoch.
func (c *Client) InEpoch(epoch int64) { c.epoch.Store(&epoch) }

// FollowAnywhere is Follow for an agent. The agent stays in its epoch while any server of that epoch answers, and
// otherwise moves to a later epoch. It moves to an earlier epoch only if the answer comes from a server in known.
func (c *Client) FollowAnywhere(ctx context.Context, addresses []netip.Addr, known clusterinfo.View) (clusterinfo.View, error) {
	view, err := c.Follow(ctx, addresses)
	if !errors.Is(err, errOtherEpoch) {
		return view, err
	}
	var urls []string
	for _, server := range known.Servers {
		urls = append(urls, layout.URL(server.Address, layout.NodeAPIPort))
	}
	unbound := &Client{Servers: c.Servers, http: c.http}
	view, other := unbound.Follow(ctx, addresses)
	if other != nil {
		return view, other
	} else if view.Epoch < known.Epoch && !slices.Contains(urls, *unbound.last.Load()) {
		return clusterinfo.View{}, err
	}
	c.InEpoch(view.Epoch)
	return view, nil
}

const codeOtherEpoch = "other-epoch"

var errOtherEpoch = errors.New("it has the data of another restore")
