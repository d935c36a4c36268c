package store

import (
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// Token is the stored record of a join token. It has only a digest of the secret, so nobody can join with it.
type Token struct {
	ID string `json:"id"`
	// Role is empty for a token that admits both roles.
	Role        clusterinfo.Role `json:"role,omitempty"`
	Digest      string           `json:"digest"`
	Description string           `json:"description,omitempty"`
	Created     time.Time        `json:"created"`
	// Expires is zero for a token that never expires.
	Expires time.Time `json:"expires,omitzero"`
	Revoked bool      `json:"revoked,omitempty"`
	// Proof is set for a chosen token.
	Proof string `json:"proof,omitempty"`
	// Managed is set for a token that was granted through the admin API.
	Managed bool `json:"managed,omitempty"`
}

// NewToken returns the entry for a credential. With a lifetime of zero, the token never expires.
func NewToken(credential token.Credential, role clusterinfo.Role, description string, now time.Time, lifetime time.Duration) Token {
	t := Token{
		ID: credential.ID, Role: role, Digest: credential.Digest(), Proof: credential.Proof,
		Description: description, Created: now.UTC().Truncate(time.Millisecond),
	}
	if lifetime > 0 {
		t.Expires = t.Created.Add(lifetime)
	}
	return t
}

// State is "valid", "expired" or "revoked".
func (t Token) State(now time.Time) string {
	switch {
	case t.Revoked:
		return "revoked"
	case !t.Expires.IsZero() && !now.Before(t.Expires):
		return "expired"
	}
	return "valid"
}

// Chosen reports whether a user chose the token's secret. Otherwise the cluster generated it.
func (t Token) Chosen() bool { return t.Proof != "" }

// UsedBy returns the server that has joined with a generated server token. All other tokens admit many nodes.
func (c *Contents) UsedBy(t Token) (Node, bool) {
	if t.Role != clusterinfo.Server || t.Chosen() {
		return Node{}, false
	}
	for _, node := range c.Nodes {
		if node.JoinedWith == t.ID {
			return node, true
		}
	}
	for _, tombstone := range c.Tombstones {
		if tombstone.Node.JoinedWith == t.ID {
			return tombstone.Node, true
		}
	}
	return Node{}, false
}

// Admit checks that a credential lets the node with this key join in a role, or in the token's role if role is empty.
// A caller with a wrong secret is told only that the token is unknown.
func (c *Contents) Admit(credential token.Credential, role clusterinfo.Role, keyID string, now time.Time) (Token, error) {
	t, known := c.Tokens[credential.ID]
	fix := "make one with `keelson token create` on a server"
	if role != "" {
		fix = fmt.Sprintf("make one with `keelson token create --role %s` on a server", role)
	}
	switch {
	case !known || subtle.ConstantTimeCompare([]byte(t.Digest), []byte(credential.Digest())) != 1:
		return t, Refuse(health.CodeTokenUnknown, "check it, or "+fix, "the cluster does not know this token")
	case t.State(now) == "revoked":
		return t, Refuse(health.CodeTokenRevoked, fix, "the token was revoked")
	case t.State(now) == "expired":
		return t, Refuse(health.CodeTokenExpired, fix, "the token expired at %s", t.Expires.Format(time.RFC3339))
	case t.Role != "" && role != "" && t.Role != role:
		return t, Refuse(health.CodeTokenRole, fix, "the token is for %s, and this node is joining as %s", t.Role.WithArticle(), role.WithArticle())
	}
	// The server that used the token may repeat its request, unless it was removed.
	if user, used := c.UsedBy(t); used {
		if own, err := c.Identify(keyID); err != nil || own.JoinedWith != t.ID {
			return t, Refuse(health.CodeTokenUsed, "each server needs a token of its own; "+fix, "the server %s has joined with this token", user.Name)
		}
	}
	return t, nil
}

// Revoke makes a token useless. Nodes that joined with it stay.
func (c *Contents) Revoke(id string) (Token, error) {
	t, known := c.Tokens[id]
	if !known {
		return t, errors.New("there is no token with that id; see `keelson token list`")
	}
	t.Revoked = true
	c.Tokens[id] = t
	return t, nil
}

// revokedForGood lists the revoked tokens that would never expire. A restore must not forget them: a config may still have them.
func (c *Contents) revokedForGood() (ids []string) {
	for id, t := range c.Tokens {
		if t.Revoked && t.Expires.IsZero() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// endTokens invalidates all tokens after a restore, because any of them may have been revoked after the snapshot.
// A chosen token becomes valid again when a server registers with it in its config.
func (c *Contents) endTokens() {
	for id, t := range c.Tokens {
		if t.Chosen() && !t.Revoked {
			delete(c.Tokens, id)
		} else {
			t.Revoked = true
			c.Tokens[id] = t
		}
	}
}
