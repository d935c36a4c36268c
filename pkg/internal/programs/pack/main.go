// Command pack appends the payload to the executable. It is the last step of `make build`.
package main

import (
	"bytes"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/payload"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "pack:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 3 {
		return errors.New("usage: pack OUTPUT EXECUTABLE PROGRAM[=VERSION]...; the version of a Go program defaults to its module's")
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
	executable, err := os.Open(args[1])
	if err != nil {
		return err
	}
	defer executable.Close()
	return durable.Write(args[0], 0o755, func(out *os.File) error { return payload.Pack(out, executable, programs) })
}
