// Package logs reads the logs of a node's components from their files, so it works whatever else is down.
package logs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/cri"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/supervise"
)

const followInterval = 200 * time.Millisecond

// Source is one component's log.
type Source struct {
	// files lists the parts of the log, the oldest first.
	files func() []string
	// container is set for the line format of a container runtime.
	container bool
}

// Child is the log of the supervisor or one of its children.
func Child(l layout.Layout, name string) Source {
	path := supervise.LogPath(l.LogDir, name)
	return Source{files: func() []string {
		var paths []string
		for n := supervise.KeptLogs; n >= 1; n-- {
			paths = append(paths, supervise.RotatedPath(path, n))
		}
		return existing(append(paths, path))
	}}
}

// Pod is the log of a container of kube-system, over the runs that the kubelet has kept.
func Pod(l layout.Layout, name string) Source {
	return Source{container: true, files: func() []string {
		paths, _ := filepath.Glob(filepath.Join(l.PodLogDir, "kube-system_"+name+"-*", name, "*.log"))
		modified := map[string]time.Time{}
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil {
				modified[path] = info.ModTime()
			}
		}
		slices.SortStableFunc(paths, func(a, b string) int { return modified[a].Compare(modified[b]) })
		return paths
	}}
}

func existing(paths []string) []string {
	return slices.DeleteFunc(paths, func(path string) bool { _, err := os.Stat(path); return errors.Is(err, os.ErrNotExist) })
}

// position is how far a log has been read.
type position struct {
	file   os.FileInfo
	offset int64
}

// Print writes the last count lines, or all if count is negative. With follow it goes on until ctx ends.
func (s Source) Print(ctx context.Context, w io.Writer, count int, follow bool) error {
	files := s.files()
	if len(files) == 0 && !follow {
		return errors.New("it has no log yet")
	}
	var (
		lines []string
		read  []position
	)
	for _, path := range slices.Backward(files) {
		var part bytes.Buffer
		at, err := s.copyFrom(&part, path, 0)
		if err != nil {
			return err
		}
		read = append(read, at)
		if count < 0 || len(lines) < count {
			lines = append(slices.Collect(strings.Lines(part.String())), lines...)
		}
	}
	if count >= 0 {
		lines = lines[max(0, len(lines)-count):]
	}
	if _, err := io.WriteString(w, strings.Join(lines, "")); err != nil || !follow {
		return err
	}
	return s.follow(ctx, w, read)
}

func (s Source) follow(ctx context.Context, w io.Writer, read []position) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
		files := s.files()
		offsets := make([]int64, len(files))
		for i, path := range files {
			info, err := os.Stat(path)
			known := slices.IndexFunc(read, func(p position) bool { return err == nil && os.SameFile(p.file, info) })
			if known < 0 {
				continue
			}
			offsets[i] = read[known].offset
			// A child's log is rotated in place: its start has moved to the file before it.
			if offsets[i] > info.Size() && i > 0 {
				offsets[i-1], offsets[i] = offsets[i], 0
				if moved, err := os.Stat(files[i-1]); err == nil && offsets[i-1] > moved.Size() {
					offsets[i] = offsets[i-1] - moved.Size()
				}
			}
		}
		read = nil
		for i, path := range files {
			at, err := s.copyFrom(w, path, offsets[i])
			if errors.Is(err, os.ErrNotExist) {
				continue
			} else if err != nil {
				return err
			}
			read = append(read, at)
		}
	}
}

// copyFrom writes a file's text from offset on. Of a container's log it takes whole lines only.
func (s Source) copyFrom(w io.Writer, path string, offset int64) (position, error) {
	file, err := os.Open(path)
	if err != nil {
		return position{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return position{}, err
	}
	rest := io.NewSectionReader(file, offset, max(0, info.Size()-offset))
	if !s.container {
		n, err := io.Copy(w, rest)
		return position{info, min(offset+n, info.Size())}, err
	}
	for lines := bufio.NewReader(rest); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return position{info, offset}, nil
		} else if err != nil {
			return position{}, err
		}
		offset += int64(len(line))
		text, partial := cri.LogText(strings.TrimSuffix(line, "\n"))
		if !partial {
			text += "\n"
		}
		if _, err := fmt.Fprint(w, text); err != nil {
			return position{}, err
		}
	}
}
