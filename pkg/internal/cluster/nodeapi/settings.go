package nodeapi

import (
	"context"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// This file has the route by which an agent gets its NodeSettings.

func (c *Cluster) exchangeSettings(ctx context.Context, who caller, report clusterinfo.SettingsReport) (*[]config.NodeSetting, error) {
	// Check the key with a read first, so that a stranger's request never joins the queue of updates.
	if _, _, err := c.identify(ctx, who); err != nil {
		return nil, err
	}
	return c.Store.ExchangeSettings(ctx, who.keyID, report, c.Secrets)
}

// ExchangeSettings is store.Store.ExchangeSettings for an agent.
func (c *Client) ExchangeSettings(ctx context.Context, report clusterinfo.SettingsReport) (wanted *[]config.NodeSetting, err error) {
	err = c.call(ctx, settingsRoute, token.Credential{}, report, &wanted)
	return wanted, err
}
