package preflight

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// nftProbe uses each nftables feature that kube-proxy and the pod network need.
const nftProbe = `table ip probe {
	chain nat { type nat hook postrouting priority srcnat; masquerade; }
	chain pre { type nat hook prerouting priority dstnat; fib daddr type local numgen random mod 2 0 dnat to 192.0.2.1; }
	chain filter { type filter hook forward priority 0; ct state new reject; }
}
`

// bridgeProbe uses the features of the rules that tie each pod to its addresses.
const bridgeProbe = `table bridge probe {
	chain pre { type filter hook prerouting priority filter; iifname "a" arp saddr ip 192.0.2.1 accept; }
}
`

func checkPrograms(ctx context.Context, s Subject) (problems health.Problems) {
	packages := map[string]string{"nft": "nftables", "mount": "util-linux (Debian: mount)", "umount": "util-linux (Debian: mount)"}
	for _, program := range facts.Programs() {
		if facts.Find(s.Facts.Path, program) == "" {
			problems = append(problems, failure(health.CodeProgramMissing, "install the package "+packages[program], "the program %s is missing", program)...)
		}
	}
	for _, program := range map[string][]string{"iptables": {"iptables"}, "ipvs": {"iptables", "ipset"}}[s.ProxyMode] {
		if facts.Find(s.Facts.Path, program) == "" {
			problems = append(problems, failure(health.CodeProgramMissing, "install the package "+program+", or take --proxy-mode out of kubeProxy.extraArgs",
				"the program %s is missing, which kube-proxy needs in %s mode", program, s.ProxyMode)...)
		}
	}
	if nft := facts.Find(s.Facts.Path, "nft"); nft != "" {
		out, _ := exec.CommandContext(ctx, nft, "--version").Output()
		if words := strings.Fields(string(out)); len(words) > 1 && !atLeast(words[1], 1, 0, 1) {
			problems = append(problems, failure(health.CodeProgramTooOld, "upgrade the package nftables, or move to a later release of the distribution", "nft is %s, and kube-proxy needs v1.0.1", words[1])...)
		}
	}
	return problems
}

func checkKernel(ctx context.Context, s Subject) (problems health.Problems) {
	if !atLeast(s.Facts.Kernel, 5, 13, 0) {
		problems = failure(health.CodeKernelTooOld, "upgrade the kernel, or move to a later release of the distribution", "the kernel is %s, and kube-proxy's nftables mode needs 5.13", s.Facts.Kernel)
	}
	missing := func(module string, err error) {
		if err != nil {
			problems = append(problems, failure(health.CodeKernelFeature,
				"run `modprobe "+module+"`; if that fails, install the kernel's extra modules (Ubuntu: linux-modules-extra) or another kernel",
				"the kernel lacks %s: %v", module, err)...)
		}
	}
	// withModule loads a module if its probe fails. The kernel loads the other modules by itself when they are first used.
	withModule := func(module string, probe func() error) {
		if modprobe := facts.Find(s.Facts.Path, "modprobe"); modprobe != "" && probe() != nil {
			_ = exec.CommandContext(ctx, modprobe, module).Run()
		}
		missing(module, probe())
	}
	withModule("overlay", func() error {
		if known, _ := os.ReadFile("/proc/filesystems"); !strings.Contains(string(known), "\toverlay\n") && !s.NoOverlay {
			return errors.New("/proc/filesystems does not list it")
		}
		return nil
	})
	withModule("br_netfilter", func() error {
		_, err := os.Stat("/proc/sys/net/bridge/bridge-nf-call-iptables")
		return err
	})

	err := inScratchNetwork(func() {
		missing("bridge", netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge"}}))
		missing("veth", netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "a"}, PeerName: "b"}))
		if s.Record.FlannelBackend == clusterinfo.VXLAN {
			missing("vxlan", netlink.LinkAdd(&netlink.Vxlan{LinkAttrs: netlink.LinkAttrs{Name: "vxlan"}, VxlanId: 1}))
		}
		if nft := facts.Find(s.Facts.Path, "nft"); nft != "" {
			rules, features := nftProbe, "nat, fib, numgen and reject"
			if s.Record.HasFlannel() {
				rules, features = rules+bridgeProbe, features+", and for bridges (CONFIG_NF_TABLES_BRIDGE)"
			}
			probe := exec.CommandContext(ctx, nft, "-f", "-")
			probe.Stdin = strings.NewReader(rules)
			if out, err := probe.CombinedOutput(); err != nil {
				missing("nf_tables", fmt.Errorf("nft cannot load rules with %s: %w: %s", features, err, strings.TrimSpace(string(out))))
			}
		}
	})
	if err != nil {
		problems = append(problems, failure(health.CodeKernelFeature, "in a container, run it privileged", "cannot make a network namespace: %v", err)...)
	}
	return problems
}

// inScratchNetwork runs probe in a network namespace that vanishes afterwards.
func inScratchNetwork(probe func()) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- func() error {
			home, err := netns.Get()
			if err != nil {
				return err
			}
			defer home.Close()
			scratch, err := netns.New()
			if err != nil {
				return err
			}
			defer scratch.Close()
			probe()
			// A thread that cannot return stays locked, and ends with this goroutine.
			if err := netns.Set(home); err != nil {
				return err
			}
			runtime.UnlockOSThread()
			return nil
		}()
	}()
	return <-result
}
