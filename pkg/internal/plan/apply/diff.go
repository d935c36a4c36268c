package apply

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"

	"github.com/pmezard/go-difflib/difflib"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Change is one thing that applying a target would do. Its JSON is part of `keelson plan`.
type Change struct {
	// Action is "create", "update", "remove", "start", "restart" or "stop".
	Action string `json:"action"`
	// Subject is a path, or the name of a component.
	Subject string `json:"subject"`
	// Detail is a unified diff or a short reason.
	Detail string `json:"detail,omitempty"`
}

// Changes lists how the host's files and running children differ from the target.
func (t *Target) Changes(children map[string]supervise.Recorded) []Change {
	changes := []Change{}
	for _, dir := range t.Dirs {
		if info, err := os.Stat(dir.Path); err != nil {
			changes = append(changes, Change{"create", dir.Path, ""})
		} else if info.Mode().Perm() != dir.Mode {
			changes = append(changes, Change{"update", dir.Path, fmt.Sprintf("mode %04o becomes %04o", info.Mode().Perm(), dir.Mode)})
		}
	}
	for _, link := range t.Links {
		if now, err := os.Readlink(link.Path); err != nil {
			changes = append(changes, Change{"create", link.Path, ""})
		} else if now != link.Target {
			changes = append(changes, Change{"update", link.Path, "will link to " + link.Target})
		}
	}
	for _, file := range t.Files {
		if change, differs := compare(file); differs {
			changes = append(changes, change)
		}
	}
	for _, sysctl := range t.Sysctls {
		if have := readSysctl(sysctl); have != sysctl.Value {
			changes = append(changes, Change{"update", "/proc/sys/" + sysctl.Path, fmt.Sprintf("%q becomes %q", have, sysctl.Value)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.StaticPods)) {
		if change, differs := compare(t.StaticPods[name].File); differs && change.Action == "create" {
			changes = append(changes, change, Change{"start", name, ""})
		} else if differs {
			changes = append(changes, change, Change{"restart", name, ""})
		}
	}
	changes = append(changes, t.removals()...)
	for _, name := range slices.Sorted(maps.Keys(t.Processes)) {
		switch want, have := t.Processes[name], children[name]; {
		case have.PID == 0:
			changes = append(changes, Change{"start", name, ""})
		case !have.Spec.Equal(want):
			changes = append(changes, Change{"restart", name, whyRestart(have.Spec, want)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(children)) {
		if _, planned := t.Processes[name]; !planned && children[name].PID != 0 {
			changes = append(changes, Change{"stop", name, ""})
		}
	}
	return changes
}

func whyRestart(have, want supervise.Spec) string {
	switch {
	case have.Path != want.Path:
		return "its program changes"
	case have.User != want.User:
		return "its user changes"
	case !slices.Equal(have.Args, want.Args):
		return unified(lines(have.Args), lines(want.Args))
	case !slices.Equal(have.Env, want.Env):
		return "its environment changes" // not shown: a proxy's address may hold a password
	}
	return "a file that it reads changes"
}

func lines(args []string) []string {
	var out []string
	for _, arg := range args {
		out = append(out, arg+"\n")
	}
	return out
}

func compare(file render.File) (change Change, differs bool) {
	info, statErr := os.Stat(file.Path)
	have, readErr := os.ReadFile(file.Path)
	if statErr != nil || readErr != nil {
		return Change{"create", file.Path, ""}, true
	}
	uid, group, _ := ownerOf(file)
	stat, _ := info.Sys().(*syscall.Stat_t)
	switch {
	case !bytes.Equal(have, file.Content) && file.Secret:
		return Change{"update", file.Path, "content not shown"}, true
	case !bytes.Equal(have, file.Content):
		return Change{"update", file.Path, unified(difflib.SplitLines(string(have)), difflib.SplitLines(string(file.Content)))}, true
	case info.Mode().Perm() != file.Mode:
		return Change{"update", file.Path, fmt.Sprintf("mode %04o becomes %04o", info.Mode().Perm(), file.Mode)}, true
	case stat != nil && int(stat.Gid) != group:
		return Change{"update", file.Path, fmt.Sprintf("group %d becomes %d", stat.Gid, group)}, true
	case stat != nil && int(stat.Uid) != uid:
		return Change{"update", file.Path, fmt.Sprintf("user %d becomes %d", stat.Uid, uid)}, true
	}
	return Change{}, false
}

func unified(have, want []string) string {
	diff, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: have, B: want, Context: 1}) // writes to memory
	return diff
}
