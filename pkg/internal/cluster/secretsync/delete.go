package secretsync

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// Deletion is a person's request to delete a shared secret.
type Deletion struct {
	Name string
	// Profiles and Version are those of the build that the person runs.
	Profiles []profile.Profile
	Version  string
}

// Check refuses to delete a secret that a server may still use.
func (d Deletion) Check(c *store.Contents) error {
	if _, exists := c.Secrets[d.Name]; !exists {
		return fmt.Errorf("the cluster has no shared secret %q; `keelson secrets status` lists them", d.Name)
	}
	for _, p := range d.Profiles {
		for _, secret := range p.SharedSecrets {
			if secret.Name == d.Name {
				return fmt.Errorf("the profile %s has the secret %s; first upgrade to a build whose profiles do without it", p.Name, d.Name)
			} else if secret.Replaces == d.Name && !c.Secrets[secret.Name].Live {
				return fmt.Errorf("%s is needed until every server has its successor, %s; see `keelson secrets status`", d.Name, secret.Name)
			}
		}
	}
	if c.Rollout.Phase == store.Running {
		return fmt.Errorf("an upgrade is under way, and a server that goes back may need %s; wait until the upgrade has ended", d.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		switch node := c.Nodes[name]; {
		case node.Role != clusterinfo.Server || node.Former:
		case node.Runs.Version != d.Version:
			return fmt.Errorf("the server %s does not run %s, and its build may use %s; first bring all servers to one version", name, d.Version, d.Name)
		case node.Runs.Held != "":
			return fmt.Errorf("the server %s can still go back to a build that may use %s; first run `keelson upgrade commit`", name, d.Name)
		}
	}
	return nil
}

// Apply deletes the secret from the store, and leaves a record by which each server deletes its copy.
func (d Deletion) Apply(c *store.Contents) error {
	if err := d.Check(c); err != nil {
		return err
	}
	delete(c.Secrets, d.Name)
	c.DeletedSecrets[d.Name] = time.Now().UTC()
	return nil
}
