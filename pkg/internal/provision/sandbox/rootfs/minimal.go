package rootfs

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"keelson.dev/keelson/pkg/internal/provision/sandbox/protocol"
)

// mountMinimal makes a root whose only programs are those that a node takes from its host.
func mountMinimal(host protocol.Host, root string) error {
	err := once(filepath.Join(host.Disk, "prepared"), func() error {
		files := map[string]bool{}
		for _, name := range []string{"nft", "mount", "umount"} {
			path, err := findProgram(name)
			if err != nil {
				return err
			}
			if err := addWithLibraries(files, path); err != nil {
				return fmt.Errorf("find the libraries of %s: %w", path, err)
			}
		}
		for path := range files {
			if err := copyProgram(path, filepath.Join(root, path)); err != nil {
				return fmt.Errorf("copy %s to the host: %w", path, err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A root has to be a mount point.
	return bindDisk(root, root)
}

func findProgram(name string) (string, error) {
	for _, dir := range filepath.SplitList(protocol.Path) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			return path, nil
		}
	}
	return "", fmt.Errorf("a minimal host needs the machine's %s, which is not in %s; install it", name, protocol.Path)
}

// addWithLibraries adds an ELF file to the set, with its loader and everything that it is linked to.
func addWithLibraries(files map[string]bool, path string) error {
	if files[path] {
		return nil
	}
	files[path] = true
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			loader, err := io.ReadAll(segment.Open())
			if err != nil {
				return err
			}
			files[strings.TrimRight(string(loader), "\x00")] = true
		}
	}
	names, err := file.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range names {
		library, err := findLibrary(name, file, filepath.Dir(path))
		if err != nil {
			return err
		}
		if err := addWithLibraries(files, library); err != nil {
			return err
		}
	}
	return nil
}

// findLibrary searches where a loader without a cache would. The host's loader has no cache.
func findLibrary(name string, user *elf.File, origin string) (string, error) {
	var dirs []string
	for _, tag := range []elf.DynTag{elf.DT_RUNPATH, elf.DT_RPATH} {
		lists, _ := user.DynString(tag)
		for _, list := range lists {
			dirs = append(dirs, filepath.SplitList(strings.ReplaceAll(list, "$ORIGIN", origin))...)
		}
	}
	// /usr first: where /lib is a link to it, not every loader looks under both names.
	for _, pattern := range []string{"/usr/lib/*-linux-*", "/usr/lib", "/usr/lib64", "/lib/*-linux-*", "/lib", "/lib64"} {
		matches, _ := filepath.Glob(pattern)
		dirs = append(dirs, matches...)
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		if library, err := elf.Open(path); err == nil {
			library.Close()
			if library.Class == user.Class && library.Machine == user.Machine {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("%s is in none of %s", name, strings.Join(dirs, ", "))
}

func copyProgram(source, target string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, content, 0o755)
}
