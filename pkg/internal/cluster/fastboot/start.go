package fastboot

import (
	"bytes"
	"context"
	"errors"
	"time"

	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Server is a cluster's only server, while its control plane starts.
type Server struct {
	API     kubernetes.Interface
	Runtime *cri.Runtime
	// NewCluster is set at the cluster's first boot.
	NewCluster bool
	// APIServerManifest is the API server's static pod, and Leaders names the planned static pods that take a lease.
	APIServerManifest []byte
	Leaders           []string
}

// Help creates a new cluster's roles, or else frees the leases that dead processes hold. It tries for 15 seconds, and does not
// fail: the control plane comes up without it.
func (s Server) Help(ctx context.Context) {
	// These arguments change which roles upstream creates.
	otherRoles := bytes.Contains(s.APIServerManifest, []byte("--feature-gates")) || bytes.Contains(s.APIServerManifest, []byte("--emulated-version"))
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	_ = retry.Until(ctx, func(ctx context.Context) (err error) {
		if s.NewCluster {
			if err := createAdminRights(ctx, s.API); err != nil || otherRoles {
				return err
			}
			return CreateRights(ctx, s.API)
		}
		for _, name := range s.Leaders {
			err = errors.Join(err, ReleaseLease(ctx, s.API, name, func() (time.Time, error) { return s.runningSince(ctx, name) }))
		}
		return err
	})
}

func (s Server) runningSince(ctx context.Context, name string) (time.Time, error) {
	container, err := s.Runtime.SystemContainer(ctx, map[string]string{"component": name}, nil)
	if errors.Is(err, cri.ErrNoPod) || err == nil && !container.Running {
		return time.Time{}, nil
	}
	return container.Started, err
}
