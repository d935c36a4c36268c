package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// format is the version of the entries that this build writes, and the highest that it reads.
const format = 1

const (
	nodeKind      = "nodes"
	tombstoneKind = "tombstones"
	// only is the name of the entry in a kind that has just one.
	only = "main"
)

// kinds maps the fields of Contents to entries. A key is a kind, a slash and a name.
// Entries of any other kind come from a later build, and are left alone.
func kinds() []kind {
	return []kind{
		collection("settings", func(c *Contents) *map[string]string { return (*map[string]string)(&c.Settings) }, same),
		collection(nodeKind, func(c *Contents) *map[string]Node { return &c.Nodes }, Node.equal),
		collection(tombstoneKind, func(c *Contents) *map[string]Tombstone { return &c.Tombstones }, Tombstone.equal),
		collection("tokens", func(c *Contents) *map[string]Token { return &c.Tokens }, same),
		collection("secrets", func(c *Contents) *map[string]Shared { return &c.Secrets }, deepEqual),
		collection("deleted-secrets", func(c *Contents) *map[string]time.Time { return &c.DeletedSecrets }, time.Time.Equal),
		collection("sign-ins", func(c *Contents) *map[string]SignIn { return &c.SignIns }, deepEqual),
		collection("node-settings", func(c *Contents) *map[string][]byte { return &c.NodeSettings }, bytes.Equal),
		collection("setting-halts", func(c *Contents) *map[string]SettingHalt { return &c.SettingHalts }, same),
		collection("assignments", func(c *Contents) *map[string]Assignment { return &c.Assignments }, deepEqual),
		single("keyrings", func(c *Contents) *Shared { return &c.Keyring }, func(k Shared) bool { return k.Sealed != nil || k.Stage != "" }),
		single("turns", func(c *Contents) *string { return &c.RestartLock }, nonZero),
		single("epochs", func(c *Contents) *int64 { return &c.Epoch }, nonZero),
		single("lineages", func(c *Contents) *Lineage { return &c.Lineage }, nonZero),
		single("halts", func(c *Contents) *clusterinfo.Halt { return &c.Halt }, func(h clusterinfo.Halt) bool { return h.Server != "" }),
		single("rollouts", func(c *Contents) *Rollout { return &c.Rollout }, func(r Rollout) bool { return r.Phase != "" }),
	}
}

func same[T comparable](a, b T) bool { return a == b }
func deepEqual[T any](a, b T) bool   { return reflect.DeepEqual(a, b) }
func nonZero[T any](value T) bool    { return !reflect.ValueOf(value).IsZero() }

func keyOf(kind, name string) string { return kind + "/" + name }

// kind converts between one field of Contents and its entries. In values, nil stands for a deleted entry.
type kind interface {
	// decode applies the values of this kind to the field. It replaces a map instead of changing it.
	decode(c *Contents, values map[string][]byte) error
	// encode adds the entries that differ between before and after to values.
	encode(before, after *Contents, stored kv.Entries, values map[string][]byte)
}

type kindOf[T any] struct {
	name  string
	get   func(*Contents) map[string]T
	set   func(*Contents, map[string]T)
	equal func(a, b T) bool
}

// collection is a kind with one entry for each key of a map.
func collection[T any](name string, field func(*Contents) *map[string]T, equal func(a, b T) bool) kind {
	return kindOf[T]{
		name: name, equal: equal,
		get: func(c *Contents) map[string]T { return *field(c) },
		set: func(c *Contents, entries map[string]T) { *field(c) = entries },
	}
}

// single is a kind with one entry, which exists only while isSet is true of the field.
func single[T any](name string, field func(*Contents) *T, isSet func(T) bool) kind {
	return kindOf[T]{
		name: name, equal: deepEqual[T],
		get: func(c *Contents) map[string]T {
			if value := *field(c); isSet(value) {
				return map[string]T{only: value}
			}
			return map[string]T{}
		},
		set: func(c *Contents, entries map[string]T) { *field(c) = entries[only] },
	}
}

