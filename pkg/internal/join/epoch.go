package join

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/pki"
	"keelson.dev/keelson/pkg/internal/render"
	"keelson.dev/keelson/pkg/internal/token"
)

// Notice says in which epoch a server has its place. Only one that holds the CA's key can make or read it.
type Notice struct {
	Sealed []byte `json:"sealed,omitempty"`
}

// Standing is what a notice says.
type Standing struct {
	Epoch  int64        `json:"epoch"`
	Server cluster.Peer `json:"server"`
}

const sealedNotice = "the notice of an epoch"

// Sign makes the notice.
func (s Standing) Sign(secrets *pki.Secrets) (Notice, error) {
	content, err := json.Marshal(s)
	if err == nil {
		content, err = secrets.Seal(sealedNotice, content)
	}
	return Notice{content}, err
}

// Verify returns what the notice says, which is the zero Standing unless a server of this cluster has made it.
func (n Notice) Verify(secrets *pki.Secrets) (standing Standing) {
	if content, err := secrets.Unseal(sealedNotice, n.Sealed); err != nil || json.Unmarshal(content, &standing) != nil {
		return Standing{}
	}
	return standing
}

// swapNotices needs no quorum: those who must hear of a restore have none.
func (s *Server) swapNotices(w http.ResponseWriter, r *http.Request) {
	var theirs Notice
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestSize)).Decode(&theirs); err != nil {
		refuse(w, http.StatusBadRequest, "bad-request", "the request cannot be read: "+err.Error())
		return
	}
	reply(w, http.StatusOK, s.Hear(theirs))
}

// SwapNotices gives one server this one's notice, and returns its own.
func (c *Client) SwapNotices(ctx context.Context, server netip.Addr, own Notice) (theirs Notice, err error) {
	err = c.post(ctx, render.URL(server, layout.NodeAPIPort)+epochRoute, token.Credential{}, own, &theirs)
	return theirs, err
}
