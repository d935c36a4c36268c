package nodeapi

import (
	"context"
	"fmt"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/secretsync"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// This file has the routes that both servers and agents use.

func checkRole(role clusterinfo.Role) error {
	if !role.Valid() {
		return store.Refuse(health.CodeBadRequest, "ask for server or agent", "%.20q is not a role", role)
	}
	return nil
}

func (c *Cluster) describe(ctx context.Context, who caller, in application) (Description, error) {
	if err := checkRole(in.Role); err != nil {
		return Description{}, err
	}
	contents, err := c.Store.Read(ctx)
	if err != nil {
		return Description{}, err
	}
	admitted, err := contents.Admit(who.credential, in.Role, who.keyID, time.Now())
	return Description{
		Kubernetes: c.Kubernetes, Fixed: c.Fixed, View: contents.View().Public(), CA: string(pki.PEM(c.Secrets.CA())), Proof: admitted.Proof, Managed: admitted.Managed,
	}, err
}

func (c *Cluster) admit(ctx context.Context, who caller, in application) (admission, error) {
	// Check the token with a read first, so that a stranger's request never joins the queue of updates.
	if _, err := c.describe(ctx, who, in); err != nil {
		return admission{}, err
	} else if who.keyID == "" {
		return admission{}, store.Refuse(health.CodeBadRequest, "present it as a TLS client certificate", "a node joins with a key of its own")
	}
	contents, err := c.Store.Update(ctx, func(contents *store.Contents) error {
		if _, err := contents.Admit(who.credential, in.Role, who.keyID, time.Now()); err != nil {
			return err
		}
		return contents.Enroll(store.Node{Name: in.Name, Role: in.Role, KeyID: who.keyID, Addresses: in.Addresses, Joined: time.Now().UTC(), JoinedWith: who.credential.ID}, c.Fixed)
	})
	if err != nil {
		return admission{}, err
	}
	c.Log.Info(fmt.Sprintf("%s joins as %s from %s, with the token %s", in.Name, in.Role.WithArticle(), who.address, who.credential.ID))
	if in.Role == clusterinfo.Server {
		ofProfiles, err := secretsync.Open(contents, c.Secrets)
		return admission{Secrets: c.Secrets.Files, Shared: ofProfiles}, err
	}
	return admission{}, nil
}

func (c *Cluster) identify(ctx context.Context, who caller) (*store.Contents, store.Node, error) {
	contents, err := c.Store.Read(ctx)
	if err != nil {
		return nil, store.Node{}, err
	}
	node, err := contents.Identify(who.keyID)
	return contents, node, err
}

// follow records a node's addresses, if the request has any, and returns the view of the cluster.
func (c *Cluster) follow(ctx context.Context, who caller, in application) (clusterinfo.View, error) {
	contents, node, err := c.identify(ctx, who)
	if err == nil && len(in.Addresses) > 0 && !slices.Equal(node.Addresses, in.Addresses) {
		contents, err = c.Store.Update(ctx, func(contents *store.Contents) error {
			if _, err := contents.Identify(who.keyID); err != nil {
				return err
			}
			return contents.Move(node.Name, in.Addresses, who.address, c.Fixed)
		})
	}
	switch {
	case err != nil:
		return clusterinfo.View{}, err
	case node.Role == clusterinfo.Agent:
		view := contents.View().Public()
		view.NodeSettings = contents.WantedOf(node)
		return view, nil
	}
	return contents.View(), nil
}

func (c *Cluster) sign(ctx context.Context, who caller, in pemMessage) (pemMessage, error) {
	contents, node, err := c.identify(ctx, who)
	if err != nil {
		return pemMessage{}, err
	}
	issuer := c.Secrets.On(pki.Terms{Lifetime: config.Duration(contents.Settings["certificates.lifetime"])})
	own := render.IdentitiesOf(node.Name, node.KeyID, node.Addresses).All()
	posing := contents.CheckServing(node, node.Hosts()...)
	if posing != nil {
		own = slices.DeleteFunc(own, func(id pki.Identity) bool { return !id.Client })
	}
	certificate, err := issuer.SignRequest([]byte(in.PEM), own, time.Now())
	if err != nil && posing != nil {
		return pemMessage{}, posing
	} else if err != nil {
		return pemMessage{}, store.Refuse(health.CodeCertificateRefused, "a node gets only its own certificates", "no certificate for %s: %v", node.Name, err)
	}
	return pemMessage{string(certificate)}, nil
}
