package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
)

// This file sends a file's content to its staging path on a host.

const (
	// A compressible file is sent in parts that double from this size, until a part shows that the link is slow. The rest is
	// then compressed.
	sampleSize = 8 << 20
	// slowLink is in bytes per second. On a faster link, decompressing takes more time than it saves.
	slowLink = 20 << 20

	progressEvery = 2 * time.Second

	// The exit codes of the shell function stage.
	unknownOwner, wrongContent = 3, 4
)

// parseStagedSizes reads the fact "staged", which has a name and a size on each line.
func parseStagedSizes(text string) map[string]int64 {
	sizes := map[string]int64{}
	for line := range strings.Lines(text) {
		name, size, _ := strings.Cut(strings.TrimSpace(line), " ")
		sizes[name], _ = strconv.ParseInt(size, 10, 64) // 0 if the file has gone
	}
	return sizes
}

// stage sends a file, or resumes the upload of an earlier run. It replaces no file on the host.
func (f *Fleet) stage(ctx context.Context, t *task, h *host, u *upload) (err error) {
	if u.URL != "" {
		u.staged, err = f.mutate(h, "stage", "", u.checksum, u.Mode, u.Owner, u.stagedPath(), "0", "download", forCurl(u.URL)).withEnv(h.proxies()).text(ctx)
	} else {
		err = f.sources.open(u, func(content *io.SectionReader) error {
			begun := h.stagedSizes[u.stagedName()]
			if begun > 0 && begun <= content.Size() {
				t.progress(fmt.Sprintf("going on from %d of %d MiB", begun>>20, content.Size()>>20))
				if err := f.send(ctx, t, h, u, content, begun); exitCode(err) != wrongContent {
					return err
				}
			}
			return f.send(ctx, t, h, u, content, 0)
		})
	}
	if err != nil {
		u.staged = ""
	}
	return err
}

func (f *Fleet) send(ctx context.Context, t *task, h *host, u *upload, content *io.SectionReader, offset int64) (err error) {
	// SSH protects what this run sends. A part from an earlier run may have been damaged by a power cut, so a resumed file is verified.
	verify, size, unpack := "", content.Size(), []string{"cat"}
	if offset > 0 {
		verify = u.checksum
	}
	sent := &meter{task: t, done: offset, size: size, shown: time.Now()}
	part := func(length int64) io.Reader { return io.TeeReader(io.NewSectionReader(content, offset, length), sent) }
	compress, worthIt := false, size-offset > 2*sampleSize && h.facts["gzip"] != "" && shrinks(io.NewSectionReader(content, (offset+size)/2, sampleSize/8))
	for length := int64(sampleSize); worthIt && !compress && size-offset > 2*length; length *= 2 {
		began := time.Now()
		if err := f.mutate(h, "append", u.stagedPath(), fmt.Sprint(offset), "cat").withInput(part(length)).run(ctx); err != nil {
			return err
		}
		offset, compress = offset+length, float64(length)/time.Since(began).Seconds() < slowLink
	}
	rest := part(size - offset)
	if compress {
		var packing sync.WaitGroup
		plain := rest
		packed, pipe := io.Pipe()
		packing.Go(func() { pipe.CloseWithError(pack(pipe, plain)) })
		defer packing.Wait()
		defer packed.Close()
		rest, unpack, t.Message = packed, []string{"gzip", "-d"}, strings.TrimPrefix(t.Message+", compressed", ", ")
	}
	words := append([]string{"stage", fmt.Sprint(size), verify, u.Mode, u.Owner, u.stagedPath(), fmt.Sprint(offset)}, unpack...)
	u.staged, err = f.mutate(h, words...).withInput(rest).text(ctx)
	return err
}

func pack(out io.Writer, plain io.Reader) error {
	packer := gzip.NewWriter(out)
	_, err := io.Copy(packer, plain)
	return errors.Join(err, packer.Close())
}

func shrinks(sample *io.SectionReader) bool {
	var packed bounded
	return pack(&packed, sample) == nil && int64(len(packed)) < sample.Size()*9/10
}

// meter reports how far an upload is.
type meter struct {
	task       *task
	done, size int64
	shown      time.Time
}

func (m *meter) Write(data []byte) (int, error) {
	if m.done += int64(len(data)); time.Since(m.shown) >= progressEvery {
		m.shown = time.Now()
		m.task.progress(fmt.Sprintf("%d of %d MiB", m.done>>20, m.size>>20))
	}
	return len(data), nil
}
