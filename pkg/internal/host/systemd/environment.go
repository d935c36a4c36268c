package systemd

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// EnvironmentPath returns the path of the unit's environment file.
func EnvironmentPath(l layout.Layout) string { return filepath.Join(l.ConfDir, "environment") }

// Environment returns the KEELSON_ variables of the unit's environment file, as NAME=value.
func Environment(l layout.Layout) (variables []string, err error) {
	content, err := os.ReadFile(EnvironmentPath(l))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(string(content)) {
		if name, value, assigns := strings.Cut(strings.TrimSpace(line), "="); assigns && strings.HasPrefix(name, "KEELSON_") {
			variables = append(variables, name+"="+strings.Trim(value, `"'`))
		}
	}
	return variables, err
}

// AddVariable appends a variable to the unit's environment file.
func AddVariable(l layout.Layout, name, value string) error {
	content, err := os.ReadFile(EnvironmentPath(l))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if len(content) > 0 && !bytes.HasSuffix(content, []byte("\n")) {
		content = append(content, '\n')
	}
	escaped := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`").Replace(value)
	return atomicfile.WriteFile(EnvironmentPath(l), fmt.Appendf(content, "%s=\"%s\"\n", name, escaped), 0o600)
}
