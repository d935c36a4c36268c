package guard

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/cgroup"
)

// ownSysctls lists the prefixes of the sysctls that each namespace has for itself. All other sysctls belong to the machine.
func ownSysctls() []string {
	return []string{"net/", "fs/mqueue/", "kernel/shm", "kernel/msg", "kernel/sem", "kernel/hostname", "kernel/domainname", "kernel/ns_last_pid"}
}

// ProtectSysctls makes every write to one of the machine's sysctls fail in a new group, for as long as the group exists.
func ProtectSysctls(group cgroup.Group) error {
	path, found := group.Unified()
	if !found {
		return errors.New("the machine has no cgroup2; mount it at " + cgroup.Root + "/unified")
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "keelson_sandbox", Type: ebpf.CGroupSysctl, Instructions: sysctlFilter(), License: "Apache-2.0"})
	if err != nil {
		return fmt.Errorf("%w; the kernel needs CONFIG_CGROUP_BPF", err)
	}
	defer program.Close()
	// With this flag, a program further down runs as well as this one, and not in its place.
	return link.RawAttachProgram(link.RawAttachProgramOptions{Target: int(dir.Fd()), Program: program, Attach: ebpf.AttachCGroupSysctl, Flags: unix.BPF_F_ALLOW_MULTI})
}

// sysctlFilter returns 1, which allows, for a read and for a name among ownSysctls. It returns 0 for the rest.
func sysctlFilter() asm.Instructions {
	const nameSize = 32 // on the stack; a longer name is cut short
	code := asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, 0, asm.Word), // the context's first field says whether it is a write
		asm.JEq.Imm(asm.R2, 0, "allow"),
		asm.Mov.Imm(asm.R2, 0),
	}
	for at := int16(-nameSize); at < 0; at += 8 {
		code = append(code, asm.StoreMem(asm.RFP, at, asm.R2, asm.DWord))
	}
	code = append(code, asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, -nameSize), asm.Mov.Imm(asm.R3, nameSize), asm.Mov.Imm(asm.R4, 0), asm.FnSysctlGetName.Call())
	prefixes := ownSysctls()
	for i, prefix := range prefixes {
		start := len(code)
		for at, letter := range []byte(prefix) {
			code = append(code, asm.LoadMem(asm.R2, asm.RFP, int16(at-nameSize), asm.Byte), asm.JNE.Imm(asm.R2, int32(letter), fmt.Sprint("try", i+1)))
		}
		code = append(code, asm.Ja.Label("allow"))
		code[start] = code[start].WithSymbol(fmt.Sprint("try", i))
	}
	return append(code,
		asm.Mov.Imm(asm.R0, 0).WithSymbol(fmt.Sprint("try", len(prefixes))), asm.Return(),
		asm.Mov.Imm(asm.R0, 1).WithSymbol("allow"), asm.Return())
}
