// Package capimanager is the command line of keelson-capi, and composes a provider.
package capimanager

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/urfave/cli/v2"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	controlplanev1 "keelson.dev/keelson/pkg/apis/capi/controlplane/v1"
	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/platform/version"
	"keelson.dev/keelson/pkg/internal/provision/capi/bootstrap"
	"keelson.dev/keelson/pkg/internal/provision/capi/controlplane"
)

// Run returns the exit code.
func Run(args []string) int {
	terminal := cmdutil.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	return terminal.ExitCode(cmdutil.Run(context.Background(), terminal.Root("keelson-capi", "Keelson's providers for Cluster API", version.Release(), []*cli.Command{
		{
			Name: "bootstrap", Usage: "reconcile KeelsonConfigs",
			Flags: append(flags(), &cli.DurationFlag{Name: "token-ttl", Value: 15 * time.Minute, Usage: "how long a machine's token outlasts this manager"}),
			Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
				if ttl := c.Duration("token-ttl"); ttl < 15*time.Second || ttl > 24*time.Hour {
					return cmdutil.Usagef(c, "--token-ttl must be from 15s to 24h")
				}
				return run(ctx, c, func(manager ctrl.Manager, direct client.Client) error {
					return (&bootstrap.Controller{Client: direct, WatchFilter: c.String("watch-filter"), TokenTTL: c.Duration("token-ttl")}).Register(manager)
				})
			}),
		},
		{
			Name: "control-plane", Usage: "reconcile KeelsonControlPlanes", Flags: flags(),
			Action: cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
				return run(ctx, c, func(manager ctrl.Manager, direct client.Client) error {
					return (&controlplane.Controller{Client: direct, WatchFilter: c.String("watch-filter")}).Register(manager)
				})
			}),
		},
	}), args))
}

func flags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "namespace", Usage: "the only one to reconcile (default: all)"},
		&cli.StringFlag{Name: "watch-filter", Usage: "reconcile only objects whose label " + clusterv1.WatchLabel + " has this `VALUE`"},
		&cli.BoolFlag{Name: "leader-elect", Usage: "work only while holding a Lease in the pod's namespace", DisableDefaultText: true},
		&cli.StringFlag{Name: "health-address", Value: ":9440", Usage: "`ADDRESS` of /healthz and /readyz"},
		&cli.StringFlag{Name: "metrics-address", Usage: "`ADDRESS` of /metrics, for anyone and without TLS (default: none)"},
	}
}

// workers is how many objects are reconciled at once. A reconciliation mostly waits for a workload cluster.
const workers = 10

func run(ctx context.Context, c *cli.Context, register func(ctrl.Manager, client.Client) error) error {
	ctrl.SetLogger(klog.Background())
	scheme := runtime.NewScheme()
	access, err := ctrl.GetConfig()
	if err := errors.Join(err, corev1.AddToScheme(scheme), coordinationv1.AddToScheme(scheme),
		clusterv1.AddToScheme(scheme), bootstrapv1.AddToScheme(scheme), controlplanev1.AddToScheme(scheme)); err != nil {
		return err
	}
	options := ctrl.Options{
		Scheme: scheme, HealthProbeBindAddress: c.String("health-address"), Metrics: metrics.Options{BindAddress: cmp.Or(c.String("metrics-address"), "0")},
		LeaderElection: c.Bool("leader-elect"), LeaderElectionID: "keelson-" + c.Command.Name, LeaderElectionReleaseOnCancel: true,
		Cache:      cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Controller: config.Controller{MaxConcurrentReconciles: workers},
	}
	if namespace := c.String("namespace"); namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}
	manager, err := ctrl.NewManager(access, options)
	if err != nil {
		return err
	}
	direct, err := client.New(access, client.Options{Scheme: scheme, Mapper: manager.GetRESTMapper(), HTTPClient: manager.GetHTTPClient()})
	if err != nil {
		return err
	}
	if err := errors.Join(register(manager, direct), manager.AddHealthzCheck("ping", healthz.Ping), manager.AddReadyzCheck("ping", healthz.Ping)); err != nil {
		return err
	}
	return manager.Start(ctx)
}
