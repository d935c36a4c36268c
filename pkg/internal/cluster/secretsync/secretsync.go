// Package secretsync gives all servers the same secrets after a cluster's first boot: the profiles' secrets, and the keys
// that encrypt Secrets. Each is sealed into the store, then saved by every server, and only then used.
//
// All progress is kept in the store, so any server can continue interrupted work.
package secretsync

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Server synchronizes the secrets of one server.
type Server struct {
	Store   *store.Store
	Secrets *pki.Secrets
	Layout  layout.Layout
	KeyID   string
}

func sealedAs(secret string) string { return "the secret " + secret }

// Exchange mints the profile's secrets that the cluster lacks, and makes this server's copies match the cluster's secrets.
// It returns the store's contents afterwards, and whether a secret or key that is in use has changed on disk.
// If the profile's Mint fails, the error is marked with retry.GiveUp, so that a start fails instead of waiting for ever.
func (s Server) Exchange(ctx context.Context, p profile.Profile) (contents *store.Contents, changed bool, err error) {
	if contents, err = s.Store.Read(ctx); err != nil {
		return nil, false, err
	} else if err := s.dropDeleted(contents); err != nil {
		return nil, false, err
	} else if contents, err = s.mint(ctx, contents, p); err != nil {
		return nil, false, err
	}
	var stored []string
	for name, entry := range contents.Secrets {
		if !profile.IsFileName(name) {
			return nil, changed, fmt.Errorf("the cluster has a secret named %q, which is not a valid file name", name)
		}
		content, err := s.Secrets.Unseal(sealedAs(name), entry.Sealed)
		if err != nil {
			return nil, changed, err
		}
		written, err := nodestate.SaveShared(s.Layout, name, content)
		if err != nil {
			return nil, changed, err
		}
		changed = changed || written && entry.Live
		if !entry.Live && (!slices.Contains(entry.Holders, s.KeyID) || len(contents.Lacking(entry)) == 0) {
			stored = append(stored, name)
		}
	}
	if contents.Keyring.Sealed != nil {
		ring, err := s.keyring(contents)
		if err != nil {
			return nil, changed, err
		}
		written, err := nodestate.SaveKeyring(s.Layout, ring.Encode())
		if changed = changed || written; err != nil {
			return nil, changed, err
		}
	}
	if len(stored) == 0 {
		return contents, changed, nil
	}
	contents, err = s.Store.Update(ctx, func(c *store.Contents) error {
		for _, name := range stored {
			entry, exists := c.Secrets[name]
			if !exists {
				continue
			}
			entry = entry.HeldBy(s.KeyID)
			entry.Live = entry.Live || len(c.Lacking(entry)) == 0
			c.Secrets[name] = entry
		}
		return nil
	})
	return contents, changed, err
}

// dropDeleted deletes this server's copies of the secrets that a person has deleted.
func (s Server) dropDeleted(contents *store.Contents) error {
	for name := range contents.DeletedSecrets {
		if !profile.IsFileName(name) || !contents.SecretDeleted(name) {
			continue
		}
		if err := atomicfile.Remove(nodestate.SharedPath(s.Layout, name)); err != nil {
			return err
		}
	}
	return nil
}

func (s Server) mint(ctx context.Context, contents *store.Contents, p profile.Profile) (_ *store.Contents, err error) {
	minted := map[string]store.Shared{}
	for _, secret := range p.SharedSecrets {
		if _, exists := contents.Secrets[secret.Name]; exists {
			continue
		}
		// After the restore of an older snapshot, this server may still have a secret that the cluster has forgotten.
		content := nodestate.LoadShared(s.Layout, []string{secret.Name})[secret.Name]
		if content == nil {
			if content, err = profile.Mint(p, secret); err != nil {
				return nil, retry.GiveUp(fmt.Errorf("%w; fix the cause and start the server again, or choose another profile", err))
			}
		}
		sealed, err := s.Secrets.Seal(sealedAs(secret.Name), content)
		if err != nil {
			return nil, err
		}
		minted[secret.Name] = store.Shared{Sealed: sealed}
	}
	if len(minted) == 0 {
		return contents, nil
	}
	return s.Store.Update(ctx, func(c *store.Contents) error {
		// If another server has stored a secret meanwhile, its secret wins.
		all := maps.Clone(minted)
		maps.Copy(all, c.Secrets)
		c.Secrets = all
		maps.DeleteFunc(c.DeletedSecrets, func(name string, _ time.Time) bool { return !c.SecretDeleted(name) })
		return nil
	})
}

// KeepInUse adds to restored contents the secrets that this server was using and that the snapshot lacks.
func (s Server) KeepInUse(c *store.Contents, inUse []string) error {
	for name, content := range nodestate.LoadShared(s.Layout, inUse) {
		if c.Secrets[name].Live {
			continue
		}
		sealed, err := s.Secrets.Seal(sealedAs(name), content)
		if err != nil {
			return err
		}
		c.Secrets[name] = store.Shared{Sealed: sealed, Holders: []string{s.KeyID}, Live: true}
	}
	return nil
}

// Open returns every secret in the store, for a server that joins.
func Open(contents *store.Contents, secrets *pki.Secrets) (map[string][]byte, error) {
	all := map[string][]byte{}
	for name, entry := range contents.Secrets {
		var err error
		if all[name], err = secrets.Unseal(sealedAs(name), entry.Sealed); err != nil {
			return nil, err
		}
	}
	return all, nil
}
