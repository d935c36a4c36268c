package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

const (
	// ContainerdDropIns names the drop-ins in a list of changed keys. It is also their directory, beside the default config file.
	ContainerdDropIns = "containerd.d"
	// UsualContainerdDropIns is where tools such as nvidia-ctk put theirs.
	UsualContainerdDropIns = "/etc/containerd/conf.d"

	maxContainerdDropIns = 100
)

// ContainerdDropIn is a file of settings for containerd.
type ContainerdDropIn struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

// Settings returns the file's settings, without those that the node relies on. It also names those that it has left out.
func (d ContainerdDropIn) Settings() (settings map[string]any, ignored []string, err error) {
	settings = map[string]any{}
	if err := toml.Unmarshal([]byte(d.Text), &settings); err != nil {
		return nil, nil, err
	}
	// containerd would read a file without a version in the format of its first releases. Version 2 also takes the later names.
	if settings["version"] == nil {
		settings["version"] = int64(2)
	}
	for _, reserved := range [][]string{
		{"root"}, {"state"}, {"temp"}, {"imports"}, {"grpc", "address"}, {"ttrpc", "address"},
		{"plugins", "io.containerd.server.v1.grpc", "address"}, {"plugins", "io.containerd.server.v1.ttrpc", "address"},
		{"plugins", "io.containerd.nri.v1.nri", "socket_path"},
	} {
		parent, name := Table(settings, reserved[:len(reserved)-1]...), reserved[len(reserved)-1]
		if _, set := parent[name]; set {
			delete(parent, name)
			ignored = append(ignored, strings.Join(reserved, "."))
		}
	}
	return settings, ignored, nil
}

// Table returns the nested table at a path, or nil.
func Table(settings map[string]any, path ...string) map[string]any {
	for _, name := range path {
		settings, _ = settings[name].(map[string]any)
	}
	return settings
}

// applyContainerd reads the drop-ins of one directory, in the order of their names.
func (l *loader) applyContainerd(dir string) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		l.fail(place{Source: dir}, "cannot read the directory: %s", explain(err))
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return IsLeftover(e.Name()) || filepath.Ext(e.Name()) != ".toml" })
	if len(entries) > maxContainerdDropIns {
		l.fail(place{Source: dir}, "it holds more than %d files; join some", maxContainerdDropIns)
		return
	}
	for _, entry := range entries {
		at := place{Source: filepath.Join(dir, entry.Name())}
		text, err := ReadText(at.Source)
		if err != nil {
			l.fail(at, "%v", err)
			continue
		}
		dropIn := ContainerdDropIn{at.Source, text}
		_, ignored, err := dropIn.Settings()
		if wrong, is := errors.AsType[*toml.DecodeError](err); is {
			at.Line, _ = wrong.Position()
		}
		if err != nil {
			l.fail(at, "this is not valid TOML (%s); correct it, or delete the file", strings.TrimPrefix(err.Error(), "toml: "))
			continue
		} else if len(ignored) > 0 {
			l.warn(at, "the node sets %s itself, so the value here is not used; take it out", strings.Join(ignored, " and "))
		}
		l.Containerd = append(l.Containerd, dropIn)
	}
}

// WithUsualDropIns returns the config with the drop-ins that UsualContainerdDropIns holds now. It reads no other file.
func (l *Loaded) WithUsualDropIns() (*Loaded, error) {
	var now loader
	if now.applyContainerd(UsualContainerdDropIns); len(now.faults) > 0 {
		return nil, &Error{faults: now.faults}
	}
	changed := *l
	changed.Containerd = slices.Concat(now.Containerd, slices.DeleteFunc(slices.Clone(l.Containerd), func(d ContainerdDropIn) bool { return filepath.Dir(d.Path) == UsualContainerdDropIns }))
	return &changed, nil
}

// UsualDropInsStamp changes whenever a file in UsualContainerdDropIns does.
func UsualDropInsStamp() (stamp string) {
	entries, _ := os.ReadDir(UsualContainerdDropIns) // WithUsualDropIns reports a failure
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(UsualContainerdDropIns, entry.Name())); err == nil {
			stamp += fmt.Sprintln(entry.Name(), info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamp
}
