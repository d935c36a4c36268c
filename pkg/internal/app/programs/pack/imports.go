package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/app/multicall"
	"keelson.dev/keelson/pkg/internal/app/multicall/skipinit"
)

const ours = "keelson.dev/keelson/pkg/internal/"

// packageOf is the import path of the package that declares a function. It is empty for a nil function.
func packageOf(function any) string {
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	dir, last := path.Split(name)
	last, _, _ = strings.Cut(last, ".")
	return dir + last
}

// importsOfDaemons asks Go for the packages of each long-running program, starting from those that its descriptor names.
func importsOfDaemons(executable []byte) (map[string][]string, error) {
	roots := map[string][]string{}
	for name, program := range multicall.Daemons() {
		roots[name] = slices.DeleteFunc([]string{program.Upstream, packageOf(program.Main), packageOf(program.Before)}, func(path string) bool { return path == "" })
	}
	build, err := buildinfo.Read(bytes.NewReader(executable))
	if err != nil {
		return nil, err
	}
	env := os.Environ()
	for _, setting := range build.Settings {
		if setting.Key == "GOARCH" {
			env = append(env, "GOARCH="+setting.Value)
		}
	}
	list := func(args ...string) ([]string, error) {
		command := exec.Command("go", append([]string{"list"}, args...)...)
		command.Env, command.Stderr = env, os.Stderr
		out, err := command.Output()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", command, err)
		}
		return strings.Fields(string(out)), nil
	}

	public, err := list("-f", `{{join .Imports " "}}`, publicAPI)
	if err != nil {
		return nil, err
	}
	roots[skipinit.Supervisor] = slices.DeleteFunc(public, func(path string) bool { return path == ours+"app/upstream" })
	graph, err := list("-deps", "-f", graphFormat, build.Path)
	if err != nil {
		return nil, err
	}
	own := ownPackages(build.Path, graph)
	imports := map[string][]string{}
	for name, packages := range roots {
		if imports[name], err = list(append([]string{"-deps", ours + "app/multicall/gctune"}, packages...)...); err != nil {
			return nil, err
		}
		imports[name] = append(imports[name], own...)
	}
	imports[skipinit.Supervisor] = append(imports[skipinit.Supervisor], publicAPI)
	return imports, nil
}
