package secretsync

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// The keyring changes only when every API server runs with its last revision, and each revision can read what the
// next one writes. So no server is ever unable to read a Secret, however long it was away.

// The stages of a rotation, in their order. Between rotations there is none.
const (
	Requested = "requested"
	Adding    = "adding"    // the new key decrypts
	Switching = "switching" // it encrypts
	Rewriting = "rewriting" // every Secret is written again
	Retiring  = "retiring"  // the old keys are gone
)

const sealedKeyring = "the keyring"

// keyring returns the cluster's keyring. Until the first change, that is the keyring which each server got when it joined.
func (s Server) keyring(c *store.Contents) (pki.Keyring, error) {
	content := s.Secrets.Keyring.Encode()
	if c.Keyring.Sealed != nil {
		var err error
		if content, err = s.Secrets.Unseal(sealedKeyring, c.Keyring.Sealed); err != nil {
			return pki.Keyring{}, err
		}
	}
	return pki.ParseKeyring(content)
}

// KeyringFile returns the cluster's keyring as a server stores it.
func (s Server) KeyringFile(c *store.Contents) ([]byte, error) {
	ring, err := s.keyring(c)
	return ring.Encode(), err
}

// Publish puts this server's keyring into contents that have none. After a restore, other servers may have a later keyring.
func (s Server) Publish(c *store.Contents) (err error) {
	if c.Keyring.Sealed == nil {
		c.Keyring.Revision = s.Secrets.Keyring.Revision
		c.Keyring.Sealed, err = s.Secrets.Seal(sealedKeyring, s.Secrets.Keyring.Encode())
	}
	return err
}

// Rotate asks for a new key, unless a rotation is under way, and reports whether a rotation was under way.
func (s Server) Rotate(ctx context.Context) (underWay bool, err error) {
	_, err = s.Store.Update(ctx, func(c *store.Contents) error {
		if underWay = c.Keyring.Stage != ""; !underWay {
			c.Keyring.Stage = Requested
		}
		return nil
	})
	return underWay, err
}

// Owes reports whether this server has yet to confirm, with Loaded, that it runs with the current keyring.
func (s Server) Owes(c *store.Contents) bool {
	return c.Keyring.Sealed != nil && !slices.Contains(c.Keyring.Holders, s.KeyID)
}

// Loaded records that this server's API server runs with a revision.
func (s Server) Loaded(ctx context.Context, revision int) error {
	_, err := s.Store.Update(ctx, func(c *store.Contents) error {
		if c.Keyring.Revision == revision {
			c.Keyring = c.Keyring.HeldBy(s.KeyID)
		}
		return nil
	})
	return err
}

// Waiting names the servers whose API servers do not run with the keyring yet.
func Waiting(c *store.Contents) []string {
	if c.Keyring.Sealed == nil {
		return []string{}
	}
	return c.Lacking(c.Keyring)
}

// Steering holds the inputs of Steer.
type Steering struct {
	// Providers are the encryption providers that the profile wants, if any.
	Providers []apiserverv1.ProviderConfiguration
	// Leads keeps servers from doing the same work. It is called only when there is work to do.
	Leads func(context.Context) bool
	// Rewrite must return nil only when every Secret is stored as the keyring would write it.
	Rewrite func(context.Context, pki.Keyring) error
}

// Steer takes the next step of a rotation or of a change of providers, once every server is ready for that step.
func (s Server) Steer(ctx context.Context, c *store.Contents, with Steering) error {
	ring, err := s.keyring(c)
	if err != nil {
		return err
	}
	wanted, providers := "", []byte(nil)
	if len(with.Providers) > 0 {
		if providers, err = json.Marshal(with.Providers); err != nil {
			return err
		}
		wanted = fmt.Sprintf("%.8x", sha256.Sum256(providers))
	}
	before := c.Keyring
	// Withdrawing an offer waits for no server, because the API servers may be unable to load the offered providers.
	withdraw := ring.Offered != "" && ring.Offered != wanted
	if !withdraw && (before.Stage == "" && ring.Writer == wanted || len(Waiting(c)) > 0) || !with.Leads(ctx) {
		return nil
	}

	stage, revised := before.Stage, true
	switch {
	case withdraw:
		delete(ring.Providers, ring.Offered)
		ring.Offered = ""
	case ring.Offered != "":
		ring.Writer, ring.Offered = wanted, ""
	case stage == Requested:
		stage, ring.Keys = Adding, append(ring.Keys, pki.NewEncryptionKey())
	case stage == Adding:
		last := len(ring.Keys) - 1
		stage, ring.Keys = Switching, slices.Concat(ring.Keys[last:], ring.Keys[:last])
	case stage == Switching:
		stage, revised = Rewriting, false
	case stage == Rewriting:
		if err := with.Rewrite(ctx, ring); err != nil {
			return err
		}
		stage, ring.Keys = Retiring, ring.Keys[:1]
		maps.DeleteFunc(ring.Providers, func(name string, _ json.RawMessage) bool { return name != ring.Writer })
	case stage == Retiring:
		stage, revised = "", false
	case stage != "":
		return fmt.Errorf("the keyring is at the stage %q, which this build does not know; upgrade this server", stage)
	case wanted != "" && ring.Providers[wanted] == nil:
		all := map[string]json.RawMessage{wanted: providers}
		maps.Copy(all, ring.Providers)
		ring.Providers, ring.Offered = all, wanted
	default:
		ring.Writer = wanted
	}

	next := before
	if next.Stage = stage; revised {
		ring.Revision++
		next.Revision, next.Holders = ring.Revision, nil
		if next.Sealed, err = s.Secrets.Seal(sealedKeyring, ring.Encode()); err != nil {
			return err
		}
	}
	_, err = s.Store.Update(ctx, func(c *store.Contents) error {
		// Another server may have taken the step, or have begun to join.
		if c.Keyring.Revision == before.Revision && c.Keyring.Stage == before.Stage && (withdraw || len(Waiting(c)) == 0) {
			c.Keyring = next
		}
		return nil
	})
	return err
}

// Status is what a cluster shares. Its JSON is the output of `keelson secrets status`.
type Status struct {
	// Keys names the engine's keys. The first encrypts, unless a profile's providers do.
	Keys            []string `json:"keys"`
	ProfileEncrypts bool     `json:"profileEncrypts"`
	// Rotation is the stage of the rotation that is under way, if any.
	Rotation string `json:"rotation,omitempty"`
	// WaitingFor names the servers whose API servers have yet to load the keys.
	WaitingFor []string       `json:"waitingFor"`
	Secrets    []SecretStatus `json:"sharedSecrets"`
}

// SecretStatus is one secret of a profile.
type SecretStatus struct {
	Name string `json:"name"`
	// WaitingFor names the servers that must store it before any server uses it.
	WaitingFor []string `json:"waitingFor"`
}

// Status describes the keyring and the shared secrets.
func (s Server) Status(c *store.Contents) (Status, error) {
	ring, err := s.keyring(c)
	status := Status{ProfileEncrypts: ring.Writer != "", Rotation: c.Keyring.Stage, WaitingFor: Waiting(c), Secrets: []SecretStatus{}}
	for _, key := range ring.Keys {
		status.Keys = append(status.Keys, key.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Secrets)) {
		secret := SecretStatus{name, []string{}}
		if entry := c.Secrets[name]; !entry.Live {
			secret.WaitingFor = c.Lacking(entry)
		}
		status.Secrets = append(status.Secrets, secret)
	}
	return status, err
}
