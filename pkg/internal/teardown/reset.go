package teardown

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/network"
	"keelson.dev/keelson/pkg/internal/state"
)

// Reset stops the node and deletes it, the cluster's data included. It keeps the operator's own files:
// the config, image archives, manifests, volumes, and anything else in the data directory. If it is cut short, it can be run again.
func (n *Node) Reset(ctx context.Context) error {
	l := n.layout
	if err := n.Stop(ctx, false); err != nil {
		return err
	}
	doomed := []string{l.ContainerdState, l.RuncState, l.IPAMDir, l.ChildrenDir, l.SharedBinDir, l.SharedVolumesDir, l.PodKubeconfig, l.ControlSocket, l.LogDir, l.SysctlDropIn}
	// Without its record, what is in the data directory may be somebody else's.
	if state.HasData(l) {
		doomed = append(doomed, l.Owned()...)
	}
	if foreign := state.ForeignKubernetes(l); len(foreign) > 0 {
		n.logf("leaving another distribution's files and rules alone: %s", strings.Join(foreign, ", "))
	} else {
		if err := network.Remove(state.Installed(l).PodCIDR); err != nil {
			return fmt.Errorf("remove the node's network: %w", err)
		}
		if state.Installed(l).OtherCNI == cluster.Cilium {
			if err := network.RemoveCilium(); err != nil {
				return fmt.Errorf("remove what Cilium has left: %w", err)
			}
			doomed = append([]string{l.CiliumDropIn, filepath.Join(l.UsualCNIConfDir, "05-cilium.conflist"), filepath.Join(l.UsualCNIBinDir, "cilium-cni"), "/run/cilium"}, doomed...)
		}
		cached, _ := filepath.Glob(filepath.Join(l.CNICacheDir, "results", layout.NetworkName+"-*"))
		doomed = slices.Concat(cached, []string{l.KubeletDir, l.PodLogDir, l.PodLogLinkDir, l.StaticPodDir, l.PKIDir}, l.Kubeconfigs(), doomed, []string{l.RecordCopy})
	}
	for _, path := range doomed {
		if path == l.SharedVolumesDir {
			_ = os.Remove(path) // and not what is mounted where it leads
			continue
		} else if target, err := os.Readlink(path); err == nil && path != l.SharedBinDir {
			n.logf("%s is a link; what it leads to, %s, is kept", path, target)
		}
		if err := remove(path); err != nil {
			return fmt.Errorf("delete %s: %w", path, err)
		}
	}
	for _, dir := range []string{l.ImagesDir, l.ManifestsDir, l.VolumesDir, l.DataDir, l.KubeconfigDir} {
		_ = unix.Rmdir(dir) // only if nothing of the operator's is in it
	}
	if kept, _ := os.ReadDir(l.VolumesDir); len(kept) > 0 {
		n.logf("the volumes in %s are kept", l.VolumesDir)
	}
	return nil
}

// remove deletes a tree without reaching into anything that is mounted in it or linked from it. If the
// tree is itself a mount, the operator has placed it there: it is emptied and stays.
func remove(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	dir, err := filepath.EvalSymlinks(path)
	if err != nil {
		return os.Remove(path) // a link to nothing
	}
	if err := unmountBelow(dir); err != nil {
		return err
	}
	if !info.IsDir() {
		return os.Remove(path)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	if err := os.Remove(dir); !errors.Is(err, unix.EBUSY) {
		return err
	}
	return nil
}

// unmountBelow returns nil only when nothing is mounted below dir any more.
func unmountBelow(dir string) error {
	for before := -1; ; {
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
			return !strings.HasPrefix(m.Mountpoint, dir+"/"), false
		})
		if err != nil || len(mounts) == 0 {
			return err
		}
		if len(mounts) == before {
			return fmt.Errorf("cannot unmount %s; unmount it, and run this again", mounts[0].Mountpoint)
		}
		before = len(mounts)
		slices.SortFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
		for _, mount := range mounts {
			// Cut off first, or unmounting a pod's view of a host directory would unmount what the host has in it.
			_ = unix.Mount("", mount.Mountpoint, "", unix.MS_SLAVE|unix.MS_REC, "")
			_ = unix.Unmount(mount.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		}
	}
}
