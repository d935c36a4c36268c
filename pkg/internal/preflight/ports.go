package preflight

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"

	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/render"
)

func checkPorts(ctx context.Context, s Subject) (problems health.Problems) {
	holders := sync.OnceValue(listeners)
	for _, need := range []struct {
		port int
		user string
	}{
		{layout.EtcdClientPort, render.Etcd}, {layout.EtcdPeerPort, render.Etcd},
		{layout.APIPort, render.APIServer},
		{layout.KubeletHealthPort, render.Kubelet}, {layout.KubeletPort, render.Kubelet},
		{layout.ProxyMetricsPort, render.KubeProxy}, {layout.ProxyHealthPort, render.KubeProxy},
		{layout.ControllerManagerPort, render.ControllerManager}, {layout.SchedulerPort, render.Scheduler},
	} {
		probe, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", need.port))
		if err == nil {
			probe.Close()
			continue
		}
		// The kernel cuts names short. One of ours that was just exiting has no name at all.
		holder, known := holders()[need.port]
		if s.Started && strings.HasPrefix(need.user, holder.name) {
			continue
		}
		who := "another program"
		if known {
			who = fmt.Sprintf("%s (process %d)", holder.name, holder.pid)
		}
		problems = append(problems, failure("port-taken", "stop that program, or move it to another port",
			"port %d, which %s needs, is taken by %s", need.port, need.user, who)...)
	}
	return problems
}

type listener struct {
	name string
	pid  int
}

// listeners finds the process behind each TCP port that is listened on, as far as /proc shows it.
func listeners() map[int]listener {
	const listening = 10 // TCP_LISTEN
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // its replacement needs a kernel module
	v6, _ := proc.NetTCP6() //nolint:staticcheck // its replacement needs a kernel module
	ports := map[string]int{}
	for _, socket := range slices.Concat(v4, v6) {
		if socket.St == listening {
			ports[fmt.Sprintf("socket:[%d]", socket.Inode)] = int(socket.LocalPort)
		}
	}
	found := map[int]listener{}
	processes, _ := proc.AllProcs()
	for _, process := range processes {
		files, _ := process.FileDescriptorTargets()
		for _, file := range files {
			if port, ok := ports[file]; ok {
				name, _ := process.Comm()
				found[port] = listener{name, process.PID}
			}
		}
	}
	return found
}
