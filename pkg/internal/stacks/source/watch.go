package source

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Grace is how long something must have been gone, with nothing else going or failing, before its objects are deleted.
const Grace = time.Minute

// State is how a source has gone from a server.
type State string

// The states. A source that is present has the empty state.
const (
	// Leaving: it was seen to go, and its grace has not run out.
	Leaving State = "leaving"
	// Deleted: a person has deleted it.
	Deleted State = "deleted"
	// Lost: it is missing, and that may be an accident.
	Lost State = "lost"
)

// Absence is a State, and for Lost the reason.
type Absence struct {
	State State  `json:"state"`
	Why   string `json:"why,omitempty"`
}

// Place identifies a directory, so that another directory at the same path can be told from it.
type Place struct {
	Mount, Device, Inode uint64
	Born                 int64
}

// Listing is one look at a server's sources of one kind.
type Listing struct {
	Local []Local
	// Skipped says which files were passed over.
	Skipped []string
	// Dirs holds the directories that were read, by their paths relative to the manifests directory. It is nil for sources that
	// come from the config.
	Dirs map[string]Place
	// Dropped names the sources that a person was seen to take out of the config.
	Dropped func(name string) bool
}

// Watch follows a server's sources of one kind for as long as its supervisor runs, and tells a deletion from an accident.
type Watch struct {
	Kind string

	last    *Listing
	dirs    map[string]map[string]Place // by name, the directories as they were when the source was last there
	absent  map[string]Absence
	changed time.Time // when a source last went, or something was last wrong
	// strays are the files that were skipped before any source was leaving. A new one may be a source under a mistyped name.
	strays []string
	// unwatched names the sources whose present content arrived while no supervisor was watching.
	unwatched map[string]bool
}

// Look takes a listing. faulty is set while any of the server's sources cannot be read or stored.
func (w *Watch) Look(now time.Time, listing Listing, faulty bool) {
	if w.last == nil {
		w.dirs, w.absent, w.unwatched = map[string]map[string]Place{}, map[string]Absence{}, map[string]bool{}
	}
	present := map[string]bool{}
	for _, own := range listing.Local {
		present[own.Name] = true
		if before, seen := w.dirs[own.Name]; w.last == nil || seen && (w.absent[own.Name].State == Lost || w.moved(own.Name, before, listing.Dirs)) {
			w.unwatched[own.Name] = true
		}
		w.dirs[own.Name] = listing.Dirs
		delete(w.absent, own.Name)
	}
	var leaving []string
	for name, before := range w.dirs {
		switch state := w.absent[name].State; {
		case present[name], state == Lost, state == Deleted:
		case listing.Dirs == nil && !listing.Dropped(name):
			w.absent[name] = Absence{Lost, "its config file is empty, cut short or gone"}
		case w.moved(name, before, listing.Dirs):
			w.absent[name] = Absence{Lost, "its directory is gone, or is another one or another mount"}
		case state == "":
			w.absent[name], w.changed = Absence{State: Leaving}, now
			fallthrough
		default:
			leaving = append(leaving, name)
		}
	}
	if len(leaving) == 0 {
		w.strays = listing.Skipped
	}
	if faulty || slices.ContainsFunc(listing.Skipped, func(remark string) bool { return !slices.Contains(w.strays, remark) }) {
		w.changed = now
	}
	for _, name := range leaving {
		if listing.Dirs != nil && clusterinfo.Wholesale(len(leaving), len(leaving)+len(present)) {
			w.absent[name] = Absence{Lost, "most of the files went at once"}
		} else if w.Kind == Stacks || now.Sub(w.changed) >= Grace { // values delete no application, and a reload should show its effect
			w.absent[name] = Absence{State: Deleted}
		}
	}
	w.last = &listing
}

// moved reports whether a directory above a file has been replaced, or was a mount and has gone. A plain directory that
// has gone was deleted with its files.
func (w *Watch) moved(name string, before, now map[string]Place) bool {
	if before == nil {
		return false
	}
	for dir := path.Dir(strings.TrimPrefix(name, w.Kind)); ; dir = path.Dir(dir) {
		was, parent := before[dir], before[path.Dir(dir)]
		if is, there := now[dir]; there && is != was || !there && (dir == "." || was.Mount != parent.Mount || was.Device != parent.Device) {
			return true
		} else if dir == "." {
			return false
		}
	}
}

// Absence says how a missing source left the server.
func (w *Watch) Absence(name string) Absence {
	return cmp.Or(w.absent[name], Absence{Lost, "it was missing when the server started"})
}

// Unwatched reports whether a source's present content arrived while no supervisor was watching.
func (w *Watch) Unwatched(name string) bool { return w.unwatched[name] }

// Stored notes that the cluster has seen the present content of these sources.
func (w *Watch) Stored(names []string) {
	for _, name := range names {
		delete(w.unwatched, name)
	}
}

// String changes whenever the cluster has something new to learn.
func (w *Watch) String() string {
	var text strings.Builder
	for _, own := range w.last.Local {
		fmt.Fprintln(&text, own.Name, own.Digest)
	}
	fmt.Fprintln(&text, w.absent, w.last.Skipped)
	return text.String()
}
