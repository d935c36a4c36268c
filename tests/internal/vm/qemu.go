package vm

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
)

const qemuProgram = "qemu-system-x86_64"

// With AVX, Go copies memory several times faster than with the string
// instructions that it uses on older models. A fifth level of page tables only
// lengthens each emulated walk.
const emulatedCPU = "max,la57=off"

// A panic reboots at once, which -no-reboot turns into the end of QEMU. The
// timer check misfires on a busy host, and the crypto self-tests only cost time.
// Unless told to trust the TSC, an emulated kernel falls back to the HPET, and
// every reading of the clock goes through a device. With fine timers, the
// 20-microsecond naps of each Go runtime leave an emulated CPU time for little else.
const kernelArgs = "root=/dev/vda rootfstype=ext4 rw console=ttyS0 loglevel=5 panic=-1 " +
	"highres=off nohz=off tsc=reliable no_timer_check cryptomgr.notests mitigations=off systemd.log_color=0"

func (g *Guest) qemuArgs(sshPort int) []string {
	accel, cpu, cpus := "kvm", "host", "2"
	var clock []string
	if g.emulated {
		// Two CPUs on two threads can run stale code while the kernel patches
		// itself (QEMU 7.2), and on one thread they spend half their time
		// waiting for each other.
		accel, cpu, cpus = "tcg", emulatedCPU, "1"
		// While the guest computes, its clock counts a nanosecond an instruction. That scales
		// every time-out in it, also the API server's own, to what the host can give.
		clock = []string{"-icount", "shift=0"}
	}
	return append(clock,
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
		"-machine", "q35", "-accel", accel, "-cpu", cpu, "-smp", cpus, "-m", "4G",
		"-kernel", g.image("vmlinuz"), "-initrd", g.image("initrd"), "-append", kernelArgs+" "+g.KernelArgs,
		"-chardev", "file,id=console,append=on,path="+qemuValue(g.work(consoleFile)), "-serial", "chardev:console",
		// writeback passes the guest's flushes on; unsafe would leave qcow2's
		// tables in QEMU's memory, where Kill loses them.
		"-drive", "if=virtio,format=qcow2,cache=writeback,file="+qemuValue(g.work(overlayFile)),
		"-drive", "if=virtio,format=raw,readonly=on,file="+qemuValue(g.work(transferFile)),
		// With IPv6 on, QEMU would advertise itself as a default router.
		"-netdev", fmt.Sprintf("user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:%d-10.0.2.15:22", sshPort),
		"-device", "virtio-net-pci,netdev=net,romfile=",
	)
}

// kvmUsable reports whether KVM is both accessible and backed by hardware. Some
// cloud hosts offer a paravirtual /dev/kvm, made for specially built kernels.
func kvmUsable() bool {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return false
	}
	_ = device.Close()
	cpuinfo, err := os.ReadFile("/proc/cpuinfo")
	words := strings.Fields(string(cpuinfo))
	return err == nil && (slices.Contains(words, "vmx") || slices.Contains(words, "svm"))
}

// qemuValue escapes the commas that would end a value in an option list.
func qemuValue(s string) string { return strings.ReplaceAll(s, ",", ",,") }

func freePort() (int, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, fmt.Errorf("find a free port for SSH: %w", err)
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
