package facts

import (
	"io/fs"
	"os"
	"path/filepath"
)

// WorldReadable reports whether any user can open a file, judging by the modes of the file and of the directories above it.
func WorldReadable(path string) bool {
	path, err := filepath.EvalSymlinks(path)
	for need := fs.FileMode(0o004); err == nil; path, need = filepath.Dir(path), 0o001 {
		var info fs.FileInfo
		if info, err = os.Stat(path); err != nil || info.Mode()&need == 0 {
			break
		} else if path == filepath.Dir(path) {
			return true
		}
	}
	return false
}
