// Package upgrade installs a new build on a node, checks that the node may run it, and rolls an upgrade through a whole
// cluster. The launcher does the switch from one build to the other.
package upgrade

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Node holds the versions that decide whether a node may be upgraded.
type Node struct {
	Role clusterinfo.Role
	// Runs is the committed build, and Base the one that runs etcd and the kubelet.
	Runs, Base version.Info
	Skew       clusterinfo.Skew
}

// Here reads the versions of the node on this host from its files.
func Here(l layout.Layout) Node {
	return Node{Role: nodestate.Installed(l).Role, Runs: launcher.Current(l).Info, Base: launcher.Base(l), Skew: nodestate.LoadView(l).Skew}
}

// Describe names a build for people.
func Describe(build version.Info) string {
	return fmt.Sprintf("%s (build %s, Kubernetes %s)", build.Version, build.Build, build.Kubernetes)
}

// BuildOf returns what a node reports to the cluster. held is the previous build, which stays until the upgrade is committed.
func BuildOf(build, held version.Info) clusterinfo.Build {
	return clusterinfo.Build{ID: build.Build, Version: build.Version, Kubernetes: build.Kubernetes, Platform: build.Platform, Held: held.Kubernetes}
}

// Check refuses an upgrade that could lose data or would break the version skew policy. It ignores versions that are unknown.
func (n Node) Check(to version.Info) error {
	minor, from, server := clusterinfo.Minor(to.Kubernetes), clusterinfo.Minor(n.Base.Kubernetes), n.Role == clusterinfo.Server
	etcd, fromEtcd := clusterinfo.Minor(to.Etcd), clusterinfo.Minor(n.Base.Etcd)
	switch {
	case clusterinfo.IsDowngrade(n.Runs.Version, to.Version) || clusterinfo.IsDowngrade(n.Runs.Kubernetes, to.Kubernetes) || server && etcd < fromEtcd:
		return fmt.Errorf("%s with etcd %s is a downgrade from %s with etcd %s; only `keelson rollback` goes back", Describe(to), to.Etcd, Describe(n.Runs), n.Runs.Etcd)
	case from != 0 && clusterinfo.SkipsMinor(from, minor) && n.Base.Build != n.Runs.Build:
		return fmt.Errorf("the upgrade to Kubernetes %s is not committed; run `keelson upgrade commit` first", n.Runs.Kubernetes)
	case from != 0 && clusterinfo.SkipsMinor(from, minor):
		return fmt.Errorf("going from Kubernetes %s to %s skips a minor version; upgrade to one with v1.%d first", n.Base.Kubernetes, to.Kubernetes, from+1)
	case server && fromEtcd != 0 && clusterinfo.SkipsMinor(fromEtcd, etcd):
		return fmt.Errorf("going from etcd %s to %s skips a minor version; upgrade to a build between them first", n.Base.Etcd, to.Etcd)
	case n.Skew.API == 0 || minor == from:
		return nil
	case !server && clusterinfo.KubeletTooNew(minor, n.Skew.API):
		return fmt.Errorf("a kubelet of %s would be ahead of a server's API, which is v1.%d; upgrade and commit every server first", to.Kubernetes, n.Skew.API)
	case server && clusterinfo.SkipsMinor(n.Skew.API, minor):
		return fmt.Errorf("another server still offers Kubernetes v1.%d; upgrade and commit it first", n.Skew.API)
	case server && clusterinfo.KubeletTooOld(n.Skew.Kubelet, minor):
		return fmt.Errorf("a kubelet of v1.%d would be too far behind %s; upgrade the agents first", n.Skew.Kubelet, to.Kubernetes)
	}
	return nil
}

// skewPatience is twice as long as it takes a node to hear of another node's upgrade or commit.
const skewPatience = 15 * time.Second

// checkWithPatience is Check, but it waits if only other nodes' versions are in the way: they may have just been upgraded.
func checkWithPatience(ctx context.Context, here func() Node, to version.Info) (refusal error) {
	_ = wait.PollUntilContextTimeout(ctx, time.Second/4, skewPatience, true, func(context.Context) (bool, error) { // if time runs out, the last refusal stands
		node := here()
		refusal = node.Check(to)
		node.Skew = clusterinfo.Skew{}
		return refusal == nil || node.Check(to) != nil, nil
	})
	return refusal
}

// CheckCommit refuses the second step of a minor upgrade until every server has taken the first.
func (n Node) CheckCommit() error {
	if n.Base.Build == n.Runs.Build {
		return errors.New("there is nothing to commit: only a server's upgrade to a new minor version has a second step")
	} else if n.Skew.Installed != 0 && n.Skew.Installed < clusterinfo.Minor(n.Runs.Kubernetes) {
		return fmt.Errorf("a server still has Kubernetes v1.%d; upgrade every server before you commit any", n.Skew.Installed)
	}
	return nil
}

// Probe runs an installed build to learn its versions.
func Probe(ctx context.Context, l layout.Layout, id string) (info version.Info, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, launcher.Path(l, id), "version", "-o", "json")
	command.WaitDelay = time.Second
	out, err := command.Output()
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		return info, fmt.Errorf("it could not be run: it is no program for %s/%s", runtime.GOOS, runtime.GOARCH)
	case err != nil:
		return info, fmt.Errorf("it could not be run: %w", err)
	case json.Unmarshal(out, &info) != nil || info.Build != id || clusterinfo.Minor(info.Kubernetes) == 0:
		return info, errors.New("it does not say which version it is")
	}
	return info, nil
}

// Preview has an installed build print what it would change, with the supervisor's flags and environment.
func Preview(ctx context.Context, l layout.Layout, id string, w io.Writer) error {
	var said bytes.Buffer
	command := exec.CommandContext(ctx, launcher.Path(l, id), "__plan", "--diff")
	command.Stdout, command.Stderr = w, &said
	if args, env := supervise.Invocation(l.Lock); len(args) >= 2 && clusterinfo.Role(args[1]).Valid() {
		command.Args, command.Env, command.Dir = append(command.Args, args[2:]...), env, fmt.Sprintf("/proc/%d/cwd", supervise.Holder(l.Lock))
	}
	if err := command.Run(); err != nil {
		return fmt.Errorf("the build %s cannot plan this node (%w):\n%s", id, err, bytes.TrimSpace(said.Bytes()))
	}
	return nil
}
