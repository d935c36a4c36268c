package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"
)

// writeLicences writes each text once, under the names of the parts that have it. A part without one is an error.
func writeLicences(w io.Writer, parts []part) error {
	out, err := exec.Command("go", "env", "GOROOT", "GOMODCACHE").Output()
	if err != nil {
		return fmt.Errorf("go env: %w", err)
	}
	goRoot, cache, _ := strings.Cut(strings.TrimSpace(string(out)), "\n")
	var (
		texts   []string
		holders = map[string][]string{}
		errs    []error
	)
	for _, p := range parts {
		paths := []string{p.licence}
		if p.name == goItself {
			paths = []string{filepath.Join(goRoot, "LICENSE"), filepath.Join(goRoot, "PATENTS")}
		} else if p.licence == "" {
			paths, err = licencesOf(cache, p)
			errs = append(errs, err)
		}
		for _, path := range paths {
			content, err := os.ReadFile(path)
			errs = append(errs, err)
			text, holder := strings.TrimSpace(string(content)), p.name+" "+p.version
			if holders[text] == nil {
				texts = append(texts, text)
			}
			if !slices.Contains(holders[text], holder) {
				holders[text] = append(holders[text], holder)
			}
		}
	}
	fmt.Fprintln(w, "Keelson holds the software below, under these licences and notices.")
	for _, text := range texts {
		fmt.Fprintf(w, "\n%s\n%s\n%s\n\n%s\n", strings.Repeat("=", 79), strings.Join(holders[text], "\n"), strings.Repeat("-", 79), text)
	}
	return errors.Join(errs...)
}

// licencesOf takes in those of the code that a module has taken from others.
func licencesOf(cache string, p part) (paths []string, err error) {
	name, nameErr := module.EscapePath(p.name)
	version, versionErr := module.EscapeVersion(p.version)
	named := regexp.MustCompile(`(?i)^((un|mit-)?licen[cs]e|copying|notice|patents)([.-](md|txt|code|apache.*|bsd.*|mit.*|libyaml))?$`)
	err = filepath.WalkDir(filepath.Join(cache, name+"@"+version), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"vendor", "testdata", "test", "docs", "examples", "hack"}, entry.Name()):
			return fs.SkipDir
		case entry.Type().IsRegular() && named.MatchString(entry.Name()) && filepath.Ext(path) != ".go":
			paths = append(paths, path)
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s %s has no licence file", p.name, p.version)
	}
	return paths, errors.Join(nameErr, versionErr, err)
}
