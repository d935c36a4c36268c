package rootfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// writeIdentity runs at the first boot only: afterwards these files are the user's to change or delete.
func writeIdentity(host protocol.Host) error {
	return once(filepath.Join(machineRoot, host.Disk, "named"), func() error {
		files := map[string]string{
			"/etc/hostname":    host.Name + "\n",
			"/etc/hosts":       fmt.Sprintf("127.0.0.1 localhost\n::1 localhost\n%s %s\n", host.Address, host.Name),
			"/etc/resolv.conf": "",
		}
		if host.Nameserver.IsValid() {
			files["/etc/resolv.conf"] = fmt.Sprintf("nameserver %s\n", host.Nameserver)
		}
		if !host.Minimal {
			id := make([]byte, 16)
			_, _ = rand.Read(id)
			files["/etc/machine-id"] = fmt.Sprintf("%x\n", id)
		}
		if err := errors.Join(os.MkdirAll("/etc", 0o755), os.MkdirAll("/root", 0o700)); err != nil {
			return err
		}
		for path, content := range files {
			if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
				return err
			}
		}
		return nil
	})
}
