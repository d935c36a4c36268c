package node

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/secretsync"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// A server's part in the secrets and keys that come after the cluster's first boot.

func (p *pass) sharing() secretsync.Server {
	return secretsync.Server{Registry: p.clients.roster.Registry, Secrets: p.input.Secrets, Layout: p.Layout, KeyID: p.key.ID}
}

// exchange has the node plan again if it has stored something that is in use.
func (p *pass) exchange(ctx context.Context) (*store.Contents, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	contents, changed, err := p.sharing().Exchange(ctx, p.input.Profile())
	if changed {
		signal(p.settingsChanged)
	}
	return contents, err
}

// contents is nil on an agent, and without a quorum.
func (p *pass) contents(ctx context.Context) *store.Contents {
	if !p.isServer() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	contents, _ := p.clients.roster.Registry.Read(ctx)
	return contents
}

// withQuorum leaves etcd's failures to show as etcd's.
func withQuorum(run func(context.Context, *pass, *store.Contents) error) func(context.Context, *pass) error {
	return func(ctx context.Context, p *pass) error {
		if contents := p.contents(ctx); contents != nil {
			return run(ctx, p, contents)
		}
		return nil
	}
}

func shareSecrets(ctx context.Context, p *pass, contents *store.Contents) (err error) {
	if len(p.input.Profile().SharedSecrets)+len(contents.Secrets) == 0 && contents.Keyring.Sealed == nil {
		return nil
	}
	if contents, err = p.exchange(ctx); err != nil {
		return err
	}
	for _, secret := range p.input.Profile().SharedSecrets {
		if entry := contents.Secrets[secret.Name]; !entry.Live {
			return fmt.Errorf("the profile's secret %s is not in use until %s has it too", secret.Name, strings.Join(contents.Lacking(entry), ", "))
		}
	}
	return nil
}

// keepKeys tells the cluster when this server's API server has loaded the keyring, and moves that on.
func keepKeys(ctx context.Context, p *pass, contents *store.Contents) error {
	server := p.sharing()
	if revision := p.input.Secrets.Keyring.Revision; server.Owes(contents) && revision == contents.Keyring.Revision && p.runsWithKeyring(ctx) {
		if err := bounded(func(ctx context.Context) error { return server.Loaded(ctx, revision) })(ctx); err != nil {
			return err
		}
	}
	// With another profile than the cluster's, it would steer the wrong way.
	if !p.plannedFor(contents.View()) || !maps.Equal(p.settings, contents.Settings) {
		return nil
	}
	providers, err := profile.Providers(p.input.Profile(), p.input.ProfileContext(), p.input.Shared)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	return server.Steer(ctx, contents, secretsync.Steering{
		Providers: providers,
		Leads:     func(ctx context.Context) bool { _, leads, _ := p.clients.roster.Etcd.Self(ctx); return leads },
		Rewrite: func(ctx context.Context, ring pki.Keyring) error {
			return secretsync.Rewrite(ctx, p.clients.api, p.clients.roster.Etcd, ring)
		},
	})
}

// runsWithKeyring asks the API server, which looks at its file once a minute and tells only through a metric.
func (p *pass) runsWithKeyring(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, metrics, _ := p.clients.get(ctx, p.ownAPI()+"/metrics")
	return bytes.Contains(metrics, fmt.Appendf(nil, `hash="sha256:%x"`, sha256.Sum256(p.Target.Content(p.Layout.EncryptionConfig))))
}
