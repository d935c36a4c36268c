// Package cgroup makes and destroys a sandbox's control groups, in every hierarchy of a cgroup v1, hybrid
// or v2 machine. Outside those groups it writes one file: on cgroup v2 it turns on, in the root's
// cgroup.subtree_control, the controllers that a kubelet needs.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Root is where cgroups are mounted, on the machine and on a host.
const Root = "/sys/fs/cgroup"

// leaf holds a group's own processes on cgroup v2, where a group that delegates controllers may hold no processes.
const leaf = "init"

type hierarchy struct {
	mount string
	v2    bool
}

// hasControllers is false for the v2 hierarchy of a hybrid machine, which only tracks processes.
func (h hierarchy) hasControllers() bool { return h.v2 && h.mount == Root }

// Group is the same path in every hierarchy.
type Group struct {
	hierarchies []hierarchy
	path        []string
}

// At names a group by its path from the root. The group need not exist.
func At(path ...string) (Group, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return Group{}, fmt.Errorf("list the cgroup mounts: %w", err)
	}
	group := Group{path: path}
	for _, mount := range mounts {
		h := hierarchy{mount: mount.Mountpoint, v2: mount.FSType == "cgroup2"}
		if h.hasControllers() {
			group.hierarchies = []hierarchy{h}
			break
		}
		if filepath.Dir(h.mount) == Root && !slices.Contains(group.hierarchies, h) {
			group.hierarchies = append(group.hierarchies, h)
		}
	}
	return group, nil
}

func (g Group) dir(h hierarchy) string { return filepath.Join(h.mount, filepath.Join(g.path...)) }

// Dirs maps the mount point of each hierarchy to the group's directory in it.
func (g Group) Dirs() map[string]string {
	dirs := map[string]string{}
	for _, h := range g.hierarchies {
		dirs[h.mount] = g.dir(h)
	}
	return dirs
}

// Unified returns the group's directory in cgroup v2, which a hybrid machine has too.
func (g Group) Unified() (dir string, found bool) {
	for _, h := range g.hierarchies {
		if h.v2 {
			return g.dir(h), true
		}
	}
	return "", false
}

// File finds a controller's file in the group, by its names in the versions of cgroups.
func (g Group) File(names ...string) (path string, found bool) {
	for _, h := range g.hierarchies {
		for _, name := range names {
			path := filepath.Join(g.dir(h), name)
			if _, err := os.Stat(path); err == nil {
				return path, true
			}
		}
	}
	return "", false
}

// Leaves returns the directories that a process joins once the group is delegated.
func (g Group) Leaves() []string {
	var dirs []string
	for _, h := range g.hierarchies {
		dir := g.dir(h)
		if h.v2 {
			dir = filepath.Join(dir, leaf)
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

// Create makes the group and its parents.
func (g Group) Create() error {
	if len(g.hierarchies) == 0 {
		return fmt.Errorf("no cgroups are mounted at %s; mount cgroup2 there", Root)
	}
	for _, h := range g.hierarchies {
		parent := h.mount
		for _, name := range g.path {
			if err := createChild(h, parent, name); err != nil {
				return fmt.Errorf("create cgroup %s: %w", g.dir(h), err)
			}
			parent = filepath.Join(parent, name)
		}
	}
	return nil
}

func createChild(h hierarchy, parent, name string) error {
	if h.hasControllers() {
		if err := handDown(parent, parent != h.mount); err != nil {
			return err
		}
	}
	dir := filepath.Join(parent, name)
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if h.v2 {
		return nil
	}
	// A new v1 cpuset is empty and admits no process.
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if own, err := words(dir, file); err != nil || len(own) > 0 {
			continue
		}
		inherited, err := words(parent, file)
		if err != nil {
			return err
		}
		if err := write(dir, file, strings.Join(inherited, ",")); err != nil {
			return err
		}
	}
	return nil
}

// Delegate hands the group over to the cgroup namespace rooted in it, whose only process is pid. It is done
// from outside and after the namespace exists, as a namespace is rooted wherever its first process was.
func (g Group) Delegate(pid int) error {
	for _, h := range g.hierarchies {
		if !h.v2 {
			continue
		}
		dir := filepath.Join(g.dir(h), leaf)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return fmt.Errorf("create a cgroup for init: %w", err)
		}
		if err := Join([]string{dir}, pid); err != nil {
			return err
		}
		if h.hasControllers() {
			if err := handDown(g.dir(h), true); err != nil {
				return err
			}
		}
	}
	return nil
}

// handDown makes controllers available to the children of dir: all it has, or only those a kubelet requires.
func handDown(dir string, all bool) error {
	available, err := words(dir, "cgroup.controllers")
	if err != nil {
		return err
	}
	enabled, err := words(dir, "cgroup.subtree_control")
	if err != nil {
		return err
	}
	for _, controller := range available {
		wanted := all || slices.Contains([]string{"cpu", "cpuset", "memory", "pids"}, controller)
		if !wanted || slices.Contains(enabled, controller) {
			continue
		}
		if err := write(dir, "cgroup.subtree_control", "+"+controller); err != nil {
			return fmt.Errorf("delegate the %s controller: %w; in a container, first move every process out of %s into a child cgroup",
				controller, err, dir)
		}
	}
	return nil
}

// Join moves a process into these cgroup directories. Pid 0 is the caller.
func Join(dirs []string, pid int) error {
	for _, dir := range dirs {
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return fmt.Errorf("join a cgroup: %w", err)
		}
	}
	return nil
}

func words(dir, file string) ([]string, error) {
	data, err := os.ReadFile(filepath.Join(dir, file))
	return strings.Fields(string(data)), err
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
