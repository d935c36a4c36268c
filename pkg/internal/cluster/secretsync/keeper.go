package secretsync

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

const requestTimeout = 30 * time.Second

// Keeper is a running server's part in the shared secrets and in the keys that encrypt Secrets.
type Keeper struct {
	Server  Server
	Profile profile.Profile
	// Stored is called when a secret that is in use has been written to the server's disk, so that the node must plan again.
	Stored func()

	Etcd *etcd.Member
	API  kubernetes.Interface
	// APIMetrics returns the metrics of the server's own API server, and EncryptionConfig is the file that it is to run with.
	APIMetrics       func(context.Context) []byte
	EncryptionConfig []byte
}

// Exchange gives the cluster the secrets that it lacks, and stores those that this server lacks.
func (k Keeper) Exchange(ctx context.Context) (*store.Contents, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	contents, changed, err := k.Server.Exchange(ctx, k.Profile)
	if changed {
		k.Stored()
	}
	return contents, err
}

// ShareSecrets is Exchange for a running server. It fails while a secret waits for another server.
func (k Keeper) ShareSecrets(ctx context.Context, contents *store.Contents) (err error) {
	if len(k.Profile.SharedSecrets)+len(contents.Secrets)+len(contents.DeletedSecrets) == 0 && contents.Keyring.Sealed == nil {
		return nil
	}
	if contents, err = k.Exchange(ctx); err != nil {
		return err
	}
	for _, secret := range k.Profile.SharedSecrets {
		if entry := contents.Secrets[secret.Name]; !entry.Live {
			return fmt.Errorf("the profile's secret %s is not in use until %s has it too", secret.Name, strings.Join(contents.Lacking(entry), ", "))
		}
	}
	return nil
}

// ReportKeyring tells the cluster once this server's API server has loaded the current keyring.
func (k Keeper) ReportKeyring(ctx context.Context, contents *store.Contents) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	revision := k.Server.Secrets.Keyring.Revision
	if !k.Server.Owes(contents) || revision != contents.Keyring.Revision {
		return nil
	}
	// The API server reads its file once a minute, and shows which content it has only in a metric.
	if !bytes.Contains(k.APIMetrics(ctx), fmt.Appendf(nil, `hash="sha256:%x"`, sha256.Sum256(k.EncryptionConfig))) {
		return nil
	}
	return k.Server.Loaded(ctx, revision)
}

// AdvanceKeyring takes a change of the keys one stage further. The server must run with the cluster's own profile.
func (k Keeper) AdvanceKeyring(ctx context.Context, contents *store.Contents, profileContext profile.Context, shared map[string][]byte) error {
	providers, err := profile.Providers(k.Profile, profileContext, shared)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	return k.Server.Steer(ctx, contents, Steering{
		Providers: providers,
		Leads:     func(ctx context.Context) bool { _, leads, _ := k.Etcd.Self(ctx); return leads },
		Rewrite:   func(ctx context.Context, ring pki.Keyring) error { return Rewrite(ctx, k.API, k.Etcd, ring) },
	})
}
