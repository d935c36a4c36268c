package localfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestAFailedWriteLeavesOnlyTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	for _, step := range []struct {
		content, want string
		err           error
	}{{"first", "first", nil}, {"cut short", "first", io.ErrUnexpectedEOF}, {"second", "second", nil}} {
		err := Replace(path, func(out io.Writer) error {
			_, err := io.WriteString(out, step.content)
			return errors.Join(err, step.err)
		})
		got, _ := os.ReadFile(path)
		if entries, _ := os.ReadDir(dir); !errors.Is(err, step.err) || string(got) != step.want || len(entries) != 1 {
			t.Errorf("after writing %q: error %v, content %q, directory %v", step.content, err, got, entries)
		}
	}
}
