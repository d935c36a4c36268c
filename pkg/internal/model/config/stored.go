package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	kubejson "sigs.k8s.io/json"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/registries"
)

// A supervisor stores the last config that worked, so that it can return to that config.

type stored struct {
	Spec       v1.Spec                 `json:"spec"`
	Registries registries.Config       `json:"registries"`
	Containerd []ContainerdDropIn      `json:"containerd,omitempty"`
	Path       string                  `json:"path,omitempty"`
	Origins    map[string]storedOrigin `json:"origins,omitempty"`
	From       map[string][]fileStamp  `json:"from,omitempty"`
	Withheld   []string                `json:"withheld,omitempty"`
}

type storedOrigin struct {
	Source string `json:"source"`
	Line   int    `json:"line,omitempty"`
}

// MarshalJSON writes all of the config, its secrets too.
func (l *Loaded) MarshalJSON() ([]byte, error) {
	s := stored{l.Spec, l.Registries, l.Containerd, l.Path, map[string]storedOrigin{}, l.tracks.from, l.tracks.withheld}
	for name, at := range l.origins {
		s.Origins[name] = storedOrigin{at.Source, at.Line}
	}
	return json.Marshal(s)
}

// UnmarshalJSON reads what MarshalJSON has written.
func (l *Loaded) UnmarshalJSON(content []byte) error {
	var s stored
	if err := kubejson.UnmarshalCaseSensitivePreserveInts(content, &s); err != nil {
		return err
	}
	*l = Loaded{Spec: s.Spec, Registries: s.Registries, Containerd: s.Containerd, Path: s.Path, origins: map[string]place{}, tracks: tracks{from: s.From, withheld: s.Withheld}}
	for name, at := range s.Origins {
		l.origins[name] = place{Source: at.Source, Line: at.Line}
	}
	return nil
}

// Changes names the keys in which the config differs from another.
func (l *Loaded) Changes(other *Loaded) (keys []string) {
	for _, k := range keyTable(Names{}) {
		if jsonOf(k.field(&l.Spec)) != jsonOf(k.field(&other.Spec)) {
			keys = append(keys, k.name)
		}
	}
	if jsonOf(l.Registries) != jsonOf(other.Registries) {
		keys = append(keys, registriesFile)
	}
	if !slices.Equal(l.Containerd, other.Containerd) {
		keys = append(keys, ContainerdDropIns)
	}
	return keys
}

// startsNothing reports whether no component runs with a key. Such a key cannot have broken a component.
func startsNothing(name string) bool {
	section, _, _ := strings.Cut(name, ".")
	return name == "cloudProvider.config" ||
		slices.Contains([]string{"charts", "stacks", SnapshotKeys, "upgrades", "server", "token", "tokenFile", "agentToken", "agentTokenFile", "dataDir"}, section)
}

// Risks names the changes that could break a component.
func (l *Loaded) Risks(other *Loaded) []string {
	return slices.DeleteFunc(l.Changes(other), startsNothing)
}

// Fingerprint is the same for two configs between which there are no Risks.
func (l *Loaded) Fingerprint() string {
	sum := sha256.New()
	for _, k := range keyTable(Names{}) {
		if value := jsonOf(k.field(&l.Spec)); !startsNothing(k.name) && l.Given(k.name) {
			fmt.Fprintln(sum, k.name, value)
		}
	}
	fmt.Fprintln(sum, jsonOf(l.Registries))
	for _, dropIn := range l.Containerd {
		fmt.Fprintln(sum, jsonOf(dropIn))
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// TakenBackTo returns the config with good's values for all keys that could have broken a component. The other keys stay,
// because taking a change back must not downgrade a chart or stop the backups.
func (l *Loaded) TakenBackTo(good *Loaded) *Loaded {
	back := &Loaded{Spec: good.Spec, Registries: good.Registries, Containerd: good.Containerd, Warnings: l.Warnings, Path: l.Path, origins: map[string]place{}}
	back.tracks = tracks{from: map[string][]fileStamp{}, intact: l.tracks.intact}
	for _, k := range keyTable(Names{}) {
		if startsNothing(k.name) {
			reflect.ValueOf(k.field(&back.Spec)).Elem().Set(reflect.ValueOf(k.field(&l.Spec)).Elem())
		} else if k.scope == ofCluster && l.Has(k.name) && !good.Has(k.name) {
			back.tracks.dropped = append(back.tracks.dropped, k.name)
		}
	}
	for from, stays := range map[*Loaded]bool{l: true, good: false} {
		for name, at := range from.origins {
			if startsNothing(name) == stays {
				back.origins[name] = at
			}
		}
		for name, files := range from.tracks.from {
			if startsNothing(name) == stays {
				back.tracks.from[name] = files
			}
		}
		others := func(name string) bool { return startsNothing(name) != stays }
		back.tracks.withheld = append(back.tracks.withheld, slices.DeleteFunc(slices.Clone(from.tracks.withheld), others)...)
		back.tracks.dropped = append(back.tracks.dropped, slices.DeleteFunc(slices.Clone(from.tracks.dropped), others)...)
	}
	slices.Sort(back.tracks.withheld)
	return back
}

// WithoutJoinToken returns the config without a token that served only to join. chosenCounts is set on a server, which offers a
// token that the user has chosen to other nodes.
func (l *Loaded) WithoutJoinToken(chosenCounts bool) *Loaded {
	if given, _ := l.Token(); given != nil && given.Chosen() && chosenCounts {
		return l
	}
	without := *l
	without.Spec.Token, without.Spec.TokenFile, without.origins = "", "", maps.Clone(l.origins)
	delete(without.origins, "token")
	delete(without.origins, "tokenFile")
	return &without
}

// DropIn renders a drop-in with the keys that came from flags and variables, and in which other differs. It returns nil if there are none.
func (l *Loaded) DropIn(other *Loaded) (content []byte, keys []string) {
	differing := l.Changes(other)
	content = l.file(func(s Setting) bool {
		source := l.origins[s.Key].Source
		i := slices.IndexFunc(differing, func(name string) bool { return s.Key == name || strings.HasPrefix(s.Key, name+".") })
		if i < 0 || !strings.HasPrefix(source, "--") && !strings.HasPrefix(source, envPrefix) {
			return false
		}
		keys = append(keys, differing[i])
		return true
	}, func(string) bool { return false })
	if len(keys) == 0 {
		return nil, nil
	}
	return content, slices.Compact(keys)
}
