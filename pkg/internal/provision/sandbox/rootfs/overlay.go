package rootfs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// hiddenPaths are the machine's files that a host starts without: its identity, and whatever would make it
// look like a node already.
func hiddenPaths(host protocol.Host) []string {
	paths := append(slices.Collect(maps.Keys(volumes())),
		host.Store, executablePath, "/run", "/var/run", "/var/lock",
		"/etc/hostname", "/etc/hosts", "/etc/machine-id", "/etc/resolv.conf",
		"/etc/keelson", "/etc/kubernetes", "/etc/cni", "/etc/containerd", "/etc/crictl.yaml",
		"/opt/cni", "/opt/containerd", "/usr/libexec/kubernetes", "/root/.kube")
	for _, pattern := range []string{"/etc/systemd/system/keelson*", "/etc/systemd/system/*.wants/keelson*"} {
		units, _ := filepath.Glob(pattern)
		paths = append(paths, units...)
	}
	return paths
}

// layerPoints picks the mounts that need an overlay, parents first. An overlay shows only one file system,
// so each that holds programs or their settings gets its own.
func layerPoints(mountPoints, hidden []string) []string {
	system := []string{"/bin", "/etc", "/lib", "/lib32", "/lib64", "/nix", "/opt", "/sbin", "/usr"}
	points := []string{"/"}
	for _, point := range mountPoints {
		if enclosing(system, point) != "" && enclosing(hidden, point) == "" {
			points = append(points, point)
		}
	}
	slices.Sort(points)
	return slices.Compact(points)
}

// enclosing returns the innermost of dirs that is path or holds it, or "".
func enclosing(dirs []string, path string) string {
	found := ""
	for _, dir := range dirs {
		if len(dir) > len(found) && (dir == "/" || dir == path || strings.HasPrefix(path, dir+"/")) {
			found = dir
		}
	}
	return found
}

func machineMounts() ([]string, error) {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("list the machine's mounts: %w", err)
	}
	var points []string
	for _, m := range mounts {
		points = append(points, m.Mountpoint)
	}
	return points, nil
}

func mountOverlays(host protocol.Host, root string) error {
	mountPoints, err := machineMounts()
	if err != nil {
		return err
	}
	var hidden []string
	for _, path := range hiddenPaths(host) {
		if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			hidden = append(hidden, filepath.Join(parent, filepath.Base(path)))
		}
	}
	// Parents first: what is below a hidden directory needs no hiding of its own.
	slices.Sort(hidden)
	for _, point := range layerPoints(mountPoints, hidden) {
		// Containers have single files mounted, and a mount may be covered by a later one.
		if info, err := os.Stat(point); err != nil || !info.IsDir() {
			continue
		}
		own := slices.DeleteFunc(slices.Clone(hidden), func(path string) bool {
			return enclosing(mountPoints, filepath.Dir(path)) != point
		})
		dir := filepath.Join(host.Disk, "layers", url.PathEscape("root"+strings.TrimSuffix(point, "/")))
		if err := mountLayer(point, dir, filepath.Join(root, point), own); err != nil {
			return err
		}
	}
	return nil
}

// mountLayer mounts a writable view of lower on target, with its changes kept in dir.
func mountLayer(lower, dir, target string, hidden []string) error {
	upper, work := filepath.Join(dir, "upper"), filepath.Join(dir, "work")
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o700)); err != nil {
		return err
	}
	err := once(filepath.Join(dir, "prepared"), func() error {
		for _, path := range hidden {
			if err := whiteOut(lower, upper, path); err != nil {
				return fmt.Errorf("hide the machine's %s: %w; %s", path, err, diskAdvice)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	escape := strings.NewReplacer(`\`, `\\`, `,`, `\,`, `:`, `\:`).Replace
	// An index would tie the upper layer to inodes of the machine, which change with every package update.
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s,index=off,metacopy=off", escape(lower), escape(upper), escape(work))
	if err := mountNew("overlay", target, 0, options); err != nil {
		return fmt.Errorf("view the machine's %s: %w; %s", lower, err, diskAdvice)
	}
	return nil
}

const diskAdvice = "keep sandboxes on a local file system such as ext4 or XFS, not on an overlay or NFS"

// whiteOut hides a path of the machine, even one that comes to exist only later.
func whiteOut(lower, upper, path string) error {
	names := strings.Split(strings.TrimPrefix(strings.TrimPrefix(path, lower), "/"), "/")
	for _, name := range names[:len(names)-1] {
		lower, upper = filepath.Join(lower, name), filepath.Join(upper, name)
		if info, err := os.Lstat(upper); err == nil && !info.IsDir() {
			return nil
		}
		// The upper directory's owner and mode are what the host sees.
		var stat unix.Stat_t
		if err := unix.Stat(lower, &stat); err != nil {
			return err
		}
		if err := os.MkdirAll(upper, 0o700); err != nil {
			return err
		}
		if err := errors.Join(os.Chown(upper, int(stat.Uid), int(stat.Gid)), unix.Chmod(upper, stat.Mode&0o7777)); err != nil {
			return err
		}
	}
	if err := unix.Mknod(filepath.Join(upper, names[len(names)-1]), unix.S_IFCHR, 0); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
