package rig

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image is ImageArchive in a test.
func (n Node) Image(tag string, entrypoint []string, files map[string]string) []byte {
	n.T.Helper()
	archive, err := ImageArchive(tag, entrypoint, files)
	n.Must(err)
	return archive
}

// ImageArchive packs an image. Files has, by their paths in the image, files and directories of this machine.
// The libraries of those that are programs come along.
func ImageArchive(tag string, entrypoint []string, files map[string]string) ([]byte, error) {
	all := map[string]string{}
	for inside, here := range files {
		for _, library := range libraries(here) {
			all[library] = library
		}
		if err := filepath.WalkDir(here, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				all[inside+path[len(here):]] = path
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	entries := []Entry{{Path: "/run", Mode: fs.ModeDir | 0o755}, {Path: "/var/run", Link: "/run"}}
	for _, path := range slices.Sorted(maps.Keys(all)) {
		entries = append(entries, Entry{Path: path, From: all[path]})
	}
	layer, err := Layer(entries...)
	if err != nil {
		return nil, err
	}
	image, err := Assemble(v1.Config{Entrypoint: entrypoint, Env: []string{"PATH=/usr/bin:/bin"}}, layer)
	if err != nil {
		return nil, err
	}
	reference, err := name.NewTag(tag)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	err = tarball.Write(reference, image, &archive)
	return archive.Bytes(), err
}

func libraries(path string) (found []string) {
	listed, _ := exec.Command("ldd", path).Output() // which fails for all but a program with libraries
	for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(listed, -1) {
		found = append(found, string(library[1]))
	}
	if program, err := elf.Open(path); err == nil {
		defer program.Close()
		if section := program.Section(".interp"); section != nil {
			loader, _ := section.Data()
			found = append(found, string(bytes.TrimRight(loader, "\x00")))
		}
	}
	return found
}

// Entry is a file of a layer: a copy of the file From, or Text, or a Link, or by its Mode a directory.
type Entry struct {
	Path, From, Text, Link string
	// Mode is 0755 unless it is set.
	Mode fs.FileMode
}

// Layer packs files, without compression.
func Layer(entries ...Entry) (v1.Layer, error) {
	var layer bytes.Buffer
	packing := tar.NewWriter(&layer)
	for _, entry := range entries {
		header, content := tar.Header{Name: entry.Path[1:], Mode: 0o755}, []byte(entry.Text)
		if entry.Mode != 0 {
			header.Mode = int64(entry.Mode.Perm())
		}
		if entry.Mode&fs.ModeSetuid != 0 {
			header.Mode |= 0o4000
		}
		switch {
		case entry.Mode.IsDir():
			header.Typeflag = tar.TypeDir
		case entry.Link != "":
			header.Typeflag, header.Linkname = tar.TypeSymlink, entry.Link
		case entry.From != "":
			var err error
			if content, err = os.ReadFile(entry.From); err != nil {
				return nil, err
			}
		}
		header.Size = int64(len(content))
		if err := packing.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := packing.Write(content); err != nil {
			return nil, err
		}
	}
	err := packing.Close()
	return static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer), err
}

// Assemble makes an image for this machine.
func Assemble(config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers...)
}
