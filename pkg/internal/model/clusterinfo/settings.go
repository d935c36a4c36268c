package clusterinfo

import (
	"maps"
	"slices"
)

// Wholesale reports whether so many members of a set have gone at once that an accident is more likely than intent.
func Wholesale(gone, of int) bool { return gone >= 3 && 2*gone > of }

// Declaration is what a server's config says of the cluster-wide keys.
type Declaration struct {
	Set Settings
	// Dropped names the keys that the supervisor has seen leave a file which is otherwise intact.
	Dropped []string
}

// Declare returns the cluster's settings once a server has said what its config now sets. A value that the server has changed
// becomes the cluster's. A key that it has dropped returns to its default, unless another server has it too. A key that is
// merely missing stays.
func (v View) Declare(name string, d Declaration) Settings {
	settings := Settings{}
	maps.Copy(settings, v.Settings)
	before, _ := v.Find(name)
	for key, value := range d.Set {
		if was, had := before.Declared[key]; !had || was != value {
			settings[key] = value
		}
	}
	for _, key := range d.Dropped {
		_, had := before.Declared[key]
		_, still := d.Set[key]
		if had && !still && !slices.ContainsFunc(v.Others(name), func(p Peer) bool { _, has := p.Declared[key]; return has }) {
			delete(settings, key)
		}
	}
	return settings
}

// Remembered returns what the cluster stores of a declaration. It keeps the missing keys too, so that an old value which returns
// with its file does not count as a change.
func (d Declaration) Remembered(before Settings) (declared Settings, missing []string) {
	declared = Settings{}
	maps.Copy(declared, d.Set)
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, set := d.Set[key]; !set && !slices.Contains(d.Dropped, key) {
			declared[key], missing = before[key], append(missing, key)
		}
	}
	return declared, missing
}

// Orphans lists the keys that the cluster has and that no server's config sets.
func (v View) Orphans() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Settings)), func(key string) bool {
		return slices.ContainsFunc(v.Known(), func(p Peer) bool { _, has := p.Declared[key]; return has && !slices.Contains(p.Missing, key) })
	})
}

// Halt says that a change of the cluster's settings has broken a server, which has taken it back.
type Halt struct {
	Server   string   `json:"server"`
	Settings Settings `json:"settings,omitempty"`
	Why      string   `json:"why"`
}
