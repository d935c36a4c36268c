package command

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/app/multicall/gctune"
	_ "keelson.dev/keelson/pkg/internal/app/multicall/skipinit" // why Daemon may use so little
	"keelson.dev/keelson/pkg/internal/cluster/fastboot"
	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/network/imageshare"
	"keelson.dev/keelson/pkg/internal/network/podnet"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Daemon gives the main function of the long-running program that the file is by this name, through a link or a mount,
// or nil. In such a process only the packages that the packer lists for the program have been initialized.
func Daemon(programs map[string]func() int, args []string) func() int {
	name := filepath.Base(args[0])
	var main func() int
	switch name {
	case component.PodNetwork:
		main = podnet.Main
	case component.RegistryRelay:
		main = registryproxy.Main
	case component.ImageShare:
		main = imageshare.Main
	case component.Containerd, component.Etcd, component.Kubelet, component.KubeProxy, component.APIServer, component.ControllerManager, component.Scheduler, component.MetricsServer:
		main = programs[name]
	default:
		return nil
	}
	return func() int {
		defer gctune.Collect()()
		if kubeconfig := os.Getenv(render.LeaseVariable); kubeconfig != "" && (name == component.ControllerManager || name == component.Scheduler) {
			fastboot.AwaitLease(context.Background(), kubeconfig, name)
		}
		if name == component.Etcd {
			if err := etcdlog.BeforeStart(lastValue(args, "--data-dir=")); err != nil {
				fmt.Fprintln(os.Stderr, "etcd is not started:", err)
				return 1
			}
		}
		os.Args = append([]string{name}, args[1:]...)
		return main()
	}
}

func lastValue(args []string, prefix string) (value string) {
	for _, arg := range args {
		if rest, found := strings.CutPrefix(arg, prefix); found {
			value = rest
		}
	}
	return value
}
