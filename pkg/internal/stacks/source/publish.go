package source

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes"
)

// Local is a source as one server has it.
type Local struct {
	Name string
	// Digest changes whenever an input of Load changes.
	Digest string
	// Load may be slow. It is called only when its result is to replace the cluster's copy.
	Load func(ctx context.Context, has Content) (Content, error)
}

// History is what a server has seen happen to its sources.
type History interface {
	Absence(name string) Absence
	Unwatched(name string) bool
}

// Server identifies the server whose sources are being published.
type Server struct {
	Name, KeyID string
	// Members are the key ids of all the cluster's servers.
	Members []string
	// Brought holds the digests of the sources that the host had when it joined, by name. Those sources may be old, or from
	// another cluster.
	Brought map[string]string
}

// Change is the effect of one server's sources on the cluster's sources.
type Change struct {
	// Result holds all of the cluster's sources after the change.
	Result []Source
	// Faults lists the errors of local sources that cannot be loaded. The cluster keeps its copy of those sources.
	Faults []error
	// Unused says which local sources do not apply, and why.
	Unused []string
	// Sound names the local sources that have no fault.
	Sound []string

	put, remove []Source
}

// Merge works out the change for one kind of source. A source that the server has changed replaces the cluster's copy. A source
// that the server has seen a person delete is marked as removed, unless another server has it too. A source that is merely missing
// stays.
func (s Server) Merge(ctx context.Context, kind string, stored []Source, local []Local, history History) (change Change) {
	byName, own := map[string]Source{}, map[string]Local{}
	for _, source := range stored {
		byName[source.Name] = source
	}
	for _, l := range local {
		if own[l.Name] = l; byName[l.Name].Name == "" {
			byName[l.Name] = Source{Name: l.Name}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		before := byName[name]
		if !strings.HasPrefix(name, kind) {
			change.Result = append(change.Result, before)
			continue
		}
		source := s.open(before)
		if l, has := own[name]; has {
			// The server has seen objects leave its copy only if the cluster used that copy, and the copy was never missing.
			unwatched := history.Unwatched(name) || before.Missing[s.KeyID].State == Lost || before.Digest == "" || before.Holders[s.KeyID] != before.Digest
			s.offer(ctx, &source, l, unwatched, &change)
		} else if _, held := source.Holders[s.KeyID]; held {
			s.withdraw(&source, history.Absence(name))
		}
		if source.Digest == "" && len(source.Faults) == 0 {
			if len(before.Faults) > 0 {
				change.remove = append(change.remove, source)
			}
			continue
		} else if change.Result = append(change.Result, source); source.differs(before) {
			change.put = append(change.put, source)
		}
	}
	// Store faults first and new content next. Otherwise an object that has moved could be in no source while no fault shows.
	rank := func(s Source) int {
		if len(s.Faults) > 0 {
			return 0
		} else if byName[s.Name].Digest == "" {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(change.put, func(a, b Source) int { return rank(a) - rank(b) })
	return change
}

// open returns a copy of a source to change. It drops the entries of former servers, and this server's last absence or fault.
func (s Server) open(source Source) Source {
	others := func(id string) bool { return id != s.KeyID && slices.Contains(s.Members, id) }
	source.Holders = only(source.Holders, func(id string) bool { return id == s.KeyID || others(id) })
	source.loaded = false
	source.Missing, source.Faults = only(source.Missing, others), only(source.Faults, others)
	return source
}

func only[T any](all map[string]T, wanted func(string) bool) map[string]T {
	some := map[string]T{}
	for key, value := range all {
		if wanted(key) {
			some[key] = value
		}
	}
	return some
}

func (s Source) differs(other Source) bool {
	return s.loaded || s.Digest != other.Digest || s.Removed != other.Removed || s.Vacated != other.Vacated ||
		!maps.Equal(s.Holders, other.Holders) || !maps.Equal(s.Missing, other.Missing) || !maps.Equal(s.Faults, other.Faults)
}

func (s Server) offer(ctx context.Context, source *Source, own Local, unwatched bool, change *Change) {
	const useOwn = "make them the same, or run `keelson stack apply %[1]s` here to use this server's"
	had, held := source.Holders[s.KeyID]
	// A build that knows no parts has stored the source again, and dropped them.
	lacksArchive := source.Release != nil && len(source.Release.Archive)+len(source.Release.Parts) == 0
	switch {
	case !held && s.Brought[own.Name] == own.Digest && (source.Digest == "" || source.Removed):
		change.Unused = append(change.Unused, fmt.Sprintf("%s was on this host before it joined, and the cluster does not have it; delete it, or run `keelson stack apply %[1]s` here", own.Name))
		return
	case source.Digest == own.Digest && !lacksArchive:
	case source.Digest != own.Digest && !held && s.Brought[own.Name] == own.Digest:
		change.Unused = append(change.Unused, fmt.Sprintf("%s was on this host before it joined, and differs from the cluster's, which applies; "+useOwn, own.Name))
		return
	case source.Digest != own.Digest && had == own.Digest && (!source.Vacated || s.Brought[own.Name] == own.Digest):
		change.Unused = append(change.Unused, fmt.Sprintf("%s differs from that of %s, which is newer and applies; "+useOwn, own.Name, source.From))
		return
	default:
		next := *source
		content, err := own.Load(ctx, source.Content)
		if next.Content = content; err == nil {
			_, err = next.secret()
		}
		if err != nil {
			change.Faults, source.Faults[s.KeyID] = append(change.Faults, err), true
			return
		}
		if unwatched {
			source.Unwatched = own.Digest + fmt.Sprintf("%.16s", source.Digest)
		}
		source.Content, source.Digest, source.From, source.loaded = content, own.Digest, s.Name, true
	}
	source.Holders[s.KeyID], source.Removed, source.Vacated = own.Digest, false, false
	change.Sound = append(change.Sound, own.Name)
}

func (s Server) withdraw(source *Source, absence Absence) {
	if absence.State != Deleted {
		if source.Missing[s.KeyID] = absence; absence.State == Lost {
			source.Missing[s.KeyID] = Absence{Lost, "on " + s.Name + ", " + absence.Why}
		}
		return
	}
	applied := source.Holders[s.KeyID] == source.Digest
	delete(source.Holders, s.KeyID)
	// Deleting an outdated copy says nothing about the copy that the cluster uses.
	source.Removed = len(source.Holders) == 0 && (applied || source.Vacated)
	source.Vacated = source.Vacated || applied && !source.Removed && !slices.Contains(slices.Collect(maps.Values(source.Holders)), source.Digest)
}

// Store makes the change. It fails if another server has made one since the sources were listed.
func (c *Change) Store(ctx context.Context, api kubernetes.Interface) error {
	for _, source := range c.put {
		if err := source.Put(ctx, api); err != nil {
			return fmt.Errorf("store %s: %w", source.Name, err)
		}
	}
	for _, source := range c.remove {
		if err := source.Delete(ctx, api); err != nil {
			return err
		}
	}
	return nil
}
