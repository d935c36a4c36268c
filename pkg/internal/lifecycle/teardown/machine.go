package teardown

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/network/hostnet"
	"keelson.dev/keelson/pkg/internal/platform/process"
)

// unmountTimeout is how long a file system whose server is gone may hold up one round of unmounting.
const unmountTimeout = 15 * time.Second

// machine is what teardown reads and changes in the kernel and in systemd. Tests replace it.
type machine interface {
	mountPoints() ([]string, error)
	// detach tries to unmount each point, with all mounts below it.
	detach(points []string)

	processes() ([]process.Info, error)
	inspect(pid int) processDetails
	kill(ctx context.Context, id process.ID) error

	removeNetwork(podCIDR clusterinfo.Ranges) error
	removeCilium() error
	stopUnit(ctx context.Context, name string) error
}

// processDetails tells a process of this node from others of the same name.
type processDetails struct {
	executable string
	// commandLine has a zero byte after each argument.
	commandLine string
	// inOurMountNamespace is false for a node in a sandbox or container, which has the same paths as this one.
	inOurMountNamespace bool
}

// thisMachine is the machine that the program runs on.
type thisMachine struct{}

func (thisMachine) mountPoints() (points []string, err error) {
	mounts, err := mountinfo.GetMounts(nil)
	for _, mount := range mounts {
		points = append(points, mount.Mountpoint)
	}
	return points, err
}

// detach gives up waiting after unmountTimeout. The kernel first takes a mount off its table, and may then block on the
// mount's server until this process exits.
func (thisMachine) detach(points []string) {
	var calls sync.WaitGroup
	for _, point := range points {
		calls.Go(func() {
			// Stop propagation first. Otherwise unmounting a pod's view of a host directory would unmount the host's mounts in it.
			_ = unix.Mount("", point, "", unix.MS_SLAVE|unix.MS_REC, "")
			_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		})
	}
	done := make(chan struct{})
	go func() { calls.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(unmountTimeout):
	}
}

func (thisMachine) processes() ([]process.Info, error) { return process.List() }

func (thisMachine) inspect(pid int) processDetails {
	// A process that has just exited has no details, and then matches nothing.
	executable, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	commandLine, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	return processDetails{executable, string(commandLine), theirs == ours}
}

func (thisMachine) kill(ctx context.Context, id process.ID) error { return signalAndWait(ctx, id, 0) }

func (thisMachine) removeNetwork(podCIDR clusterinfo.Ranges) error { return hostnet.Remove(podCIDR) }

func (thisMachine) removeCilium() error { return hostnet.RemoveCilium() }

func (thisMachine) stopUnit(ctx context.Context, name string) error {
	return systemd.With(ctx, func(s systemd.Systemd) error { return s.Stop(ctx, name) })
}
