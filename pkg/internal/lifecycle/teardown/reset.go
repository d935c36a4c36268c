package teardown

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/wellknown"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Each command in this file can be run again if it is interrupted.

// Clear stops the node, and leaves the host as a reboot would: without its mounts, links and rules, and with all its data.
func (n *Node) Clear(ctx context.Context) error {
	if err := n.Stop(ctx, true); err != nil {
		return err
	}
	return n.clear(ctx)
}

func (n *Node) clear(ctx context.Context) error {
	l, record := n.layout, nodestate.Installed(n.layout)
	if err := wellknown.UnlinkSockets(ctx, l); err != nil {
		return err
	} else if err := n.delete(l.ContainerdState, l.RuncState, l.IPAMDir, l.ChildrenDir, l.PodKubeconfig, l.ControlSocket); err != nil {
		return err
	}
	n.unlink(l.SharedBinDir, l.SharedVolumesDir)
	if foreign := nodestate.ForeignKubernetes(l); len(foreign) > 0 {
		n.log.Info(fmt.Sprintf("leaving another distribution's files and rules alone: %s", strings.Join(foreign, ", ")))
		return nil
	}
	if dir, err := filepath.EvalSymlinks(l.KubeletDir); err == nil {
		if err := n.unmountBelow(dir); err != nil {
			return err
		}
	}
	if err := n.machine.removeNetwork(record.PodCIDR); err != nil {
		return fmt.Errorf("remove the node's network: %w", err)
	}
	if record.OtherCNI == clusterinfo.Cilium {
		if err := n.machine.removeCilium(); err != nil {
			return fmt.Errorf("remove what Cilium has left: %w", err)
		} else if err := n.delete(filepath.Join(filepath.Dir(l.RunDir), "cilium")); err != nil {
			return err
		}
	}
	if record.CgroupDriver != facts.SystemdDriver {
		return nil
	}
	return n.machine.stopUnit(ctx, "kubepods.slice")
}

// SetAsideImages stops the node, and gives containerd an empty directory. Volumes stay.
func (n *Node) SetAsideImages(ctx context.Context) error {
	if err := n.Stop(ctx, true); err != nil {
		return err
	} else if err := n.delete(n.layout.ContainerdState, n.layout.RuncState, n.layout.IPAMDir); err != nil {
		return err
	}
	aside, err := nodestate.SetAside(n.layout.ContainerdRoot)
	if aside != "" {
		n.log.Info(fmt.Sprintf("containerd's old data is set aside in %s; delete that when you no longer need it", aside))
	}
	return err
}

// Reset stops the node and deletes it, the cluster's data included. It keeps the config and, unless told to purge,
// the operator's image archives, manifests, volumes, snapshots and audit logs. Anything else in the data directory stays.
func (n *Node) Reset(ctx context.Context, purge bool) error {
	l := n.layout
	if err := n.Stop(ctx, false); err != nil {
		return err
	} else if err := n.clear(ctx); err != nil {
		return err
	}
	doomed := []string{l.LogDir, l.SysctlDropIn, l.SharedCNIConfig}
	// Without the node's record, the files in the data directory may be somebody else's.
	if nodestate.HasData(l) {
		doomed = slices.Concat(doomed, []string{l.WorkDir, l.PendingDir}, l.Owned())
		if nodestate.KeyIsUnused(l) {
			n.unlink(l.RecoveryKey)
		} else if _, err := os.Stat(l.RecoveryKey); err == nil && !purge {
			n.log.Info(fmt.Sprintf("the recovery key is kept, since snapshots need it: %s", l.RecoveryKey))
		}
	}
	if len(nodestate.ForeignKubernetes(l)) == 0 {
		if nodestate.Installed(l).OtherCNI == clusterinfo.Cilium {
			doomed = append([]string{l.CiliumDropIn, filepath.Join(l.UsualCNIConfDir, "05-cilium.conflist"), filepath.Join(l.UsualCNIBinDir, "cilium-cni")}, doomed...)
		}
		cached, _ := filepath.Glob(filepath.Join(l.CNICacheDir, "results", layout.NetworkName+"-*"))
		doomed = slices.Concat(cached, []string{l.KubeletDir, l.PodLogDir, l.PodLogLinkDir, l.StaticPodDir, l.PKIDir}, l.Kubeconfigs(), doomed, []string{l.RecordCopy})
		if purge {
			if err := n.purge(l.AuditLogDir); err != nil {
				return err
			}
		}
	}
	if purge && nodestate.HasData(l) {
		if err := n.purge(n.kept()...); err != nil {
			return err
		}
	}
	n.unlink(l.UnitBinDir)
	if err := n.delete(doomed...); err != nil {
		return err
	}
	// These directories are removed only if they are empty.
	if errors.Is(unix.Rmdir(l.VolumesDir), unix.ENOTEMPTY) && !purge {
		n.log.Info(fmt.Sprintf("the volumes in %s are kept", l.VolumesDir))
	}
	for _, dir := range []string{l.ImagesDir, l.ManifestsDir, l.DataDir, l.KubeconfigDir, l.AuditLogDir} {
		_ = unix.Rmdir(dir)
	}
	return nil
}

// Uninstall resets the node, if there is one, and deletes the rest of what the engine and the install script have written. With
// purge it also deletes the config, and whatever an earlier reset has kept.
func (n *Node) Uninstall(ctx context.Context, purge bool) error {
	return n.uninstall(ctx, purge, n.layout.DataDir == config.DefaultDataDir)
}

func (n *Node) uninstall(ctx context.Context, purge, dataDirIsDefault bool) error {
	l := n.layout
	switch {
	case nodestate.HasNode(l):
		if err := n.Reset(ctx, purge); err != nil {
			return err
		}
	case purge && dataDirIsDefault:
		if err := n.purge(n.kept()...); err != nil {
			return err
		}
		_ = unix.Rmdir(l.DataDir)
	case purge:
		n.log.Info(fmt.Sprintf("%s holds no node, so what is in it may be somebody else's, and is kept", l.DataDir))
	}
	if purge {
		if err := n.purge(l.ConfDir); err != nil {
			return err
		}
	}
	return n.delete(l.LogDir, l.LogDir+"-server.log", l.LogDir+"-agent.log", l.RunDir)
}

// kept lists what a reset leaves in the data directory, unless it is told to purge.
func (n *Node) kept() []string {
	l := n.layout
	return append([]string{l.VolumesDir, l.ImagesDir, l.ManifestsDir, l.SnapshotsDir}, nodestate.RecoveryKeys(l)...)
}

// unlink removes the node's own symlinks. Unlike delete, it unmounts nothing below their targets.
func (n *Node) unlink(paths ...string) {
	for _, path := range paths {
		_ = unix.Unlink(path)
	}
}
