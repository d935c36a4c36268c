package command

import (
	"errors"
	"slices"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

func (a *app) versionCommand() *cli.Command {
	return &cli.Command{
		Name: "version", Usage: "print the versions of Keelson and of its components", Flags: []cli.Flag{cmdutil.OutputFlag()},
		Action: func(c *cli.Context) error {
			file, err := payload.OpenSelf()
			switch {
			case err == nil:
				defer file.Close()
			case errors.Is(err, payload.ErrMissing):
				a.progressf("warning: %v", err)
			default:
				return err
			}
			v := version.Of(a.Version, file)
			return a.print(c, v, func() {
				a.table(slices.DeleteFunc([][]string{
					{a.Name, v.Version}, {"build", v.Build}, {"kubernetes", v.Kubernetes}, {"etcd", v.Etcd},
					{"containerd", v.Containerd}, {"runc", v.Runc}, {"cni-plugins", v.CNIPlugins}, {"coredns", v.CoreDNS},
					{"flannel", v.Flannel}, {"metrics-server", v.MetricsServer}, {"crictl", v.Crictl}, {"pause", v.Pause}, {"go", v.Go}, {"platform", v.Platform},
				}, func(row []string) bool { return row[1] == "" }))
			})
		},
	}
}
