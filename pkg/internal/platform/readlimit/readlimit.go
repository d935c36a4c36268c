// Package readlimit reads whole files and streams that must not be larger than a limit.
package readlimit

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// TooLarge is the error for content that exceeds its limit. Its value is the limit in bytes.
type TooLarge int64

func (limit TooLarge) Error() string {
	switch {
	case limit%(1<<20) == 0:
		return fmt.Sprintf("larger than %d MiB", limit>>20)
	case limit%(1<<10) == 0:
		return fmt.Sprintf("larger than %d KiB", limit>>10)
	}
	return fmt.Sprintf("larger than %d bytes", int64(limit))
}

// All reads to the end of r. It never returns partial content.
func All(r io.Reader, limit int64) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(content)) > limit {
		err = fmt.Errorf("it is %w", TooLarge(limit))
	}
	if err != nil {
		return nil, err
	}
	return content, nil
}

// File reads a file. Its errors name the path.
func File(path string, limit int64) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := All(file, limit)
	if errors.Is(err, TooLarge(limit)) {
		return nil, fmt.Errorf("%s is %w", path, TooLarge(limit))
	}
	return content, err
}
