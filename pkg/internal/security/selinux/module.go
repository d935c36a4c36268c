package selinux

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/selinux/go-selinux"

	"keelson.dev/keelson/packaging"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

const (
	module = "keelson"
	// priority is the priority of packaged modules. A module that the operator installs has priority 400, and wins.
	priority = "200"
)

// InstallModule adds the module to the host's policy, unless the policy already has this revision. It also labels the installed
// binary.
func InstallModule(ctx context.Context, l layout.Layout, log *slog.Logger) error {
	if !facts.ReadSELinux().Module {
		log.Info("Adding Keelson's module to the SELinux policy.")
		// Write the module into semodule's own store, where semodule may map a file no matter who calls it.
		dir, err := os.MkdirTemp("/var/lib/selinux", ".keelson-")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		path := filepath.Join(dir, module+".cil")
		if err := os.WriteFile(path, packaging.Policy(), 0o644); err != nil {
			return err
		}
		if err := run(ctx, "semodule", "-X", priority, "-i", path); err != nil {
			return err
		}
	}
	for _, path := range l.Binaries() {
		if err := selinux.SetFileLabel(path, layout.FileContext(layout.ExecType)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// RemoveModule removes the module if it is installed, and gives the remaining files the labels of the host's policy. No part of the
// node may be running.
func RemoveModule(ctx context.Context, l layout.Layout, log *slog.Logger) error {
	policy := facts.ReadSELinux().Policy
	if policy == "" || selinux.SecurityCheckContext(layout.FileContext(layout.ExecType)) != nil {
		return nil
	}
	log.Info("Taking Keelson's module out of the SELinux policy.")
	if err := errors.Join(atomicfile.Remove(l.SELinuxLabelStamp), setEquivalent(policy, config.DefaultDataDir)); err != nil {
		return err
	}
	if err := run(ctx, "semodule", "-X", priority, "-r", module); err != nil {
		return err
	}
	kept := slices.DeleteFunc([]string{
		l.DataDir, l.ConfDir, l.KubeconfigDir, filepath.Join(l.KubeletDir, "pki"), l.LogDir, l.AuditLogDir, l.OptFile, l.LocalFile, l.PackagedFile,
	}, func(path string) bool { _, err := os.Lstat(path); return err != nil })
	if len(kept) == 0 {
		return nil
	}
	// Limit the time, because a volume may be a mount that hangs.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := run(ctx, "restorecon", append([]string{"-Rx"}, kept...)...); err != nil {
		log.Warn("some files that stay have no valid label", "error", err)
	}
	return nil
}

func run(ctx context.Context, program string, args ...string) error {
	out, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w; install the package policycoreutils", err)
	} else if err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return nil
}

// equate makes restorecon, and a relabelling of the whole host, treat the data directory like the default data directory. It writes
// the same line as `semanage fcontext --equal`, because few hosts have semanage.
func equate(policy, dataDir string) error {
	if resolved, err := filepath.EvalSymlinks(dataDir); err == nil {
		dataDir = resolved
	}
	return setEquivalent(policy, dataDir)
}

func setEquivalent(policy, dataDir string) error {
	path := filepath.Join("/etc/selinux", policy, "contexts/files/file_contexts.subs")
	have, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if want := withEquivalent(string(have), dataDir); want != string(have) {
		return atomicfile.WriteFile(path, []byte(want), 0o644)
	}
	return nil
}

func withEquivalent(lines, dataDir string) string {
	var kept strings.Builder
	// The file's format cannot hold a space. A directory with a space in its path is relabelled at the node's next start.
	wanted := dataDir != config.DefaultDataDir && len(strings.Fields(dataDir)) == 1
	for line := range strings.Lines(lines) {
		fields := strings.Fields(line)
		if wanted && slices.Equal(fields, []string{dataDir, config.DefaultDataDir}) {
			return lines
		} else if len(fields) != 2 || fields[1] != config.DefaultDataDir {
			kept.WriteString(line)
		}
	}
	if !wanted {
		return kept.String()
	} else if kept.Len() > 0 && !strings.HasSuffix(kept.String(), "\n") {
		kept.WriteString("\n")
	}
	return kept.String() + dataDir + " " + config.DefaultDataDir + "\n"
}
