package secretsync

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newServers(t *testing.T, secrets *pki.Secrets) (servers []Server, db *storetest.Database) {
	db = new(storetest.Database)
	for i := range 3 {
		s := Server{Store: store.New(db), Secrets: secrets, Layout: layout.Under(t.TempDir(), "/data"), KeyID: fmt.Sprint("s", i)}
		_, err := s.Store.Update(t.Context(), func(c *store.Contents) error {
			c.Nodes[s.KeyID] = store.Node{Name: s.KeyID, KeyID: s.KeyID, Role: clusterinfo.Server, Addresses: []netip.Addr{netip.IPv6Loopback()}}
			return nil
		})
		must(t, err)
		servers = append(servers, s)
	}
	return servers, db
}

func TestServersThatRaceEndWithOneSecret(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	servers, db := newServers(t, secrets)
	var minting, racing sync.WaitGroup
	minting.Add(2)
	for _, s := range servers[:2] {
		racing.Go(func() {
			mint := func() ([]byte, error) { minting.Done(); minting.Wait(); return []byte("made by " + s.KeyID), nil }
			if _, _, err := s.Exchange(t.Context(), profile.Profile{SharedSecrets: []profile.Secret{{Name: "x", Mint: mint}}}); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	never := profile.Profile{SharedSecrets: []profile.Secret{{Name: "x", Mint: func() ([]byte, error) { return nil, errors.New("made again") }}}}
	contents, _, err := servers[0].Exchange(t.Context(), never)
	must(t, err)
	if status, _ := servers[0].Status(contents); len(contents.View().Secrets) > 0 || !slices.Equal(status.Secrets[0].WaitingFor, []string{"s2"}) {
		t.Fatalf("before the third server has it: %+v", status)
	}
	contents, _, err = servers[2].Exchange(t.Context(), profile.Profile{})
	must(t, err)
	bundle, err := Open(contents, secrets)
	must(t, err)
	for _, s := range servers {
		if have := nodestate.LoadShared(s.Layout, contents.View().Secrets)["x"]; have == nil || !bytes.Equal(have, bundle["x"]) {
			t.Errorf("%s has %q, and a joiner gets %q", s.KeyID, have, bundle["x"])
		}
	}
	if bytes.Contains(contents.Secrets["x"].Sealed, []byte("made by")) {
		t.Error("it is in etcd in the clear")
	}

	must(t, os.WriteFile(filepath.Join(servers[0].Layout.SecretsDir, "shared/x"), []byte("damaged"), 0o600))
	if _, changed, err := servers[0].Exchange(t.Context(), never); err != nil || !changed || !bytes.Equal(nodestate.LoadShared(servers[0].Layout, []string{"x"})["x"], bundle["x"]) {
		t.Errorf("a damaged copy: changed %t, %v", changed, err)
	}
	stranger := servers[0]
	stranger.Store = store.New(db)
	stranger.Secrets, err = pki.NewSecrets(time.Now())
	must(t, err)
	if _, _, err := stranger.Exchange(t.Context(), never); err == nil {
		t.Error("another cluster's CA opens it")
	}
}

// Servers take their steps in any order and at any pace, as cuts and slow reloads would make them.
func TestEveryServerCanAlwaysReadEverySecret(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	providers := func(name string) []apiserverv1.ProviderConfiguration {
		return []apiserverv1.ProviderConfiguration{{AESGCM: &apiserverv1.AESConfiguration{Keys: []apiserverv1.Key{{Name: name}}}}}
	}
	// readable lists the prefixes that a keyring knows, the one that it writes first.
	readable := func(ring pki.Keyring) (prefixes []string) {
		all, err := render.EncryptionProviders(ring)
		must(t, err)
		for _, p := range all {
			if p.Secretbox == nil {
				prefixes = append(prefixes, prefix(p))
			}
			for i := 0; p.Secretbox != nil && i < len(p.Secretbox.Keys); i++ {
				prefixes = append(prefixes, prefix(apiserverv1.ProviderConfiguration{Secretbox: &apiserverv1.SecretboxConfiguration{Keys: p.Secretbox.Keys[i:]}}))
			}
		}
		return prefixes
	}
	for seed := range uint64(12) {
		r, ctx := rand.New(rand.NewPCG(seed, 5)), t.Context()
		servers, _ := newServers(t, secrets)
		running := []pki.Keyring{secrets.Keyring, secrets.Keyring, secrets.Keyring}
		stored := slices.Repeat(readable(secrets.Keyring)[:1], 5)
		var wanted []apiserverv1.ProviderConfiguration
		const stormy = 400
		for step := range stormy + 400 {
			i := r.IntN(3)
			s := servers[i]
			contents, err := s.Store.Read(ctx)
			must(t, err)
			switch action := r.IntN(40); {
			case step < stormy && action == 0 || step == stormy:
				_, err = s.Rotate(ctx)
			case step < stormy && action == 1:
				wanted = [][]apiserverv1.ProviderConfiguration{nil, providers("a"), providers("b")}[r.IntN(3)]
			case action < 12:
				stored[r.IntN(len(stored))] = readable(running[i])[0]
			case action < 20:
				running[i], err = s.keyring(contents)
			case action < 30 && s.Owes(contents):
				err = s.Loaded(ctx, running[i].Revision)
			case action >= 30:
				cut := errors.New("cut")
				err = s.Steer(ctx, contents, Steering{Providers: wanted, Leads: func(context.Context) bool { return true }, Rewrite: func(context.Context, pki.Keyring) error {
					for j := range stored {
						if step < stormy && r.IntN(8) == 0 {
							return cut
						}
						stored[j] = readable(running[i])[0]
					}
					return nil
				}})
				if errors.Is(err, cut) {
					err = nil
				}
			}
			must(t, err)
			for j, ring := range running {
				for _, value := range stored {
					if !slices.Contains(readable(ring), value) {
						t.Fatalf("seed %d, step %d: server %d cannot read %s", seed, step, j, value)
					}
				}
			}
		}
		contents, _, err := servers[0].Exchange(ctx, profile.Profile{})
		must(t, err)
		status, err := servers[0].Status(contents)
		if err != nil || status.Rotation != "" || len(status.Keys) != 1 || status.Keys[0] == secrets.Keyring.Keys[0].Name || status.ProfileEncrypts != (wanted != nil) {
			t.Fatalf("seed %d ends with %+v, %v", seed, status, err)
		}
		if onDisk, _ := os.ReadFile(filepath.Join(servers[0].Layout.SecretsDir, pki.EncryptionKeys)); !bytes.Equal(onDisk, running[0].Encode()) {
			t.Fatalf("seed %d: another keyring is on disk", seed)
		}
	}
}

func TestProvidersThatNobodyLoadsCanBeTakenBack(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	servers, _ := newServers(t, secrets)
	broken := []apiserverv1.ProviderConfiguration{{KMS: &apiserverv1.KMSConfiguration{Name: "gone"}}}
	for _, wanted := range [][]apiserverv1.ProviderConfiguration{broken, broken, nil} {
		contents, err := servers[0].Store.Read(t.Context())
		must(t, err)
		must(t, servers[0].Steer(t.Context(), contents, Steering{Providers: wanted, Leads: func(context.Context) bool { return true }}))
		contents, err = servers[0].Store.Read(t.Context())
		must(t, err)
		if ring, _ := servers[0].keyring(contents); ring.Writer != "" || len(ring.Providers) != len(wanted) {
			t.Fatalf("wanting %d providers: writer %q, %d lists", len(wanted), ring.Writer, len(ring.Providers))
		}
	}
}

func TestASecretThatTheClusterHasForgottenIsNotMadeAgain(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	servers, _ := newServers(t, secrets)
	_, err = nodestate.SaveShared(servers[0].Layout, "x", []byte("in use"))
	must(t, err)
	for _, s := range servers {
		_, _, err := s.Exchange(t.Context(), profile.Profile{SharedSecrets: []profile.Secret{{Name: "x", Mint: func() ([]byte, error) { return []byte("new"), nil }}}})
		if got := nodestate.LoadShared(s.Layout, []string{"x"})["x"]; err != nil || string(got) != "in use" {
			t.Errorf("%s has %q, %v", s.KeyID, got, err)
		}
	}
}

// The snapshot is from before the upgrade that added the secret, and has other encryption keys.
func TestARestoreKeepsASecretThatIsNewerThanTheSnapshot(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	servers, _ := newServers(t, secrets)
	mints := 0
	p := profile.Profile{SharedSecrets: []profile.Secret{{Name: "x", Mint: func() ([]byte, error) { mints++; return fmt.Append(nil, "mint ", mints), nil }}}}
	for _, s := range servers {
		_, _, err := s.Exchange(t.Context(), p)
		must(t, err)
	}
	inUse := servers[2].Store.Last().View().Secrets

	restored, _ := newServers(t, secrets)
	older := &pki.Secrets{Files: map[string][]byte{pki.EncryptionKeys: []byte("older keys")}}
	for i := range servers {
		servers[i].Store = restored[i].Store
		must(t, nodestate.ReplaceSecrets(servers[i].Layout, older, nil))
	}
	s := servers[0]
	contents, err := s.Store.Update(t.Context(), func(c *store.Contents) error { return s.KeepInUse(c, inUse) })
	must(t, err)
	if !slices.Equal(contents.View().Secrets, []string{"x"}) {
		t.Errorf("the restored server would start without the secret, until the others follow: %v", contents.Secrets)
	}
	for _, s := range servers {
		_, changed, err := s.Exchange(t.Context(), p)
		if got := nodestate.LoadShared(s.Layout, inUse)["x"]; err != nil || changed || string(got) != "mint 1" || mints != 1 {
			t.Errorf("%s has %q after %d mints; changed: %t, %v", s.KeyID, got, mints, changed, err)
		}
	}
}

func TestAFailingMintEndsTheWait(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	servers, _ := newServers(t, secrets)
	for want, mint := range map[string]func() ([]byte, error){
		"the vault is sealed": func() ([]byte, error) { return nil, errors.New("the vault is sealed") },
		"it made 0 bytes":     func() ([]byte, error) { return nil, nil },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		tries := 0
		err := retry.Until(ctx, func(ctx context.Context) error {
			tries++
			_, _, err := servers[0].Exchange(ctx, profile.Profile{Name: "acme", SharedSecrets: []profile.Secret{{Name: "x", Mint: mint}}})
			return err
		})
		cancel()
		if tries != 1 || !strings.HasPrefix(fmt.Sprint(err), `profile "acme": Mint of the secret x: `+want) || len(servers[0].Store.Last().Secrets) > 0 {
			t.Errorf("after %d tries: %v", tries, err)
		}
	}
}
