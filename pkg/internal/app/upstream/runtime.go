package upstream

import (
	"context"
	"flag"
	"os"
	"syscall"

	containerd "github.com/containerd/containerd/v2/cmd/containerd/command"
	"k8s.io/component-base/cli"
	kubelet "k8s.io/kubernetes/cmd/kubelet/app"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// podFiles is the limit of open files that containers inherit from containerd. Many programs never raise their own limit.
const podFiles = 1 << 20

func runContainerd() int {
	var limit syscall.Rlimit
	// Without the right to raise the hard limit, take all of it.
	if syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: podFiles, Max: podFiles}) != nil && syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit.Max, Max: limit.Max})
	}
	return report(containerd.App().Run(context.Background(), os.Args))
}

func runKubelet() int {
	// cAdvisor asks containerd which pod a cgroup belongs to. It ignores the kubelet's runtime endpoint, and the kubelet no longer
	// offers cAdvisor's flag.
	if err := flag.Set("containerd", layout.New("").ContainerdSocket); err != nil {
		return report(err)
	}
	return cli.Run(kubelet.NewKubeletCommand(context.Background()))
}
