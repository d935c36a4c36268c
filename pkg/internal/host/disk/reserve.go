// Package disk reserves space for etcd on a disk that pods can fill, and reports what has filled a disk.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/host/facts"
)

// Free space goes to whichever pod writes next, so etcd's space is held as blocks that are allocated to files. Some blocks lie past
// the end of etcd's database. The others are in a reserve, and move from there to the files that etcd needs next.

const (
	// segmentSize is the size of one file of etcd's log, rounded up. The last write to a segment can exceed that size by less than
	// overrun.
	segmentSize, overrun = 62 << 20, 6 << 20
	// headroom is how far the database can grow on a full disk before the next call of Keep.
	headroom = 64 << 20
	// step is how much space moves out of the reserve at a time, and so the most that a pod can take during a move.
	step = 1 << 20
	// With less than low free, etcd could not create its next segment if a pod kept writing.
	low = 4 * (segmentSize + overrun)
	// wantedFree is the space to keep free on a full disk for small files: etcd's own, and those needed to delete a volume.
	wantedFree = 32 << 20
	// A gift is space that the reserve sets free. If a pod has taken the last gift, the next gift waits this long.
	giftEvery = 30 * time.Second
)

// reserveFor returns the size of the reserve on a disk of the given size.
func reserveFor(size uint64) int64 { return min(max(int64(size/20), low/2), low) }

// Reserve keeps disk space for one etcd member. It is not safe for concurrent use.
type Reserve struct {
	// Data is etcd's directory. Dir is the reserve's directory, inside Data.
	Data, Dir string

	gift  int64
	given time.Time
}

func (r *Reserve) file() string { return filepath.Join(r.Dir, "blocks") }

// Keep allocates the space that etcd needs next. Call it every second while it reports isLow, and otherwise every few seconds. The
// caller sets failing while etcd keeps exiting.
func (r *Reserve) Keep(now time.Time, failing bool) (isLow bool, err error) {
	database, err := os.Stat(etcdlog.Database(r.Data))
	if err != nil {
		return false, nil // etcd has no data yet
	}
	found, err := facts.ReadDisk(r.Data)
	if err != nil {
		return false, err
	}
	segments := etcdlog.Segments(r.Data)
	if len(segments) == 0 {
		return false, nil
	}
	current := segments[len(segments)-1]
	roomInLog := r.allocate(current, sizeOf(current)+overrun)
	if found.Free >= low {
		r.gift = 0
		return false, errors.Join(roomInLog, r.releaseSegments(), r.allocate(etcdlog.Database(r.Data), database.Size()+headroom), r.fill(found))
	}
	errs := []error{roomInLog, r.holdSegments(), r.allocate(etcdlog.Database(r.Data), database.Size()+headroom/4), r.prepareSegments(database)}
	if failing && found.Free < segmentSize {
		errs = append(errs, forgoCopy(current))
	}
	if gift := nextGift(int64(found.Free), r.gift, now.Sub(r.given), failing); gift > 0 {
		r.gift, r.given = gift, now
		r.spend(gift)
	}
	return true, errors.Join(errs...)
}

// nextGift returns how much of the reserve to set free. The amount starts small, and grows only while no pod takes the freed space.
func nextGift(free, last int64, since time.Duration, failing bool) int64 {
	switch {
	case free >= wantedFree:
		return 0
	case last > 0 && free >= last/2 && since >= 3*time.Second:
		return min(2*last, wantedFree-free+step)
	case free < step && (failing || since >= giftEvery):
		return step
	}
	return 0
}

// fill grows the reserve, but only as far as the free space stays well above low.
func (r *Reserve) fill(found facts.Disk) error {
	has := sizeOf(r.file())
	size := min(reserveFor(found.Size), has+int64(found.Free)-low-facts.Spare/2)
	if size <= has {
		return nil
	} else if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(r.file(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	return supported(unix.Fallocate(int(file.Fd()), 0, has, size-has))
}

func sizeOf(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// supported drops the error of a file system that cannot preallocate, such as ZFS.
func supported(err error) error {
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}

// allocate gives a file blocks up to size, from the reserve if necessary. The file's length and content do not change.
func (r *Reserve) allocate(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // etcd has just renamed it
	} else if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil || stat.Blocks*512 >= size {
		return err
	} else if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); !errors.Is(err, unix.ENOSPC) {
		return supported(err)
	}
	for offset := int64(0); offset < size; {
		if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, step); err == nil {
			offset += step
		} else if !errors.Is(err, unix.ENOSPC) {
			return err
		} else if !r.spend(step) {
			return errors.New("the disk is full, and the reserve is used up")
		}
	}
	return nil
}

