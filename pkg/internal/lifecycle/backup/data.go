package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/host/etcdlog"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Tools runs etcd's own programs on etcd's data. They run as child processes, because they panic on damaged data.
type Tools struct {
	// Executable is the binary whose etcd will use the data.
	Executable string
}

func (t Tools) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, t.Executable, args...)
	command.Args[0], command.Env = program, []string{}
	// The child gets its own process group, so that Ctrl-C cancels the context before the child ends.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	return command
}

func failure(program string, err error, said []byte) error {
	return fmt.Errorf("%s: %w; its last lines:\n%s", program, err, strings.Join(supervise.Excerpt(strings.Split(string(said), "\n")), "\n"))
}

func (t Tools) utility(ctx context.Context, args ...string) ([]byte, error) {
	runtime.LockOSThread() // the death signal is tied to the thread
	defer runtime.UnlockOSThread()
	var said bytes.Buffer
	command := t.command(ctx, "etcdutl", append([]string{"snapshot"}, args...)...)
	command.Stderr = &said
	out, err := command.Output()
	if err != nil {
		return nil, failure("etcdutl", err, said.Bytes())
	}
	return out, nil
}

// Contents is what a database holds.
type Contents struct {
	Revision int64 `json:"revision"`
	Keys     int   `json:"totalKey"`
}

// Examine checks a database by reading every page and key.
func (t Tools) Examine(ctx context.Context, database string) (contents Contents, err error) {
	out, err := t.utility(ctx, "status", database)
	if exit, ran := errors.AsType[*exec.ExitError](err); ran && exit.Exited() {
		return contents, fmt.Errorf("etcd's data is damaged: %w", err)
	} else if err != nil {
		return contents, cmp.Or(ctx.Err(), err) // etcdutl did not start or was killed; the data may be intact
	}
	return contents, json.Unmarshal(out, &contents)
}

// Restore creates the data of a new one-member etcd cluster in dir, which must not exist yet.
//
// The new revision is above any that the old cluster reached, and the history is compacted, so every watcher lists again. The revision
// comes from the clock: a fixed step would reuse revisions when the same snapshot is restored twice.
func (t Tools) Restore(ctx context.Context, database, dir, name, peerURL string, epoch int64) error {
	const leastStep = 1e9
	contents, err := t.Examine(ctx, database)
	if err != nil {
		return err
	}
	_, err = t.utility(ctx, "restore", database, "--data-dir", dir, "--name", name, "--initial-cluster", name+"="+peerURL,
		"--initial-advertise-peer-urls", peerURL, "--initial-cluster-token", fmt.Sprint("keelson-epoch-", epoch),
		"--bump-revision", fmt.Sprint(max(leastStep, time.Now().UnixMicro()-contents.Revision)), "--mark-compacted")
	if err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, atomicfile.SyncDir(path)) // SyncDir also works on a file
	})
}

// replay runs a private etcd on a copy of a member's data, and writes that etcd's snapshot to w. Copying the database is not enough,
// because it lags behind the log. Starting the member is not enough, because it serves no client without a quorum.
func (t Tools) replay(ctx context.Context, from, work string, w io.Writer) error {
	dir := filepath.Join(work, "replay")
	defer func() { _ = os.RemoveAll(dir) }() // if this fails, dir is deleted with work
	// Copy the database first: the log may be ahead of the database, but must never be behind it.
	for _, part := range []string{"member/snap", "member/wal"} {
		if err := os.CopyFS(filepath.Join(dir, part), os.DirFS(filepath.Join(from, part))); err != nil {
			return fmt.Errorf("copy etcd's data: %w", err)
		}
	}
	if etcdlog.Check(dir) != nil {
		return writeDatabase(etcdlog.Database(dir), w) // the log is damaged, and the database has more than what is left of it
	}
	asked := ctx
	const clients, peers = "clients:0", "peers:0"
	var said bytes.Buffer
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	command := t.command(ctx, "etcd", "--data-dir=.", "--force-new-cluster", "--log-level=error", "--quota-backend-bytes=-1",
		"--listen-client-urls=unix://"+clients, "--advertise-client-urls=unix://"+clients, "--listen-peer-urls=unix://"+peers)
	command.Dir, command.Stdout, command.Stderr = dir, &said, &said
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan error)
	go func() { err := command.Wait(); cancel(); exited <- err }()
	// Going through /proc keeps the socket's path short, however long the data directory's path is.
	member, err := etcd.ConnectSocket(fmt.Sprintf("/proc/%d/cwd/%s", command.Process.Pid, clients))
	if err == nil {
		defer member.Close()
		starting, cancel := context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
		if err = retry.Until(starting, member.Check); err == nil {
			err = member.Snapshot(ctx, w)
		}
	}
	cancel()
	if exit := <-exited; err != nil {
		return cmp.Or(asked.Err(), failure("etcd cannot read "+from, cmp.Or(exit, err), said.Bytes()))
	}
	return nil
}

// writeDatabase writes a database in etcd's snapshot format: the database, followed by its SHA-256.
func writeDatabase(path string, w io.Writer) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(w, sum), file); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}
