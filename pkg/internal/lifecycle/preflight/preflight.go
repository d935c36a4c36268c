// Package preflight finds every problem on a host that would stop or trouble a node, and reports them together, each with its fix. It
// writes no file. Its only lasting effect is to load the kernel modules that it looks for.
package preflight

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Subject describes the host and the node that will run on it.
type Subject struct {
	Layout layout.Layout
	Facts  facts.Facts
	Record nodestate.Record
	Now    time.Time
	// InstallSize is the room that this build takes in the data directory.
	InstallSize int64
	// Started is set when the node has been started and not stopped since, so its own components may hold its ports.
	Started bool
	// SELinux and EtcdUser say what the config and the profile ask of the host.
	SELinux, EtcdUser bool
	// NoOverlay is set when images are not kept on overlayfs in the data directory.
	NoOverlay bool
	// ProxyMode is the mode that kube-proxy's arguments ask for. It is empty if they name none, or if kube-proxy does not run.
	ProxyMode string
	// JustChecked skips checkOldPeers, which has to wait, because that check passed a moment ago.
	JustChecked bool
	// Ports are those that the node will listen on.
	Ports []render.Port
}

// Check is one named check of the host.
type Check struct {
	Name string
	Run  func(context.Context, Subject) health.Problems
}

// Checks lists every check.
func Checks() []Check {
	return []Check{
		{"other distributions", checkOwnership},
		{"programs", checkPrograms},
		{"kernel", checkKernel},
		{"cgroups", checkCgroups},
		{"disk", checkDisk},
		{"clock", checkClock},
		{"ports", checkPorts},
		{"address ranges", checkRanges},
		{"upstream DNS", checkResolver},
		{"firewall", checkFirewall},
		{"SELinux", checkSELinux},
		{"etcd's user", checkEtcdUser},
	}
}

// Run runs every check.
func Run(ctx context.Context, s Subject) health.Problems {
	if os.Geteuid() != 0 {
		return failure(health.CodeNotRoot, "run it with sudo", "a node and its checks need root")
	}
	// Run the checks concurrently, because some of them wait.
	found := make([]health.Problems, len(Checks()))
	var running sync.WaitGroup
	for i, check := range Checks() {
		running.Go(func() { found[i] = check.Run(ctx, s) })
	}
	running.Wait()
	return slices.Concat(found...)
}

func failure(code health.Code, fix, format string, args ...any) health.Problems {
	return health.Problems{{Code: code, Severity: health.Error, Message: fmt.Sprintf(format, args...), Fix: fix}}
}

func warning(code health.Code, fix, format string, args ...any) health.Problems {
	return health.Problems{{Code: code, Severity: health.Warning, Message: fmt.Sprintf(format, args...), Fix: fix}}
}

func checkOwnership(_ context.Context, s Subject) (problems health.Problems) {
	if foreign := nodestate.ForeignKubernetes(s.Layout); len(foreign) > 0 {
		problems = failure(health.CodeForeignKubernetes, "remove that distribution with its own tool, such as `kubeadm reset`; Keelson will not take its files over",
			"another Kubernetes has files on this host: %s", strings.Join(foreign, ", "))
	}
	if foreign := nodestate.ForeignData(s.Layout); len(foreign) > 0 {
		problems = append(problems, failure(health.CodeForeignData, "choose another dataDir, or move them; if they are a node's, restore "+s.Layout.Record,
			"the data directory has no record of a node, but holds %s", strings.Join(foreign, ", "))...)
	}
	return problems
}

func checkCgroups(_ context.Context, s Subject) (problems health.Problems) {
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids"} {
		if !slices.Contains(s.Facts.Controllers, controller) {
			fix := "add cgroup_enable=" + controller + " to the kernel's command line and reboot"
			if controller == "memory" {
				fix = "add `cgroup_enable=memory cgroup_memory=1` to the kernel's command line (on a Raspberry Pi, /boot/firmware/cmdline.txt) and reboot"
			}
			problems = append(problems, failure(health.CodeCgroupController, fix, "the %s cgroup controller is off", controller)...)
		}
	}
	if s.Facts.CgroupV1 {
		problems = append(problems, warning(health.CodeCgroupV1, "boot with systemd.unified_cgroup_hierarchy=1",
			"this host uses cgroup v1, which Kubernetes has deprecated")...)
	}
	return problems
}

