// Package sysuser owns the system user that etcd can run as. It may add that user to the host, and never removes it.
package sysuser

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// Etcd is the name of etcd's user and group.
const Etcd = "etcd"

// namelessID is the user and group id to use on a host that cannot add a user.
const namelessID = 2379

// IDs returns the user and group ids of an account. An empty name means the running process's ids.
func IDs(name string) (uid, gid int) {
	if name == "" {
		return os.Geteuid(), os.Getegid()
	}
	found, err := user.Lookup(name)
	if err != nil {
		return namelessID, namelessID
	}
	uid, _ = strconv.Atoi(found.Uid) // numbers on Linux
	gid, _ = strconv.Atoi(found.Gid)
	return uid, gid
}

// Ensure adds an account if the host lacks it. useradd is the path of the host's useradd, or "" if the host has none.
func Ensure(ctx context.Context, name, useradd string) error {
	if _, err := user.Lookup(name); err == nil {
		return nil
	}
	failure := "this host has no useradd"
	if useradd != "" {
		group := "--user-group"
		if _, err := user.LookupGroup(name); err == nil {
			group = "--gid=" + name
		}
		out, err := exec.CommandContext(ctx, useradd, "--system", group, "--no-create-home", "--home-dir=/nonexistent", "--shell=/sbin/nologin", name).CombinedOutput()
		if err == nil {
			return nil
		}
		failure = fmt.Sprintf("useradd: %v: %s", err, out)
	}
	if other, err := user.LookupId(strconv.Itoa(namelessID)); err == nil {
		return fmt.Errorf("cannot add the user %s (%s), and %s has the id %d that would stand in; add that user by hand", name, failure, other.Username, namelessID)
	}
	return ctx.Err()
}

// Give makes an account the owner of a directory tree. Nothing may be writing to the tree.
func Give(dir, name string) error {
	uid, gid := IDs(name)
	// Stay inside dir: its previous owner may have left symbolic links in it.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			err = root.Lchown(path, uid, gid)
		}
		return err
	})
}

// Barrier returns the first directory on the way to dir that the account cannot enter, or "".
func Barrier(dir, name string) string {
	uid, gid := IDs(name)
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		dir = resolved
	}
	barrier := ""
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil {
			owner, mode := info.Sys().(*syscall.Stat_t), info.Mode()
			if mode&0o001 == 0 && int(owner.Uid) != uid && (mode&0o010 == 0 || int(owner.Gid) != gid) {
				barrier = dir
			}
		}
	}
	return barrier
}
