// Package metrics is the entry point of metrics-server.
package metrics

import (
	"errors"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/server"
	_ "k8s.io/component-base/cli"                // which runs it
	_ "k8s.io/component-base/logs/json/register" // --logging-format=json
	definitions "k8s.io/kubernetes/pkg/generated/openapi"
	"sigs.k8s.io/metrics-server/cmd/metrics-server/app/options"
	"sigs.k8s.io/metrics-server/pkg/api"
)

// Command is upstream's server with upstream's flags. Its own command cannot be used: that describes the API's
// types by the names that they had in an earlier Kubernetes than the one that is linked.
func Command() *cobra.Command {
	given := options.NewOptions()
	command := &cobra.Command{Use: "metrics-server", RunE: func(*cobra.Command, []string) error {
		if err := errors.Join(given.Validate()...); err != nil {
			return err
		}
		config, err := given.ServerConfig()
		if err != nil {
			return err
		}
		names := openapi.NewDefinitionNamer(api.Scheme)
		v2 := server.DefaultOpenAPIConfig(definitions.GetOpenAPIDefinitions, names)
		v3 := server.DefaultOpenAPIV3Config(definitions.GetOpenAPIDefinitions, names)
		v2.Info, v3.Info = config.Apiserver.OpenAPIConfig.Info, config.Apiserver.OpenAPIV3Config.Info
		config.Apiserver.OpenAPIConfig, config.Apiserver.OpenAPIV3Config = v2, v3
		completed, err := config.Complete()
		if err != nil {
			return err
		}
		return completed.RunUntil(server.SetupSignalHandler())
	}}
	for _, flags := range given.Flags().FlagSets {
		command.Flags().AddFlagSet(flags)
	}
	return command
}
