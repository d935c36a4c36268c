package gctune

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// RunFrom has the process take its code and constants from an exact copy of its executable. Two files share no page,
// so a supervisor that was started from any file but the installed one would keep a second copy of all that in memory.
// Executing the copy would do the same, at the price of a second start.
func RunFrom(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	self, selfErr := os.Stat(payload.Self)
	other, otherErr := file.Stat()
	if err := errors.Join(selfErr, otherErr); err != nil || os.SameFile(self, other) {
		return err
	} else if self.Size() != other.Size() {
		return fmt.Errorf("%s is no copy of the running file", path)
	}
	// A position-independent executable has changed some of the pages that are read-only now.
	if header, err := elf.NewFile(file); err != nil || header.Type != elf.ET_EXEC || header.Section(".dynamic") != nil {
		return err
	}
	name, nameErr := os.Readlink(payload.Self)
	process, processErr := procfs.Self()
	if err := errors.Join(nameErr, processErr); err != nil {
		return err
	}
	mappings, err := process.ProcMaps()
	if err != nil {
		return err
	}
	for _, m := range mappings {
		if m.Pathname != name || m.Perms.Write {
			continue
		}
		protection := uintptr(unix.PROT_READ)
		if m.Perms.Execute {
			protection |= unix.PROT_EXEC
		}
		// The kernel swaps the mapping in one step, and refuses before it has taken the old one away.
		if _, _, errno := syscall.Syscall6(unix.SYS_MMAP, m.StartAddr, m.EndAddr-m.StartAddr, protection, unix.MAP_PRIVATE|unix.MAP_FIXED, file.Fd(), uintptr(m.Offset)); errno != 0 {
			return fmt.Errorf("map %s: %w", path, errno)
		}
	}
	return nil
}
