package clusterinfo

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

// Revisions says which NodeSettings a node has: the revision of each, by its name.
type Revisions map[string]string

// Digest is short, is never empty, and differs for different revisions.
func (r Revisions) Digest() string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, map[string]string(r))))
}

// Changes lists the names whose revisions differ in other, in order.
func (r Revisions) Changes(other Revisions) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(r)), maps.Keys(other))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return r[name] == other[name] })
}

// SettingsReport is how far a node has come with its NodeSettings.
type SettingsReport struct {
	// Given is what the node has fetched, and Has what last worked on it. While they differ, the node tries Given, or Failure says why
	// it has taken that back.
	Given   Revisions `json:"given,omitempty"`
	Has     Revisions `json:"has,omitempty"`
	Failure string    `json:"failure,omitempty"`
}

// Equal reports whether two reports say the same.
func (r SettingsReport) Equal(other SettingsReport) bool {
	return maps.Equal(r.Given, other.Given) && maps.Equal(r.Has, other.Has) && r.Failure == other.Failure
}
