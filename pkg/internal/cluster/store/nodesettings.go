package store

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Assignment holds the NodeSettings that the cluster wants of a node, and the node's report.
type Assignment struct {
	// KeyID tells the node from a later one of the same name.
	KeyID string `json:"keyID"`
	// Wanted counts only once Since is set, which says when it last changed.
	Wanted clusterinfo.Revisions `json:"wanted,omitempty"`
	Since  time.Time             `json:"since,omitzero"`
	clusterinfo.SettingsReport
}

func (a Assignment) clone() Assignment {
	a.Wanted, a.Given, a.Has = maps.Clone(a.Wanted), maps.Clone(a.Given), maps.Clone(a.Has)
	return a
}

// SettingHalt says that a revision of a NodeSetting has broken a node.
type SettingHalt struct {
	Node string `json:"node"`
	Why  string `json:"why"`
}

// SettingKey names a revision in Contents.NodeSettings and Contents.SettingHalts. An empty revision stands for the setting's removal.
func SettingKey(name, revision string) string { return name + "@" + revision }

// AssignmentOf returns a node's assignment, which is empty if it has none.
func (c *Contents) AssignmentOf(node Node) Assignment {
	if a := c.Assignments[node.Name]; a.KeyID == node.KeyID {
		return a
	}
	return Assignment{KeyID: node.KeyID}
}

// WantedOf returns the digest of the revisions that the cluster wants of a node, or "" if it has not decided.
func (c *Contents) WantedOf(node Node) string {
	if a := c.AssignmentOf(node); !a.Since.IsZero() {
		return a.Wanted.Digest()
	}
	return ""
}

const sealedSetting = "a node setting"

// KeepSetting stores a revision, sealed, unless it is there.
func (c *Contents) KeepSetting(s config.NodeSetting, secrets *pki.Secrets) error {
	if c.NodeSettings[SettingKey(s.Name, s.Revision)] != nil {
		return nil
	}
	content, err := json.Marshal(s)
	if err == nil {
		c.NodeSettings[SettingKey(s.Name, s.Revision)], err = secrets.Seal(sealedSetting, content)
	}
	return err
}

// ExchangeSettings records the report of the node with a key, and returns the settings that are wanted of it, or nil if that is not decided.
func (r *Store) ExchangeSettings(ctx context.Context, keyID string, report clusterinfo.SettingsReport, secrets *pki.Secrets) (*[]config.NodeSetting, error) {
	var a Assignment
	contents, err := r.Update(ctx, func(c *Contents) error {
		node, err := c.Identify(keyID)
		if a = c.AssignmentOf(node); err == nil && !a.Equal(report) {
			a.SettingsReport = report
			c.Assignments[node.Name] = a
		}
		return err
	})
	if err != nil || a.Since.IsZero() {
		return nil, err
	}
	settings := make([]config.NodeSetting, len(a.Wanted))
	for i, name := range slices.Sorted(maps.Keys(a.Wanted)) {
		content, err := secrets.Unseal(sealedSetting, contents.NodeSettings[SettingKey(name, a.Wanted[name])])
		if err == nil {
			err = json.Unmarshal(content, &settings[i])
		}
		if err != nil {
			return nil, fmt.Errorf("the cluster's copy of the NodeSetting %s is damaged: %w", name, err)
		}
	}
	return &settings, nil
}
