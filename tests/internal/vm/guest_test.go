//go:build vm

package vm_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/vm"
)

func TestGuest(t *testing.T) {
	image := os.Getenv("VM_IMAGE")
	if image == "" {
		t.Fatal("VM_IMAGE is not set; point it at a directory built by scripts/vm-image.sh")
	}
	ctx := t.Context()
	if deadline, ok := t.Deadline(); ok {
		// Fail with the console before the test binary panics without it.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-15*time.Second))
		defer cancel()
	}
	guest, err := vm.New(image, filepath.Join(t.TempDir(), "odd, 100% name"))
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("serial console:\n%s", guest.Console())
		}
		must(t, guest.Close())
	})
	must(t, guest.Boot(ctx))
	t.Logf("emulated: %v", guest.Emulated())

	expect := func(t *testing.T, want string, args ...string) {
		t.Helper()
		out, err := guest.Command(ctx, args...).CombinedOutput()
		if err != nil || string(out) != want {
			t.Errorf("%q printed %q (error: %v), want %q", args, out, err, want)
		}
	}

	t.Run("system", func(t *testing.T) {
		expect(t, "running\n", "systemctl", "is-system-running", "--wait")
		expect(t, "cgroup2fs\n", "stat", "-f", "-c", "%T", "/sys/fs/cgroup")
		expect(t, "guest\n", "uname", "-n")
		expect(t, "", "ip", "-4", "route", "show", "default")
		expect(t, "", "ip", "-6", "route", "show", "default")
		expect(t, "", "cat", "/etc/resolv.conf")
		expect(t, "", "modprobe", "--all", "overlay", "bridge", "br_netfilter", "veth",
			"nft_chain_nat", "nft_nat", "nft_masq", "nft_fib_ipv4", "nft_numgen", "nft_reject_ipv4")
	})

	t.Run("arguments stay text", func(t *testing.T) {
		odd := []string{"", "a b", "it's", `"\`, "$HOME", "$(id)", "`id`", "*", "~", "; false", "a\nb", "-o", "%h"}
		expect(t, strings.Join(odd, "|")+"|", append([]string{"printf", "%s|"}, odd...)...)
	})

	t.Run("input and exit code pass through", func(t *testing.T) {
		cmd := guest.Command(ctx, "sh", "-c", "cat; exit 7")
		cmd.Stdin = strings.NewReader("\n~.\x00")
		out, err := cmd.Output()
		var exit *exec.ExitError
		if !errors.As(err, &exit) || exit.ExitCode() != 7 || string(out) != "\n~.\x00" {
			t.Errorf("got %q and %v, want the input and exit status 7", out, err)
		}
	})

	t.Run("installed files survive a power cut", func(t *testing.T) {
		sums := map[string]string{}
		for _, size := range []int{3<<20 + 1, 5, 0} {
			content := make([]byte, size)
			_, _ = rand.Read(content)
			local, remote := filepath.Join(t.TempDir(), "file"), fmt.Sprintf("/opt/new dir/%d", size)
			must(t, os.WriteFile(local, content, 0o600))
			must(t, guest.Install(ctx, local, remote, 0o750))
			sums[remote] = fmt.Sprintf("%x  %s\n", sha256.Sum256(content), remote)
		}
		must(t, guest.Kill())
		if guest.Command(ctx, "true").Run() == nil {
			t.Error("a command ran in a guest that is off")
		}
		must(t, guest.Boot(ctx))
		for remote, sum := range sums {
			expect(t, sum, "sha256sum", remote)
			expect(t, "750\n", "stat", "-c", "%a", remote)
		}
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
