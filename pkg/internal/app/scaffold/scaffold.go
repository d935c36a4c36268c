// Package scaffold writes the Go module of a new distribution. It reads a copy of Keelson's source, and writes
// only into a directory that is new or empty.
package scaffold

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/platform/version"
)

//go:embed files
var templates embed.FS

// Write makes the module. The module needs only what a build of the source has already fetched, and no `go mod tidy`.
func Write(dir, modulePath, source string) error {
	prefix, _, _ := module.SplitPathVersion(modulePath)
	name := path.Base(prefix)
	if err := module.CheckImportPath(modulePath); err != nil {
		return fmt.Errorf("%w; write one such as example.com/acme", err)
	} else if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("the module's last part, %q, names the program; use lower-case letters, digits and '-'", name)
	}
	if entries, err := os.ReadDir(dir); len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is there, and is not an empty directory; name a new one", dir)
	}
	files := map[string][]byte{}
	for to, from := range map[string]string{"go.mod": "go.mod", "go.sum": "go.sum", "keelson.mk": "scripts/keelson.mk"} {
		var err error
		if files[to], err = os.ReadFile(filepath.Join(source, from)); err != nil {
			return fmt.Errorf("%s is not Keelson's source: %w", source, err)
		}
	}
	var err error
	if files["go.mod"], err = goMod(modulePath, wayTo(source, dir), filepath.Join(source, "go.mod"), files["go.mod"]); err != nil {
		return err
	}
	for to, from := range map[string]string{"main.go": "main.go.txt", "Makefile": "Makefile", ".gitignore": "gitignore"} {
		template, err := templates.ReadFile("files/" + from)
		if err != nil {
			return err
		}
		files[to] = []byte(strings.ReplaceAll(string(template), "PROGRAM", name))
	}
	errs := []error{os.MkdirAll(dir, 0o755)}
	for to, content := range files {
		errs = append(errs, os.WriteFile(filepath.Join(dir, to), content, 0o644))
	}
	return errors.Join(errs...)
}

// wayTo returns the path from dir to source. A relative path stays relative, so that both directories can be moved together.
func wayTo(source, dir string) string {
	from, _ := filepath.Abs(dir)
	to, _ := filepath.Abs(source)
	// dir is empty, so the path leads out of it and starts with "..", as go.mod requires.
	if way, err := filepath.Rel(from, to); err == nil && !filepath.IsAbs(source) {
		return way
	}
	return to
}

// goMod returns a go.mod with all of the engine's requirements and replacements. Go takes replacements only from the main module.
func goMod(modulePath, source, enginePath string, engineFile []byte) ([]byte, error) {
	engine, err := modfile.Parse(enginePath, engineFile, nil)
	if err != nil {
		return nil, err
	} else if engine.Module == nil || engine.Module.Mod.Path != version.Module || engine.Go == nil {
		return nil, fmt.Errorf("%s is not that of %s", enginePath, version.Module)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "module %s\n\ngo %s\n\nrequire %s v0.0.0\n\n", modfile.AutoQuote(modulePath), engine.Go.Version, version.Module)
	fmt.Fprintf(&text, "// Its module path is a name and not a site, so it cannot be downloaded.\nreplace %s => %s\n\nreplace (\n", version.Module, modfile.AutoQuote(source))
	for _, r := range engine.Replace {
		fmt.Fprintf(&text, "%s %s => %s %s\n", r.Old.Path, r.Old.Version, modfile.AutoQuote(r.New.Path), r.New.Version)
	}
	text.WriteString(")\n\nrequire (\n")
	for _, r := range engine.Require {
		fmt.Fprintf(&text, "%s %s // indirect\n", r.Mod.Path, r.Mod.Version)
	}
	own, err := modfile.Parse("go.mod", []byte(text.String()+")\n"), nil)
	if err != nil {
		return nil, err
	}
	return own.Format()
}
