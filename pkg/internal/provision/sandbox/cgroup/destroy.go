package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/process"
)

// Destroy kills every process in the group and below it, and removes it. A missing group is no error.
func (g Group) Destroy(ctx context.Context) error {
	for {
		// Each round visits every hierarchy: a process that keeps one hierarchy busy may be frozen in another.
		var busy error
		for _, h := range g.hierarchies {
			if err := sweep(g.dir(h)); errors.Is(err, syscall.EBUSY) {
				busy = err
			} else if err != nil {
				return fmt.Errorf("remove cgroup %s: %w", g.dir(h), err)
			}
		}
		if busy == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for killed processes to end: %w (%w); look for one in state D", ctx.Err(), busy)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// sweep makes one attempt to empty and remove a tree of cgroups.
func sweep(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := killMembers(dir); err != nil {
		return err
	}
	// The v1 freezer holds back even SIGKILL. Other hierarchies have no such file.
	_ = write(dir, "freezer.state", "THAWED")
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		if err := sweep(filepath.Join(dir, entry.Name())); err != nil && !errors.Is(err, syscall.EBUSY) {
			return err
		}
	}
	if err := syscall.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "rmdir", Path: dir, Err: err}
	}
	return nil
}

func killMembers(dir string) error {
	for _, pid := range members(dir) {
		id, err := process.Identify(pid)
		// List the members again after identifying the process, in case its pid was reused.
		if err != nil || !slices.Contains(members(dir), pid) {
			continue
		}
		if err := Kill(id); err != nil {
			return err
		}
	}
	return nil
}

// Kill sends SIGKILL without waiting. It returns nil if the process is already gone.
func Kill(id process.ID) error {
	handle, err := id.Open()
	if errors.Is(err, process.ErrGone) {
		return nil
	} else if err != nil {
		return err
	}
	defer handle.Close()
	return handle.Signal(syscall.SIGKILL)
}

// members lists the processes of one cgroup. It returns none for a cgroup that has vanished or is threaded.
func members(dir string) []int {
	fields, _ := words(dir, "cgroup.procs")
	var pids []int
	for _, field := range fields {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
