package fleet

import (
	"context"
	"fmt"
	"io"
	"os"

	"keelson.dev/keelson/pkg/internal/provision/fleet/localfile"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// Backup saves a snapshot in a new local file, and the key that opens it in RecoveryKeyFile.
func (f *Fleet) Backup(ctx context.Context, path string) error {
	return f.run(ctx, func() string {
		return fmt.Sprintf("The snapshot is in %s, and its key in %s. Keep them apart: together they give away the cluster.", path, f.RecoveryKeyFile)
	},
		f.connect(never, false),
		phase{"detect", f.detect},
		phase{"lock", f.lock},
		phase{"gather facts", f.gather},
		phase{"validate", func(ctx context.Context) error {
			return steps(func() error { return f.checkOwners(ctx) }, f.needServer)
		}},
		f.hookPhase(spec.Before(spec.Backup), isMember),
		phase{"backup", func(ctx context.Context) error {
			server := f.commandServer()
			return f.task(server, "save a snapshot").run(func(*task) error {
				key, err := server.query("cat", server.dataDir()+"/recovery-key").text(ctx)
				if f.events.Hide(key); err != nil {
					return err
				}
				return steps(func() error { return saveKey(f.RecoveryKeyFile, key+"\n") }, func() error {
					return save(path, func(out io.Writer) error { return f.mutate(server, "save_snapshot").stream(ctx, out) })
				})
			})
		}},
		f.hookPhase(spec.After(spec.Backup), isMember),
		phase{"finish", func(context.Context) (err error) {
			for _, h := range f.hosts {
				if h.conn == nil && !h.Reset && len(h.Hooks[spec.Before(spec.Backup)])+len(h.Hooks[spec.After(spec.Backup)]) > 0 {
					err = f.task(h, "run its hooks").fail(faultf("back up again when it answers", "it does not answer; the snapshot is in %s all the same", path))
				}
			}
			return err
		}})
}

func (f *Fleet) needServer() error {
	if f.commandServer() == nil {
		return f.task(nil, "find a server").fail(faultf("see `keelson fleet status`", "no host that answers is a server of a cluster"))
	}
	return nil
}

// saveKey never replaces the key of another cluster, whose snapshots would then be lost.
func saveKey(path, key string) error {
	if has, err := os.ReadFile(path); err == nil && string(has) == key {
		return nil
	}
	return save(path, func(out io.Writer) error { _, err := io.WriteString(out, key); return err })
}

// save writes a new local file atomically. It refuses to replace an existing file.
func save(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return faultf("name a new file", "%s exists", path)
	}
	return localfile.Replace(path, write)
}
