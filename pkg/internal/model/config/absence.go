package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// Some settings stay in force when they go missing: the cluster-wide keys, each chart, each stack's values, the cloud's config
// file and the snapshot keys. This file tells a setting that a person has removed from a setting whose file is empty, truncated
// or gone.

// SnapshotKeys stands for all snapshot keys together.
const SnapshotKeys = "snapshots"

// fileStamp identifies a file at the time when it was read.
type fileStamp struct {
	Path     string `json:"path"`
	Modified int64  `json:"modified"`
}

type tracks struct {
	// from holds, for each tracked setting, the files that set it.
	from map[string][]fileStamp
	// withheld names the settings that have lost a file. All that is left of them is a value that was overridden, in a file that
	// nobody has touched.
	withheld []string
	// intact holds the files that set anything.
	intact map[string]bool
	// texts holds the content of each file.
	texts map[string][]byte
	// dropped names the settings that were seen to leave an intact file.
	dropped []string
}

// trackedAs returns the tracked setting that a key, or a part of a key, belongs to. It returns "" for other keys.
func trackedAs(keys []key, name string) string {
	section, rest, _ := strings.Cut(name, ".")
	switch {
	case section == SnapshotKeys:
		return section
	case (section == "charts" || section == "stacks") && rest != "" && !strings.Contains(rest, "."):
		return name
	case name == "cloudProvider.config", slices.ContainsFunc(keys, func(k key) bool { return k.name == name && k.scope == ofCluster }):
		return name
	}
	return ""
}

// noteFile records what a file has set. Call it after the file is applied, and before the next file overrides it.
func (l *loader) noteFile(path string, text []byte) {
	stamp := fileStamp{Path: path}
	if info, err := os.Stat(path); err == nil {
		stamp.Modified = info.ModTime().UnixNano()
	}
	if l.tracks.from == nil {
		l.tracks.from, l.tracks.intact, l.tracks.texts = map[string][]fileStamp{}, map[string]bool{}, map[string][]byte{}
	}
	l.tracks.texts[path] = text
	for name, at := range l.origins {
		if at.Source != path {
			continue
		}
		l.tracks.intact[path] = true
		if setting := trackedAs(l.keys, name); setting != "" && !slices.Contains(l.tracks.from[setting], stamp) {
			l.tracks.from[setting] = append(l.tracks.from[setting], stamp)
		}
	}
}

func (l *Loaded) gives(setting string) bool {
	for name := range l.origins {
		if name == setting || setting == SnapshotKeys && strings.HasPrefix(name, setting+".") {
			return true
		}
	}
	return false
}

// Has reports whether the config sets a key, a chart ("charts.NAME"), a stack's values ("stacks.NAME") or SnapshotKeys.
func (l *Loaded) Has(setting string) bool {
	return l.gives(setting) && !slices.Contains(l.tracks.withheld, setting)
}

// Dropped reports whether a running supervisor has seen a person remove the setting.
func (l *Loaded) Dropped(setting string) bool { return slices.Contains(l.tracks.dropped, setting) }

// Succeed compares the config with the previous config. watched is set if the supervisor has run with the previous config until now.
func (l *Loaded) Succeed(before *Loaded, watched bool) {
	var left []string
	for _, setting := range slices.Sorted(maps.Keys(before.tracks.from)) {
		was, now := before.tracks.from[setting], l.tracks.from[setting]
		lostAFile := slices.ContainsFunc(was, func(f fileStamp) bool { return !l.tracks.intact[f.Path] })
		untouched := !slices.ContainsFunc(now, func(f fileStamp) bool { return !slices.Contains(was, f) })
		switch {
		case !l.gives(setting) && !lostAFile && before.Has(setting):
			left = append(left, setting)
		case len(now) > 0 && lostAFile && untouched && (!before.Has(setting) || l.valueOf(setting) != before.valueOf(setting)):
			l.tracks.from[setting], l.tracks.withheld = was, append(l.tracks.withheld, setting)
		}
	}
	if !watched {
		return
	} else if clusterinfo.Wholesale(len(left), len(before.tracks.from)) {
		left = nil
	}
	l.tracks.dropped = slices.DeleteFunc(slices.Concat(before.tracks.dropped, left), l.gives)
}

// valueOf returns the value of a setting or key, as text that can be compared.
func (l *Loaded) valueOf(name string) string {
	var value any
	keys := keyTable(Names{})
	if entry, is := strings.CutPrefix(name, "charts."); is {
		value = l.Spec.Charts[entry]
	} else if entry, is := strings.CutPrefix(name, "stacks."); is {
		value = l.Spec.Stacks[entry]
	} else if i := slices.IndexFunc(keys, func(k key) bool { return k.name == name }); i >= 0 {
		value = keys[i].field(&l.Spec)
	} else {
		value = l.Spec.Snapshots
	}
	return jsonOf(value)
}

func jsonOf(value any) string {
	text, _ := json.Marshal(value) // it was made of YAML's values
	if slices.Contains([]string{"[]", "{}"}, string(text)) {
		return "null"
	}
	return string(text)
}

// CheckWhole fails if a file looks truncated: its text is a prefix of its earlier text, and ends inside any line but the last.
func CheckWhole(path string, text, earlier []byte) error {
	rest, isStart := bytes.CutPrefix(earlier, text)
	line, more, _ := bytes.Cut(rest, []byte("\n"))
	if !isStart || len(text) == 0 || bytes.HasSuffix(text, []byte("\n")) || len(bytes.TrimSpace(line)) == 0 || len(bytes.TrimSpace(more)) == 0 {
		return nil
	}
	return fmt.Errorf("%s:%d: the file is cut short in the middle of a line; write it again, or end that line", path, 1+bytes.Count(text, []byte("\n")))
}

// CheckWhole checks that no file of the config looks truncated.
func (l *Loaded) CheckWhole(before *Loaded) (err error) {
	for _, path := range slices.Sorted(maps.Keys(l.tracks.texts)) {
		err = errors.Join(err, CheckWhole(path, l.tracks.texts[path], before.tracks.texts[path]))
	}
	return err
}
