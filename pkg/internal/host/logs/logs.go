// Package logs reads the logs of a node's components from their files, so it works even when the components are down.
package logs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"keelson.dev/keelson/pkg/internal/host/cri"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

const followInterval = 200 * time.Millisecond

// Source is one component's log.
type Source struct {
	// files lists the parts of the log, the oldest first. They need not exist.
	files func() []string
	// live is the part that is rotated in place. A container's log has none.
	live string
	// container is set for the line format of a container runtime.
	container bool
}

// Child is the log of the supervisor or one of its children.
func Child(l layout.Layout, name string) Source {
	path := supervise.LogPath(l.LogDir, name)
	return Source{live: path, files: func() []string {
		var paths []string
		for n := supervise.KeptLogs; n >= 1; n-- {
			paths = append(paths, supervise.RotatedPath(path, n))
		}
		return append(paths, path)
	}}
}

// Pod is the log of a container in kube-system, across all the runs that the kubelet has kept.
func Pod(l layout.Layout, name string) Source {
	return Source{container: true, files: func() []string {
		dirs := filepath.Join(l.PodLogDir, "kube-system_"+name+"-*", name)
		// The kubelet rotates 0.log to 0.log.DATE-TIME. Older files, which it has compressed, are left out.
		rotated, _ := filepath.Glob(filepath.Join(dirs, "*.log.*[0-9]"))
		current, _ := filepath.Glob(filepath.Join(dirs, "*.log"))
		paths := slices.Concat(rotated, current)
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

// Print writes the last count lines, or all lines if count is negative. With follow it keeps printing until ctx ends.
func (s Source) Print(ctx context.Context, w io.Writer, count int, follow bool) error {
	r := reader{Source: s}
	defer r.close()
	for ; ; count = -1 {
		text, err := r.next(ctx, count)
		switch {
		case err != nil && follow && ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case len(r.parts) == 0 && !follow:
			return errors.New("it has no log yet")
		case len(text) > 0:
			if _, err := w.Write(text); err != nil {
				return err
			}
		}
		if !follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
	}
}

// reader knows how far a log has been read.
type reader struct {
	Source
	parts []*part // the oldest first
}

// part is one file of a log. The file stays open until it is deleted, for two reasons: it may be renamed while it has unread lines,
// and a new file could otherwise reuse its inode and be mistaken for it.
type part struct {
	file   *os.File
	info   os.FileInfo
	offset int64
}

func (r *reader) close() {
	for _, p := range r.parts {
		p.file.Close()
	}
}

// next returns what has been written since the last call: its last count lines, or all if count is negative.
func (r *reader) next(ctx context.Context, count int) ([]byte, error) {
	if r.live != "" {
		resume, err := supervise.PauseRotation(ctx, r.live)
		if err != nil {
			return nil, err
		}
		defer resume()
	}
	if err := r.refresh(); err != nil {
		return nil, err
	}
	var text []byte
	for _, p := range slices.Backward(r.parts) {
		// Rotation can cut in the middle of a line, so a line is known to be whole only once the previous line's end has been read.
		if count == 0 && !r.container || count >= 0 && bytes.Count(text, []byte("\n")) > count {
			p.offset = p.info.Size()
			continue
		}
		older, err := p.read(r.container)
		if err != nil {
			return nil, err
		}
		text = append(older, text...)
	}
	r.parts = slices.DeleteFunc(r.parts, func(p *part) bool {
		deleted := p.info.Sys().(*syscall.Stat_t).Nlink == 0
		if deleted {
			p.file.Close()
		}
		return deleted
	})
	return lastLines(text, count), nil
}

// refresh opens the files that are new, and notes how long each part is now.
func (r *reader) refresh() error {
	for _, p := range r.parts {
		info, err := p.file.Stat()
		if err != nil {
			return err
		}
		p.info = info
	}
	known := len(r.parts)
	for _, path := range r.files() {
		opened, err := openPart(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		i := slices.IndexFunc(r.parts, func(p *part) bool { return os.SameFile(p.info, opened.info) })
		if i < 0 {
			r.parts = append(r.parts, opened)
			continue
		}
		opened.file.Close()
		if live := r.parts[i]; path == r.live {
			// Rotation has moved the start of the live file into the new files, so the read offset moves there too.
			for _, moved := range r.parts[known:] {
				moved.offset = min(live.offset, moved.info.Size())
				live.offset -= moved.offset
			}
			r.parts = append(slices.Delete(r.parts, i, i+1), live)
		}
	}
	return nil
}

func openPart(path string) (*part, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &part{file: file, info: info}, nil
}

// read returns the text that has not been read yet. From a container's log it returns only whole lines.
func (p *part) read(container bool) ([]byte, error) {
	if p.offset > p.info.Size() {
		p.offset = 0 // the file was truncated
	}
	raw := make([]byte, p.info.Size()-p.offset)
	n, err := p.file.ReadAt(raw, p.offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if raw = raw[:n]; !container {
		p.offset += int64(n)
		return raw, nil
	}
	raw = raw[:bytes.LastIndexByte(raw, '\n')+1]
	p.offset += int64(len(raw))
	var text []byte
	for line := range strings.Lines(string(raw)) {
		piece, partial := cri.LogText(strings.TrimSuffix(line, "\n"))
		if text = append(text, piece...); !partial {
			text = append(text, '\n')
		}
	}
	return text, nil
}

func lastLines(text []byte, count int) []byte {
	if count < 0 {
		return text
	}
	start := len(text)
	for ; count > 0 && start > 0; count-- {
		start = bytes.LastIndexByte(text[:start-1], '\n') + 1
	}
	return text[start:]
}
