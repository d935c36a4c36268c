// Package bundle joins a build of the engine, a payload and image archives into a binary that can run a node.
package bundle

import (
	"archive/tar"
	"debug/buildinfo"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/pkg/archive/compression"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

// Write writes the executable in binary to output, with the payload of source and more images. It drops any payload of binary.
func Write(output, source, binary string, images []string) error {
	from, err := payload.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	ours, err := buildinfo.ReadFile(source)
	if err != nil {
		return err
	}
	theirs, err := buildinfo.ReadFile(binary)
	if err != nil {
		return fmt.Errorf("%w; name the program that `go build` made", err)
	}
	if err := compatible(ours, theirs); err != nil {
		return fmt.Errorf("%s cannot take this payload: %w", binary, err)
	}
	for _, path := range images {
		if err := checkArchive(path); err != nil {
			return fmt.Errorf("%s is not a whole OCI or docker image archive: %w; copy it again, or make it with `docker save`", path, err)
		}
	}
	if info, err := os.Stat(output); err == nil {
		if _, notProgram := buildinfo.ReadFile(output); !info.Mode().IsRegular() || notProgram != nil {
			return fmt.Errorf("%s is there, and is no earlier build; move it, or name another file", output)
		}
	}
	executable, err := payload.OpenExecutable(binary)
	if err != nil {
		return err
	}
	defer executable.Close()
	return atomicfile.Write(output, 0o755, func(out *os.File) error { return from.CopyOnto(out, executable, images) })
}

func compatible(ours, theirs *buildinfo.BuildInfo) error {
	have, want := version.Modules(theirs), version.Modules(ours)
	if _, uses := have[version.Module]; !uses {
		return errors.New("it is not built on " + version.Module)
	}
	var differences []string
	for _, module := range version.ComponentModules() {
		if have[module] != want[module] {
			differences = append(differences, fmt.Sprintf("it has %s %s, and the payload is for %s", module, have[module], want[module]))
		}
	}
	setting := func(info *buildinfo.BuildInfo, key string) string {
		for _, s := range info.Settings {
			if s.Key == key {
				return s.Value
			}
		}
		return ""
	}
	// A build with cgo is not static, so it could not run in the system pods' empty images.
	for _, key := range []string{"GOOS", "GOARCH", "CGO_ENABLED"} {
		if setting(theirs, key) != setting(ours, key) {
			differences = append(differences, fmt.Sprintf("it has %s=%s, and needs %s", key, setting(theirs, key), setting(ours, key)))
		}
	}
	if len(differences) > 0 {
		return fmt.Errorf("%s; build it from the source of this release, with the Makefile of `keelson scaffold`", strings.Join(differences, "; "))
	}
	return nil
}

// checkArchive finds a damaged archive now. Otherwise the damage would show only on a node, which may be offline.
func checkArchive(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	plain, err := compression.DecompressStream(file)
	if err != nil {
		return err
	}
	defer plain.Close()
	for entries, indexed := tar.NewReader(plain), false; ; {
		header, err := entries.Next()
		switch {
		case errors.Is(err, io.EOF) && indexed:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("it has neither index.json nor manifest.json")
		case err != nil:
			return err
		}
		name := strings.TrimPrefix(header.Name, "./")
		indexed = indexed || name == "index.json" || name == "manifest.json"
	}
}
