// Package config turns files, the environment and flags into one checked [v1.Spec], and remembers where each
// value came from. It reads the configuration file, its drop-ins, registries.yaml and containerd's drop-ins, and nothing else of the host:
// whatever must be detected is left empty for the caller. A [Document] is a file of another kind, read by the same rules.
package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/registries"
)

// DefaultPath is the configuration file that is read when no other is named.
const DefaultPath = "/etc/keelson/config.yaml"

// The defaults of the keys dataDir, podCIDR and serviceCIDR.
const (
	DefaultDataDir     = "/var/lib/keelson"
	DefaultPodCIDR     = "10.42.0.0/16"
	DefaultServiceCIDR = "10.43.0.0/16"
)

// Sources is everything that Load reads.
type Sources struct {
	// Path is the configuration file. Empty means KEELSON_CONFIG, or else DefaultPath. A file that is named
	// must exist; the default may be absent.
	Path string
	// Env is the environment, as os.Environ gives it.
	Env []string
	// Flags holds the values of the flags that were given, as typed, by [Flag.Name].
	Flags map[string][]string
	Names
	// CheckStack, if set, lets a stack refuse its values and patches.
	CheckStack func(name string, given v1.Stack) error
	Components Components
	// UsualDropIns also reads UsualContainerdDropIns. It is for a host that has no containerd of its own.
	UsualDropIns bool
	// Agent makes it a fault to set a key that only servers have.
	Agent bool
}

// Names holds the names of the profiles and stacks that a build carries.
type Names struct {
	Profiles, Stacks []string
	// OptIn are the stacks that the key enable takes.
	OptIn []string
	// Any accepts every name, where the build is not known.
	Any bool
}

func (n Names) oneOf(noun string, names []string) check {
	if n.Any {
		return checkDomain
	}
	return checkOneOf(noun, names)
}

func (n Names) networks() []string {
	if n.Any || slices.Contains(n.Stacks, clusterinfo.Cilium) {
		return []string{clusterinfo.Flannel, clusterinfo.Cilium, clusterinfo.NoCNI}
	}
	return []string{clusterinfo.Flannel, clusterinfo.NoCNI}
}

// Loaded is a valid configuration.
type Loaded struct {
	// Spec has its defaults filled in and its values in canonical form.
	Spec v1.Spec
	// Registries is the file of mirrors and credentials, with the key registries.fallback.
	Registries registries.Config
	// Containerd holds containerd's drop-ins. A later one wins.
	Containerd []ContainerdDropIn
	// Warnings are about input that was accepted or skipped, but looks like a mistake.
	Warnings []string
	// Path is the configuration file, if one was named.
	Path string

	registriesPath string
	origins        map[string]place
	tracks         tracks
}

// Load applies the defaults, the file, its drop-ins, the environment and the flags, in that order. Its error
// is always an [*Error].
func Load(src Sources) (*Loaded, error) {
	return load(src, DefaultPath)
}

func newLoader(src Sources) *loader {
	return &loader{
		Loaded:  Loaded{origins: map[string]place{}},
		keys:    keyTable(src.Names),
		agent:   src.Agent,
		refused: map[string]bool{},
		given:   map[string][]item{},
	}
}

func load(src Sources, defaultPath string) (*Loaded, error) {
	l := newLoader(src)
	env := variables(src.Env)
	named := cmp.Or(src.Path, env[configVariable])

	l.applyDefaults()
	if named != "" {
		l.Path, _ = filepath.Abs(named) // or it cannot be read either
	}
	l.applyFiles(cmp.Or(named, defaultPath), named == "", func(root *node, text []byte, isMain bool) {
		l.applyDocument(root, isMain)
		l.noteFile(root.At.Source, text)
	})
	l.applyEnv(env)
	l.applyFlags(src.Flags)
	l.reconcile()
	l.reconcileStacks(src.CheckStack)
	l.applyRegistries(filepath.Join(filepath.Dir(defaultPath), registriesFile))
	if src.Agent {
		l.reconcileAgent()
	}

	// A node that has worked before can start in spite of a fault from here on.
	others := len(l.faults)
	if l.Spec.RuntimeEndpoint == "" {
		if src.UsualDropIns {
			l.applyContainerd(UsualContainerdDropIns)
		}
		l.applyContainerd(filepath.Join(filepath.Dir(defaultPath), ContainerdDropIns))
	}
	if l.checkArguments(src.Components); others > 0 {
		return nil, &Error{faults: l.faults}
	} else if len(l.faults) > 0 {
		return nil, &Error{faults: l.faults, rest: &l.Loaded}
	}
	return &l.Loaded, nil
}

// loader gathers values and faults. Every source ends in set or setEntry, so a key acts the same in all.
type loader struct {
	Loaded
	keys   []key
	agent  bool
	faults []fault
	// refused names the keys that were given a wrong value. Faults that only follow from such a value are not reported.
	refused map[string]bool
	// given has the items of each key's value.
	given map[string][]item
}

// item is one scalar as the user wrote it.
type item struct {
	text string
	at   place
}

func (l *loader) applyDefaults() {
	for _, k := range l.keys {
		if field, ok := k.field(&l.Spec).(*string); ok {
			*field = k.fallback
		}
	}
}

// set replaces a key's value. A key that is not a list takes exactly one item.
func (l *loader) set(k key, at place, items ...item) {
	var values []string
	for i, it := range items {
		value, err := k.accept(it.text)
		if err != nil {
			l.refuse(k, it.at, "%s %v", k.subject(i, it.text), err)
			continue
		}
		if k.shape == arguments && looksLikeSeveralArguments(value) {
			l.warn(it.at, "%s looks like several arguments but is passed as one; give each an item of its own",
				k.subject(i, value))
		}
		// An argument may be repeated on purpose. In other lists a duplicate is dropped.
		if k.shape == arguments || !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	if l.refused[k.name] {
		return
	}
	switch field := k.field(&l.Spec).(type) {
	case *string:
		*field = values[0]
	case *[]string:
		*field = values
	case **bool:
		*field = new(values[0] == "true")
	case *int:
		*field, _ = strconv.Atoi(values[0]) // its check has read it
	case *v1.FileMode:
		_ = field.UnmarshalText([]byte(values[0])) // checkMode has read it
	}
	l.origins[k.name], l.given[k.name] = at, items
}

func (l *loader) refuse(k key, at place, format string, args ...any) {
	l.refused[k.name] = true
	l.fail(at, format, args...)
}

func (l *loader) fail(at place, format string, args ...any) {
	l.faults = append(l.faults, *at.Faultf(format, args...))
}

func (l *loader) warn(at place, format string, args ...any) {
	l.Warnings = append(l.Warnings, at.Faultf(format, args...).Error())
}