func checkDisk(_ context.Context, s Subject) (problems health.Problems) {
	const roomForData = 512 << 20
	disk, dir := s.Facts.DataDisk, s.Layout.DataDir
	if disk.Overlay && !s.NoOverlay {
		problems = failure(health.CodeDataOnOverlay, "put dataDir on ext4 or XFS; in a container, mount a volume there; or set snapshotter to native",
			"%s is on overlayfs, which cannot hold containers' layers", dir)
	}
	if disk.NoExec {
		problems = append(problems, failure(health.CodeDataNoexec, "mount it with exec, or choose another dataDir", "%s is mounted noexec", dir)...)
	}
	if need := uint64(s.InstallSize + roomForData); !s.Record.Created && disk.Free < need {
		problems = append(problems, failure(health.CodeDiskSpace, "free some room, or choose another dataDir",
			"%s has %d MiB free, and a first boot needs %d MiB", dir, disk.Free>>20, need>>20)...)
	}
	return problems
}

// checkClock keeps a board without a battery from making a CA that expired decades ago.
func checkClock(_ context.Context, s Subject) health.Problems {
	const firstRelease = 2026
	if s.Now.Year() < firstRelease {
		return failure(health.CodeClock, "set the clock", "the clock says %s, which is before this program was written", s.Now.Format(time.DateOnly))
	}
	return nil
}

func checkRanges(_ context.Context, s Subject) (problems health.Problems) {
	// An existing cluster's ranges cannot change, so an overlap is only a warning there: refusing would just keep the node down.
	report, fix := failure, "set %s to a range that the host does not use"
	if s.Record.Created || s.Record.Joins() {
		fix = "%s cannot change; move the host's network"
	}
	if s.Record.Created {
		report = warning
	}
	var networks []facts.Route
	for _, address := range s.Facts.Network.Addresses {
		networks = append(networks, facts.Route{To: address.Prefix.Masked(), Link: address.Link})
	}
	for _, route := range s.Facts.Network.Routes {
		// Skip the node's own host-gw routes. Also skip very wide routes: VPNs route the halves of the address space in place of a
		// default route.
		ours := s.Record.Created && s.Record.FlannelBackend == clusterinfo.HostGW && route.Via.IsValid() && s.Record.PodCIDR.Contains(route.To.Addr())
		if route.To.Bits() >= 8 && !ours && !slices.Contains(networks, route) {
			networks = append(networks, route)
		}
	}
	type keyed struct {
		key    string
		prefix netip.Prefix
	}
	var ranges []keyed
	for i := range s.Record.PodCIDR {
		ranges = append(ranges, keyed{"podCIDR", s.Record.PodCIDR[i]}, keyed{"serviceCIDR", s.Record.ServiceCIDR[i]})
	}
	for _, own := range ranges {
		for _, network := range networks {
			switch {
			case !network.To.Overlaps(own.prefix):
			case s.Record.Created && !s.Record.HasFlannel() && network.To.Bits() >= own.prefix.Bits(): // a subnet of the cluster's own CNI
			case network.Via.IsValid() && network.To.Bits() < own.prefix.Bits():
				problems = append(problems, warning(health.CodeRangeShadowsRoute, "if hosts there matter, "+fmt.Sprintf(fix, own.key),
					"%s %s hides part of the route to %s on %s", own.key, own.prefix, network.To, network.Link)...)
			default:
				problems = append(problems, report(health.CodeRangeOverlap, fmt.Sprintf(fix, own.key),
					"%s %s overlaps the host's network %s on %s", own.key, own.prefix, network.To, network.Link)...)
			}
		}
	}
	return problems
}

func checkResolver(_ context.Context, s Subject) health.Problems {
	if len(s.Facts.Resolver.Upstreams(s.Record.ServiceCIDR)) > 0 {
		return nil
	}
	return warning(health.CodeNoUpstreamDNS, "if pods need outside names, set resolvConf to a file that names a DNS server",
		"%s names no DNS server that pods can reach: cluster names will resolve, outside names will not", s.Facts.Resolver.Source)
}

func atLeast(text string, major, minor, patch uint) bool {
	parsed, err := version.ParseGeneric(text)
	// An unparsable version passes. The feature probes still run.
	return err != nil || parsed.AtLeast(version.MajorMinor(major, minor).WithPatch(patch))
}