func (k kindOf[T]) decode(c *Contents, values map[string][]byte) (err error) {
	var entries map[string]T
	prefix := keyOf(k.name, "")
	for key, content := range values {
		name, ours := strings.CutPrefix(key, prefix)
		if !ours {
			continue
		}
		if entries == nil {
			entries = maps.Clone(k.get(c))
		}
		if content == nil {
			delete(entries, name)
		} else if entries[name], err = decodeEntry[T](key, content); err != nil {
			return err
		}
	}
	if entries != nil {
		k.set(c, entries)
	}
	return nil
}

func (k kindOf[T]) encode(before, after *Contents, stored kv.Entries, values map[string][]byte) {
	old, current := k.get(before), k.get(after)
	for name := range old {
		if _, kept := current[name]; !kept {
			values[keyOf(k.name, name)] = nil
		}
	}
	for name, value := range current {
		oldValue, existed := old[name]
		if existed && k.equal(oldValue, value) {
			continue
		}
		key, now := keyOf(k.name, name), encodeEntry(value)
		if !existed {
			values[key] = now
		} else if was := encodeEntry(oldValue); !bytes.Equal(was, now) {
			values[key] = keepUnknown(stored[key].Value, was, now)
		}
	}
}

// encodeChanges returns the values to write so that before, which was decoded from stored, becomes after.
func encodeChanges(before, after *Contents, stored kv.Entries) map[string][]byte {
	values := map[string][]byte{}
	for _, kind := range kinds() {
		kind.encode(before, after, stored, values)
	}
	return values
}

func empty() *Contents {
	return &Contents{
		Settings: clusterinfo.Settings{}, Nodes: map[string]Node{}, Tombstones: map[string]Tombstone{}, Tokens: map[string]Token{},
		Secrets: map[string]Shared{}, DeletedSecrets: map[string]time.Time{}, SignIns: map[string]SignIn{},
		NodeSettings: map[string][]byte{}, SettingHalts: map[string]SettingHalt{}, Assignments: map[string]Assignment{},
	}
}

// Decode returns the contents that a set of stored values stands for. The caller may change them.
func Decode(values map[string][]byte) (*Contents, error) {
	c := empty()
	return c, c.decode(values)
}

// with returns frozen contents that have the values applied, and share everything else with c.
func (c *Contents) with(values map[string][]byte) (*Contents, error) {
	next := *c
	if err := next.decode(values); err != nil {
		return nil, err
	}
	next.freeze()
	return &next, nil
}

func (c *Contents) decode(values map[string][]byte) error {
	var errs []error
	for _, kind := range kinds() {
		errs = append(errs, kind.decode(c, values))
	}
	return errors.Join(errs...)
}

// entry is the JSON of one stored value.
type entry[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func encodeEntry[T any](value T) []byte {
	content, _ := json.Marshal(entry[T]{format, value}) // none of the types can fail
	return content
}

func decodeEntry[T any](key string, content []byte) (T, error) {
	var stored entry[T]
	err := json.Unmarshal(content, &stored)
	node, isNode := any(&stored.Value).(*Node)
	switch {
	case stored.Version > format:
		err = fmt.Errorf("the cluster's entry %s has format %d, and this build reads format %d; upgrade this server", key, stored.Version, format)
	case err != nil:
		err = fmt.Errorf("the cluster's entry %s is damaged: %w", key, err)
	case stored.Version < 1:
		err = fmt.Errorf("the cluster's entry %s is damaged: it has no version", key)
	case isNode && len(node.Addresses) == 0:
		err = fmt.Errorf("the cluster's entry for the node %s has no address", strings.TrimPrefix(key, keyOf(nodeKind, "")))
	}
	return stored.Value, err
}

// keepUnknown returns the entry now, plus the fields that a later build added to the stored entry. A field is unknown
// if stored has it and read does not; read is the stored entry as this build decodes and encodes it.
func keepUnknown(stored, read, now []byte) []byte {
	if bytes.Equal(stored, read) {
		return now
	}
	fields := func(content []byte) map[string]json.RawMessage {
		var e entry[map[string]json.RawMessage]
		_ = json.Unmarshal(content, &e) // fails for a setting, which has no fields
		return e.Value
	}
	merged, known := fields(stored), fields(read)
	maps.DeleteFunc(merged, func(name string, _ json.RawMessage) bool { return known[name] != nil })
	if len(merged) == 0 {
		return now
	}
	maps.Copy(merged, fields(now))
	return encodeEntry(merged)
}
