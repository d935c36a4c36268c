// Command pack tells the executable which packages each program needs, and appends the payload. It is the last step of
// `make build`. A distribution's Makefile runs it too, and then takes the payload from `keelson bundle`.
package main

import (
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/app/multicall/skipinit/table"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	asItIs := len(args) > 0 && args[0] == "--as-it-is"
	if asItIs {
		args = args[1:]
	}
	if len(args) < 2 {
		return errors.New("usage: pack [--as-it-is] OUTPUT EXECUTABLE [PROGRAM[=VERSION]]...\n" +
			"Run it in the executable's module. The version of a Go program defaults to its module's. Without a program, no payload is appended.\n" +
			"With --as-it-is the executable is not changed, and need not be Keelson")
	}
	var programs []payload.Program
	for _, arg := range args[2:] {
		path, version, _ := strings.Cut(arg, "=")
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if version == "" {
			info, err := buildinfo.Read(bytes.NewReader(content))
			if err != nil {
				return fmt.Errorf("%s: %w; give its version after =", path, err)
			}
			version = info.Main.Version
		}
		programs = append(programs, payload.Program{Name: filepath.Base(path), Version: version, Content: content})
	}
	executable, err := os.ReadFile(args[1])
	if err != nil {
		return err
	}
	if !asItIs {
		imports, err := importsOfDaemons(executable)
		if err != nil {
			return err
		}
		if err := table.Fill(executable, filepath.Base(args[0]), imports); err != nil {
			return fmt.Errorf("list the initializers of %s: %w; `make SKIP_INIT=no` builds without that list", args[1], err)
		}
	}
	if len(programs) == 0 {
		return atomicfile.WriteFile(args[0], executable, 0o755)
	}
	return atomicfile.Write(args[0], 0o755, func(out *os.File) error { return payload.Pack(out, bytes.NewReader(executable), programs) })
}
