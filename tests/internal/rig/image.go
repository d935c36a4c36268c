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

// Image packs an image archive. Files has, by their paths in the image, files and directories of this machine.
// The libraries of those that are programs come along.
func (n Node) Image(tag string, entrypoint []string, files map[string]string) []byte {
	n.T.Helper()
	all := map[string]string{}
	for inside, here := range files {
		libraries, _ := exec.Command("ldd", here).Output() // which fails for all but a program with libraries
		for _, library := range regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(libraries, -1) {
			all[string(library[1])] = string(library[1])
		}
		if program, err := elf.Open(here); err == nil {
			if section := program.Section(".interp"); section != nil {
				path, _ := section.Data()
				all[string(bytes.TrimRight(path, "\x00"))] = string(bytes.TrimRight(path, "\x00"))
			}
			program.Close()
		}
		n.Must(filepath.WalkDir(here, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				all[inside+path[len(here):]] = path
			}
			return err
		}))
	}
	var layer, archive bytes.Buffer
	packing := tar.NewWriter(&layer)
	n.Must(packing.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: "run", Mode: 0o755}))
	n.Must(packing.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "var/run", Linkname: "/run"}))
	for _, path := range slices.Sorted(maps.Keys(all)) {
		content, err := os.ReadFile(all[path])
		n.Must(err)
		n.Must(packing.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))}))
		_, err = packing.Write(content)
		n.Must(err)
	}
	n.Must(packing.Close())
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{Entrypoint: entrypoint, Env: []string{"PATH=/usr/bin:/bin"}},
	})
	n.Must(err)
	image, err = mutate.AppendLayers(image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	n.Must(err)
	reference, err := name.NewTag(tag)
	n.Must(err)
	n.Must(tarball.Write(reference, image, &archive))
	return archive.Bytes()
}