// prepareSegments creates and allocates the two files that etcd uses in turn for the next segment of its log. etcd opens them as they
// are, so they keep their blocks.
func (r *Reserve) prepareSegments(database fs.FileInfo) error {
	owner, _ := database.Sys().(*syscall.Stat_t)
	for _, name := range []string{"0.tmp", "1.tmp"} {
		path := filepath.Join(r.Data, "member/wal", name)
		if _, err := os.Lstat(path); err != nil {
			// Create the file under another name first, so that etcd never finds a file that it has no permission to open.
			made := filepath.Join(r.Data, "member/keelson-next-segment")
			if err := errors.Join(os.WriteFile(made, nil, 0o600), os.Chown(made, int(owner.Uid), int(owner.Gid))); err != nil {
				return err
			} else if err := unix.Renameat2(unix.AT_FDCWD, made, unix.AT_FDCWD, path, unix.RENAME_NOREPLACE); err != nil && !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
		// Keep the last of the reserve for the writes that deleting a volume needs.
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) == nil && r.left() < segmentSize-stat.Blocks*512+wantedFree && stat.Blocks*512 < segmentSize-step {
			return errors.New("the disk is full, and the reserve is nearly used up")
		} else if err := r.allocate(path, segmentSize); err != nil {
			return err
		}
	}
	return nil
}

// forgoCopy lets etcd start on a full disk after a torn write. etcd copies the whole segment before it cuts off the torn write, and
// exits if the copy does not fit. forgoCopy sends that copy to /dev/null.
func forgoCopy(segment string) error {
	whole, err := os.Stat(segment)
	if err != nil {
		return err
	} else if copied, err := os.Lstat(segment + ".broken"); err != nil || !copied.Mode().IsRegular() || copied.Size() >= whole.Size() {
		return nil // etcd has left no incomplete copy
	} else if err := os.Remove(segment + ".broken"); err != nil {
		return err
	}
	return os.Symlink(os.DevNull, segment+".broken")
}

// holdSegments hard-links each segment into the reserve, so that the reserve keeps the blocks when etcd deletes the segment.
func (r *Reserve) holdSegments() error {
	if err := os.MkdirAll(r.Dir, 0o700); err != nil {
		return err
	}
	for _, path := range etcdlog.Segments(r.Data) {
		_ = os.Link(path, filepath.Join(r.Dir, filepath.Base(path))) // already linked, or just deleted
	}
	return nil
}

func (r *Reserve) held() []string {
	entries, _ := os.ReadDir(r.Dir)
	var paths []string
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".wal" {
			paths = append(paths, filepath.Join(r.Dir, entry.Name()))
		}
	}
	return paths
}

func (r *Reserve) releaseSegments() (err error) {
	for _, path := range r.held() {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}

// spare lists the reserve's files that have blocks to give. A file with a second hard link is still in use by etcd.
func (r *Reserve) spare() []string {
	return slices.DeleteFunc(append(r.held(), r.file()), func(path string) bool {
		var stat unix.Stat_t
		return unix.Lstat(path, &stat) != nil || stat.Nlink > 1 || stat.Size == 0
	})
}

// left returns the disk's free space plus the space in the reserve.
func (r *Reserve) left() int64 {
	found, _ := facts.ReadDisk(r.Data)
	size := int64(found.Free)
	for _, path := range r.spare() {
		size += sizeOf(path)
	}
	return size
}

// spend frees up to size bytes of the reserve, and reports whether the reserve had any.
func (r *Reserve) spend(size int64) bool {
	return slices.ContainsFunc(r.spare(), func(path string) bool { return os.Truncate(path, max(0, sizeOf(path)-size)) == nil })
}
