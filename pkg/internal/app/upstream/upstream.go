// Package upstream holds the entry points of the large upstream programs that are linked into the one
// executable. It is their only importer, because they take minutes to compile and link: keep it out of
// every unit test's import graph.
package upstream

import (
	"context"
	"fmt"
	"os"
	_ "time/tzdata" // CronJob time zones must work in images that hold no zone files.

	_ "github.com/containerd/containerd/v2/cmd/containerd/builtins" // containerd's plugins
	ctr "github.com/containerd/containerd/v2/cmd/ctr/app"
	"github.com/spf13/cobra"
	"go.etcd.io/etcd/etcdctl/v3/ctlv3"
	"go.etcd.io/etcd/etcdutl/v3/etcdutl"
	"go.etcd.io/etcd/server/v3/etcdmain"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // kubectl's OIDC provider
	"k8s.io/component-base/cli"
	"k8s.io/component-base/logs"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // build-info metric
	kubectl "k8s.io/kubectl/pkg/cmd"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"
	apiserver "k8s.io/kubernetes/cmd/kube-apiserver/app"
	controllermanager "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	proxy "k8s.io/kubernetes/cmd/kube-proxy/app"
	scheduler "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"keelson.dev/keelson/pkg/internal/app/upstream/keepalive"
	"keelson.dev/keelson/pkg/internal/app/upstream/metrics"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Programs returns each program's main function by its name. A main function reads os.Args and returns
// the exit code, unless the program exits by itself.
func Programs() map[string]func() int {
	return map[string]func() int{
		"containerd":              runContainerd,
		"ctr":                     func() int { return report(ctr.New().Run(context.Background(), os.Args)) },
		"etcd":                    runEtcd,
		"etcdctl":                 func() int { ctlv3.MustStart(); return 0 },
		"etcdutl":                 func() int { return report(etcdUtility().Execute()) },
		"kubectl":                 runKubectl,
		"kubelet":                 runKubelet,
		"kube-apiserver":          component(apiserver.NewAPIServerCommand),
		"kube-controller-manager": component(controllermanager.NewControllerManagerCommand),
		"kube-scheduler":          component(func() *cobra.Command { return scheduler.NewSchedulerCommand() }),
		"kube-proxy":              component(proxy.NewProxyCommand),
		"metrics-server":          component(metrics.Command),
	}
}

func component(command func() *cobra.Command) func() int {
	return func() int { return cli.Run(command()) }
}

func runEtcd() int {
	go keepalive.Hasten(layout.EtcdPeerPort)
	etcdmain.Main(os.Args)
	return 0
}

// etcdUtility is the part of etcdutl that snapshots need. Its own root command is in a main package.
func etcdUtility() *cobra.Command {
	root := &cobra.Command{Use: "etcdutl", SilenceErrors: true}
	root.PersistentFlags().StringP("write-out", "w", "json", "output format")
	root.AddCommand(etcdutl.NewSnapshotCommand())
	return root
}

func runKubectl() int {
	// Linking etcdctl turns this on for the whole process; "kubectl del" must not come to mean "delete".
	cobra.EnablePrefixMatching = false
	// Plugins and .kuberc are read before flags are parsed, so -v has to be picked out first.
	_, _ = logs.GlogSetter(kubectl.GetLogVerbosity(os.Args))
	kubectlutil.CheckErr(cli.RunNoErrOutput(kubectl.NewDefaultKubectlCommand()))
	return 0
}

func report(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
	return 1
}
