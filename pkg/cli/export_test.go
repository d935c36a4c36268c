package cli

import "keelson.dev/keelson/pkg/internal/app/command"

// DistributionOf shows the tests what options add up to.
func DistributionOf(options ...Option) command.Distribution {
	var root rootConfig
	Combine(options...)(&root)
	return root.distribution
}
