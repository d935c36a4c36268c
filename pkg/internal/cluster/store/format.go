package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

const format = 1

// The kinds of entries. A key is a kind, a slash and a name. Other kinds are a later build's, and are left alone.
const (
	settingKind   = "settings"
	nodeKind      = "nodes"
	tombstoneKind = "tombstones"
	tokenKind     = "tokens"
	secretKind    = "secrets"
	keyringKind   = "keyrings"
	turnKind      = "turns"
	signInKind    = "sign-ins"

	epochKind   = "epochs"
	lineageKind = "lineages"
	haltKind    = "halts"
	rolloutKind = "rollouts"
	// only is the name of the entry in a kind that has one.
	only = "main"
)

type entry[T any] struct {
	Version int `json:"version"`
	Value   T   `json:"value"`
}

func encode(c *Contents) map[string][]byte {
	values := map[string][]byte{}
	encodeKind(values, settingKind, c.Settings)
	encodeKind(values, nodeKind, c.Nodes)
	encodeKind(values, tombstoneKind, c.Tombstones)
	encodeKind(values, tokenKind, c.Tokens)
	encodeKind(values, secretKind, c.Secrets)
	encodeKind(values, signInKind, c.SignIns)
	if c.Keyring.Sealed != nil || c.Keyring.Stage != "" {
		encodeKind(values, keyringKind, map[string]Shared{only: c.Keyring})
	}
	if c.Turn != "" {
		encodeKind(values, turnKind, map[string]string{only: c.Turn})
	}
	if c.Epoch != 0 {
		encodeKind(values, epochKind, map[string]int64{only: c.Epoch})
	}
	if !reflect.ValueOf(c.Lineage).IsZero() {
		encodeKind(values, lineageKind, map[string]Lineage{only: c.Lineage})
	}
	if c.Halt.Server != "" {
		encodeKind(values, haltKind, map[string]clusterinfo.Halt{only: c.Halt})
	}
	if c.Rollout.Phase != "" {
		encodeKind(values, rolloutKind, map[string]Rollout{only: c.Rollout})
	}
	return values
}

func encodeKind[T any](values map[string][]byte, kind string, entries map[string]T) {
	for name, value := range entries {
		values[kind+"/"+name], _ = json.Marshal(entry[T]{format, value}) // none of the types can fail
	}
}

// keepUnknown returns the entry now with the fields that a later build gave it: those that it had as it was
// stored, and lacked as this build read it.
func keepUnknown(stored, read, now []byte) []byte {
	fields := func(content []byte) map[string]json.RawMessage {
		var e entry[map[string]json.RawMessage]
		_ = json.Unmarshal(content, &e) // a setting has none
		return e.Value
	}
	merged, known := fields(stored), fields(read)
	maps.DeleteFunc(merged, func(name string, _ json.RawMessage) bool { return known[name] != nil })
	if len(merged) == 0 {
		return now
	}
	maps.Copy(merged, fields(now))
	content, _ := json.Marshal(entry[map[string]json.RawMessage]{format, merged}) // it has just been JSON
	return content
}

// Decode reads the entries of a store.
func Decode(values map[string][]byte) (*Contents, error) {
	c := &Contents{
		Settings: clusterinfo.Settings{}, Nodes: map[string]Node{}, Tombstones: map[string]Tombstone{}, Tokens: map[string]Token{},
		Secrets: map[string]Shared{}, SignIns: map[string]SignIn{},
	}
	keyrings, turns, epochs, rollouts := map[string]Shared{}, map[string]string{}, map[string]int64{}, map[string]Rollout{}
	lineages, halts := map[string]Lineage{}, map[string]clusterinfo.Halt{}
	err := errors.Join(
		decodeKind(values, lineageKind, lineages), decodeKind(values, haltKind, halts),
		decodeKind(values, secretKind, c.Secrets), decodeKind(values, keyringKind, keyrings), decodeKind(values, turnKind, turns),
		decodeKind(values, epochKind, epochs), decodeKind(values, rolloutKind, rollouts), decodeKind(values, signInKind, c.SignIns),
		decodeKind(values, settingKind, c.Settings), decodeKind(values, nodeKind, c.Nodes),
		decodeKind(values, tombstoneKind, c.Tombstones), decodeKind(values, tokenKind, c.Tokens))
	c.Keyring, c.Turn, c.Epoch, c.Rollout = keyrings[only], turns[only], epochs[only], rollouts[only]
	c.Lineage, c.Halt = lineages[only], halts[only]
	for name, node := range c.Nodes {
		if len(node.Addresses) == 0 {
			err = errors.Join(err, fmt.Errorf("the cluster's entry for the node %s has no address", name))
		}
	}
	return c, err
}

func decodeKind[T any](values map[string][]byte, kind string, entries map[string]T) error {
	for key, content := range values {
		name, ok := strings.CutPrefix(key, kind+"/")
		if !ok {
			continue
		}
		var stored entry[T]
		if err := json.Unmarshal(content, &stored); stored.Version > format {
			return fmt.Errorf("the cluster's entry %s has format %d, and this build reads format %d; upgrade this server", key, stored.Version, format)
		} else if err != nil {
			return fmt.Errorf("the cluster's entry %s is damaged: %w", key, err)
		} else if stored.Version < 1 {
			return fmt.Errorf("the cluster's entry %s is damaged: it has no version", key)
		}
		entries[name] = stored.Value
	}
	return nil
}
