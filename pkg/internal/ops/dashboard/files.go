package dashboard

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"
)

// LibrariesFile is the payload's archive of the terminal, the charts and what else web/package.json names.
const LibrariesFile = "dashboard.tar"

//go:embed web/static web/templates
var web embed.FS

func ownFiles(name string) ([]byte, error) { return web.ReadFile("web/static/" + name) }

// libraryFiles reads one file from LibrariesFile. It caches nothing, because a browser asks for each file only once.
func (s *Server) libraryFiles(name string) ([]byte, error) {
	content, err := s.Libraries()
	for archive := tar.NewReader(bytes.NewReader(content)); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == nil && header.Name == name {
			return io.ReadAll(archive)
		}
	}
	if errors.Is(err, io.EOF) {
		err = fs.ErrNotExist
	}
	return nil, err
}

func serveFiles(read func(name string) ([]byte, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		content, err := read(r.PathValue("file"))
		if errors.Is(err, fs.ErrNotExist) {
			http.NotFound(w, r)
			return
		} else if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", fmt.Sprintf(`"%.16x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, r.PathValue("file"), time.Time{}, bytes.NewReader(content))
	}
}
