package profile

import (
	"fmt"
	"regexp"
	"strings"
)

// Sysctl is one kernel setting.
type Sysctl struct {
	Key, Value string
	// Path is the setting's file, relative to /proc/sys.
	Path string
}

// ParseSysctl reads "key=value" as sysctl.d does: if the key's first separator is a slash, its dots are part of names.
func ParseSysctl(line string) (Sysctl, error) {
	key, value, _ := strings.Cut(line, "=")
	s := Sysctl{Key: strings.TrimSpace(key), Value: strings.Join(strings.Fields(value), " ")}
	if !regexp.MustCompile(`^[a-z]\w*([./]\w[\w-]*)+$`).MatchString(s.Key) || s.Value == "" || !oneLine(strings.ReplaceAll(line, "\t", " ")) {
		return Sysctl{}, fmt.Errorf("%q must be one line such as kernel.panic=10", line)
	}
	if s.Path = s.Key; s.Key[strings.IndexAny(s.Key, "./")] == '.' {
		s.Path = strings.NewReplacer(".", "/", "/", ".").Replace(s.Key)
	}
	return s, nil
}
