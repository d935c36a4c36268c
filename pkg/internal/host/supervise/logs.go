package supervise

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// MaxLogSize is the size at which a log is rotated.
	MaxLogSize = 10 << 20
	// KeptLogs is the number of rotated files a component keeps.
	KeptLogs = 3

	launchLine    = "--- started "
	lastLineCount = 8
	maxLineLength = 400
	tailBytes     = 64 << 10
)

// LogPath is the path of a component's log.
func LogPath(dir, name string) string { return filepath.Join(dir, name+".log") }

// RotatedPath is the path of the nth newest rotated part of a log.
func RotatedPath(path string, n int) string { return fmt.Sprintf("%s.%d", path, n) }

// OpenLog opens a component's log for appending.
func OpenLog(dir, name string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(LogPath(dir, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// RotateLogs rotates each log in dir that is larger than limit.
func RotateLogs(dir string, limit int64) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, statErr := entry.Info(); statErr == nil && strings.HasSuffix(entry.Name(), ".log") && info.Size() > limit {
			err = errors.Join(err, rotate(filepath.Join(dir, entry.Name()), info.Size(), limit))
		}
	}
	return err
}

// rotate moves the start of a log to its first rotated file. The child keeps its descriptor, so the
// file is shortened in place.
func rotate(path string, size, limit int64) error {
	log, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	// A reader's lock postpones rotation until the next call, but only up to twice the limit: a hung reader must not fill the disk.
	if errors.Is(unix.Flock(int(log.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) && size <= 2*limit {
		return nil
	}
	for n := KeptLogs - 1; n >= 1; n-- {
		if err := os.Rename(RotatedPath(path, n), RotatedPath(path, n+1)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// Cutting whole blocks off the front loses nothing that is appended meanwhile.
	const block = 64 << 10
	front := (size - 1) / block * block
	return atomicfile.Write(RotatedPath(path, 1), 0o600, func(rotated *os.File) error {
		if _, err := io.CopyN(rotated, log, front); err != nil {
			return err
		}
		if unix.Fallocate(int(log.Fd()), unix.FALLOC_FL_COLLAPSE_RANGE, 0, front) == nil {
			return nil
		}
		// File systems other than ext4 and XFS lose what is written between these two calls.
		if _, err := io.Copy(rotated, log); err != nil {
			return err
		}
		return log.Truncate(0)
	})
}

// PauseRotation waits for a running rotation of the log at path to end, and postpones the next rotation until resume is called. During
// a rotation, the parts of a log are inconsistent.
func PauseRotation(ctx context.Context, path string) (resume func(), err error) {
	log, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, nil
	} else if err != nil {
		return nil, err
	}
	if err := retry.Until(ctx, func(context.Context) error {
		if errors.Is(unix.Flock(int(log.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK) {
			return errors.New(path + " is being rotated")
		}
		return nil
	}); err != nil {
		log.Close()
		return nil, err
	}
	return func() { log.Close() }, nil
}

// LastLines returns the last lines that a process wrote to the log at path, indented for a message.
func LastLines(path string) []string {
	lines := ReadTail(path)
	for len(lines) > 0 && strings.HasPrefix(lines[len(lines)-1], launchLine) {
		lines = lines[:len(lines)-1]
	}
	for i, line := range slices.Backward(lines) {
		if strings.HasPrefix(line, launchLine) {
			lines = lines[i+1:]
			break
		}
	}
	return Excerpt(lines)
}

// ReadTail returns the whole lines at the end of a file.
func ReadTail(path string) []string {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	size, _ := file.Seek(0, io.SeekEnd)
	start := max(0, size-tailBytes)
	tail, _ := io.ReadAll(io.NewSectionReader(file, start, size-start))
	if start > 0 {
		_, tail, _ = bytes.Cut(tail, []byte("\n"))
	}
	return strings.FieldsFunc(string(tail), func(r rune) bool { return r == '\n' })
}

// Excerpt picks the lines that say why a run failed: the last lines, plus the error line if a usage text or a stack trace came after
// it.
func Excerpt(lines []string) []string {
	lines = slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.TrimSpace(line) == "" })
	start := max(0, len(lines)-lastLineCount)
	excerpt := lines[start:]
	if i := slices.IndexFunc(lines[:start], func(line string) bool {
		return slices.ContainsFunc([]string{
			"panic: ", "fatal error: ", "Error: ",
			// Go's flag package, which etcd uses.
			"flag provided but not defined", "flag needs an argument", "bad flag syntax", "invalid value ", "invalid boolean ",
		}, func(start string) bool { return strings.HasPrefix(line, start) })
	}); i >= 0 {
		excerpt = slices.Concat([]string{lines[i], "..."}, excerpt)
	}
	for i, line := range excerpt {
		if len(line) > maxLineLength {
			line = strings.ToValidUTF8(line[:maxLineLength], "") + "..."
		}
		excerpt[i] = "  | " + line
	}
	return excerpt
}
