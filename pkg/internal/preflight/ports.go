package preflight

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/prometheus/procfs"

	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
)

func checkPorts(ctx context.Context, s Subject) (problems health.Problems) {
	if s.Running {
		return nil
	}
	for _, need := range []struct {
		port int
		user string
	}{
		{layout.EtcdClientPort, "etcd"}, {layout.EtcdPeerPort, "etcd"},
		{layout.APIPort, "kube-apiserver"}, {layout.BalancerPort, "the local balancer"},
		{layout.KubeletHealthPort, "the kubelet"}, {layout.KubeletPort, "the kubelet"},
		{layout.ProxyMetricsPort, "kube-proxy"}, {layout.ProxyHealthPort, "kube-proxy"},
		{layout.ControllerManagerPort, "kube-controller-manager"}, {layout.SchedulerPort, "kube-scheduler"},
	} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf(":%d", need.port))
		if err == nil {
			listener.Close()
			continue
		}
		problems = append(problems, failure("port-taken", "stop that program, or move it to another port",
			"port %d, which %s needs, is taken by %s", need.port, need.user, listenerOf(need.port))...)
	}
	return problems
}

// listenerOf names the process that listens on a TCP port.
func listenerOf(port int) string {
	const (
		unknown   = "another program"
		listening = 10 // TCP_LISTEN
	)
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return unknown
	}
	v4, _ := proc.NetTCP()
	v6, _ := proc.NetTCP6()
	processes, _ := proc.AllProcs()
	for _, socket := range slices.Concat(v4, v6) {
		if socket.LocalPort != uint64(port) || socket.St != listening {
			continue
		}
		for _, process := range processes {
			if files, _ := process.FileDescriptorTargets(); slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
				name, _ := process.Comm()
				return fmt.Sprintf("%s (process %d)", name, process.PID)
			}
		}
	}
	return unknown
}
