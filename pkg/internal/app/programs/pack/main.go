// Command pack tells the executable which packages each program needs, and appends the payload. It is the last step of `make build`.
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
	if len(args) < 3 {
		return errors.New("usage: pack [--as-it-is] OUTPUT EXECUTABLE PROGRAM[=VERSION]...\n" +
			"The version of a Go program defaults to its module's. With --as-it-is the executable is not changed, and need not be Keelson")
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
		if err := table.Fill(executable, imports); err != nil {
			return fmt.Errorf("list the initializers of %s: %w", args[1], err)
		}
	}
	return atomicfile.Write(args[0], 0o755, func(out *os.File) error { return payload.Pack(out, bytes.NewReader(executable), programs) })
}
