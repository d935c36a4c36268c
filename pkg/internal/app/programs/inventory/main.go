// Command inventory says what a keelson binary is made of: as an SBOM, and as the licences of those parts. It reads
// the file itself, and runs in the checkout that built it.
package main

import (
	"bytes"
	"cmp"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// part is a Go module, a C library that a program of the payload is linked with, or a library of the dashboard's.
type part struct {
	name, version string
	// licence is the file of a library's. A module has its own.
	licence string
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "inventory:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 4 {
		return errors.New("usage: inventory FILE VERSION SBOM LICENCES [LIBRARY=VERSION=LICENCE-FILE...]")
	}
	parts, err := partsOf(args[0])
	if err != nil {
		return err
	}
	for _, arg := range args[4:] {
		fields := strings.SplitN(arg, "=", 3)
		if len(fields) != 3 || slices.Contains(fields, "") {
			return fmt.Errorf("%q is not LIBRARY=VERSION=LICENCE-FILE", arg)
		}
		parts = append(parts, part{fields[0], fields[1], fields[2]})
	}
	slices.SortFunc(parts, func(a, b part) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.version, b.version)) })
	parts = slices.Compact(parts)

	var bom, licences bytes.Buffer
	if err := errors.Join(writeSBOM(&bom, args[0], args[1], parts), writeLicences(&licences, parts)); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(args[2], bom.Bytes(), 0o644), os.WriteFile(args[3], licences.Bytes(), 0o644))
}

const goItself = "stdlib"

func partsOf(path string) (parts []part, err error) {
	file, err := payload.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	defer file.Close()
	add := func(program io.ReaderAt) error {
		info, err := buildinfo.Read(program)
		if err != nil {
			return err
		}
		parts = append(parts, part{name: goItself, version: info.GoVersion})
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module = cmp.Or(module.Replace, module); strings.HasPrefix(module.Version, "v") { // not our own
				parts = append(parts, part{name: module.Path, version: module.Version})
			}
		}
		return nil
	}
	executable, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer executable.Close()
	if err := add(executable); err != nil {
		return nil, err
	}
	for _, entry := range file.Entries() {
		var content bytes.Buffer
		switch entry.Name {
		case "pause": // of k8s.io/kubernetes, in C
		case "dashboard.tar", "traefik.yaml": // what they are made of is among the arguments
		case "gateway-api.yaml":
			parts = append(parts, part{name: "sigs.k8s.io/gateway-api", version: entry.Version})
		default:
			if err := errors.Join(file.Unpack(entry, &content), add(bytes.NewReader(content.Bytes()))); err != nil {
				return nil, fmt.Errorf("%s: %w", entry.Name, err)
			}
		}
	}
	return parts, nil
}
