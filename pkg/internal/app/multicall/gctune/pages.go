package gctune

import (
	"debug/elf"
	"os"

	"golang.org/x/sys/unix"
)

// ReleaseCode unmaps the pages of code and constants that the process has touched so far. A start runs every package's
// initializer, and never needs most of those pages again. The kernel maps a page again when it is used.
func ReleaseCode() {
	program, err := elf.Open("/proc/self/exe")
	if err != nil {
		return
	}
	defer program.Close()
	page := uint64(os.Getpagesize())
	for _, segment := range program.Progs {
		// Only a segment that was never writable is sure to equal the file. A position-independent program is at another address.
		if start := (segment.Vaddr + page - 1) / page * page; program.Type == elf.ET_EXEC && segment.Type == elf.PT_LOAD && segment.Flags&elf.PF_W == 0 && segment.Memsz > 2*page {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(start), uintptr((segment.Vaddr+segment.Memsz)/page*page-start), unix.MADV_DONTNEED) // it only saves memory
		}
	}
}
