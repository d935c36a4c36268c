package source

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Local is a source as one server has it.
type Local struct {
	Name string
	// Digest changes with all that Load depends on.
	Digest string
	// Load may take its time, and is called only when the cluster is to get the result.
	Load func(context.Context) (Content, error)
}

// Server is the one whose sources these are.
type Server struct {
	Name, KeyID string
	// Members are the key ids of all the cluster's servers.
	Members []string
}

// Change is what a server's sources make of the cluster's.
type Change struct {
	// Result is all sources afterwards.
	Result []Source
	// Faults are those of the local sources that cannot be had. The cluster keeps what it has of them.
	Faults []error
	// Overruled says which local sources differ from what another server has given since.
	Overruled []string

	put, remove []Source
}

// Merge works out the change for one kind of source. What a server has changed becomes the cluster's. What it no
// longer has is removed, unless another server has it too.
func (s Server) Merge(ctx context.Context, kind string, stored []Source, local []Local) (change Change) {
	byName := map[string]Source{}
	for _, source := range stored {
		source.Holders = maps.Clone(source.Holders)
		maps.DeleteFunc(source.Holders, func(id, _ string) bool { return id != s.KeyID && !slices.Contains(s.Members, id) })
		_, held := source.Holders[s.KeyID]
		if held && strings.HasPrefix(source.Name, kind) && !slices.ContainsFunc(local, func(l Local) bool { return l.Name == source.Name }) {
			if delete(source.Holders, s.KeyID); len(source.Holders) == 0 {
				change.remove = append(change.remove, source)
				continue
			}
			change.put = append(change.put, source)
		}
		byName[source.Name] = source
	}
	for _, own := range local {
		source := byName[own.Name]
		if source.Holders[s.KeyID] == own.Digest && slices.Contains(slices.Collect(maps.Values(source.Holders)), source.Digest) {
			if source.Digest != own.Digest {
				change.Overruled = append(change.Overruled, fmt.Sprintf("%s differs from that of %s, which is newer and applies; make them the same, or remove one", own.Name, source.From))
			}
			continue
		}
		if source.Digest != own.Digest {
			content, err := own.Load(ctx)
			if err != nil {
				change.Faults = append(change.Faults, err)
				continue
			}
			source.Name, source.Content, source.Digest, source.From = own.Name, content, own.Digest, s.Name
		}
		if source.Holders == nil {
			source.Holders = map[string]string{}
		}
		source.Holders[s.KeyID] = own.Digest
		byName[own.Name], change.put = source, append(change.put, source)
	}
	change.Result = slices.Collect(maps.Values(byName))
	sortByName(change.Result)
	return change
}

// Store makes the change, and adds to its Faults. It fails if another server has made one since the sources were
// listed. Removals come last, so that the objects of a renamed file are always in some source.
func (c *Change) Store(ctx context.Context, api kubernetes.Interface) error {
	secrets := api.CoreV1().Secrets(metav1.NamespaceSystem)
	for _, source := range c.put {
		secret, err := source.secret()
		switch {
		case err != nil:
			c.Faults, err = append(c.Faults, err), nil
		case secret.ResourceVersion == "":
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		default:
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		if err != nil {
			return fmt.Errorf("store %s: %w", source.Name, err)
		}
	}
	var errs []error
	for _, source := range c.remove {
		errs = append(errs, secrets.Delete(ctx, source.stored.Name, *metav1.NewRVDeletionPrecondition(source.stored.ResourceVersion)))
	}
	return errors.Join(errs...)
}
