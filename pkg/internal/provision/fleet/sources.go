package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// This file finds and reads the sources of a host's files.

const maxUploads = 1000

// sourceFiles reads each source once, however many hosts get it.
type sourceFiles struct{ local, remote sync.Map }

// localFile describes a local file at the time when it was read.
type localFile struct {
	fs.FileInfo
	checksum string
}

func (s *sourceFiles) read(path string) (localFile, error) {
	once, _ := s.local.LoadOrStore(path, sync.OnceValues(func() (localFile, error) {
		info, err := os.Stat(path)
		if err != nil {
			return localFile{}, err
		} else if !info.Mode().IsRegular() {
			return localFile{}, fmt.Errorf("%s is not a regular file", path)
		}
		file, err := os.Open(path)
		if err != nil {
			return localFile{}, err
		}
		defer file.Close()
		sum := sha256.New()
		_, err = io.Copy(sum, file)
		return localFile{info, fmt.Sprintf("%x", sum.Sum(nil))}, err
	}))
	return once.(func() (localFile, error))()
}

func (s *sourceFiles) checksum(path string) (string, error) {
	file, err := s.read(path)
	return file.checksum, err
}

// open passes an upload's content to use. It then checks that the source has not changed since its checksum was computed.
func (s *sourceFiles) open(u *upload, use func(*io.SectionReader) error) error {
	if u.Source == "" {
		return use(io.NewSectionReader(strings.NewReader(u.Content), 0, int64(len(u.Content))))
	}
	was, err := s.read(u.Source)
	if err != nil {
		return err
	}
	file, err := os.Open(u.Source)
	if err != nil {
		return err
	}
	defer file.Close()
	err = use(io.NewSectionReader(file, 0, was.Size()))
	if now, statErr := file.Stat(); statErr != nil || now.Size() != was.Size() || !now.ModTime().Equal(was.ModTime()) {
		return faultf("apply again when it is complete", "%s has changed during this run", u.Source)
	}
	return err
}

// readSources finds faults in the local files before any host is contacted.
func (f *Fleet) readSources(context.Context) error {
	for _, path := range []string{f.RestoreFrom, f.RecoveryKeyFile} {
		if _, err := f.sources.checksum(path); err != nil && path != "" {
			return f.task(nil, "read the backup").fail(faultf("give a file of `keelson fleet backup` as --restore-from, and its key as --recovery-key-file", "%v", err))
		}
	}
	for _, h := range f.hosts {
		for _, given := range h.Files {
			if !isKept(h) {
				break
			} else if err := f.addUploads(h, given); err != nil {
				return f.task(h, "read its files").fail(faultf("correct source, which starts at the description's directory", "%s: %v", given.At, err))
			}
		}
	}
	return nil
}

// addUploads adds the files that one item of the description stands for.
func (f *Fleet) addUploads(h *host, given spec.Upload) error {
	info, err := os.Stat(given.Source)
	switch {
	case given.Source == "":
		return f.addUpload(h, given)
	case err != nil && spec.IsPattern(given.Source):
		return f.addMatches(h, given)
	case err != nil || !info.IsDir():
		if strings.HasSuffix(given.Target, "/") {
			given.Target += filepath.Base(given.Source)
		}
		return f.addUpload(h, given)
	}
	return fs.WalkDir(os.DirFS(given.Source), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file := given
		file.Source, file.Target = filepath.Join(given.Source, filepath.FromSlash(name)), path.Join(given.Target, name)
		return f.addUpload(h, file)
	})
}

// addMatches leaves hidden files out, as a shell does.
func (f *Fleet) addMatches(h *host, given spec.Upload) error {
	matches, err := filepath.Glob(given.Source)
	if err != nil {
		return err
	}
	isHidden := func(name string) bool { return strings.HasPrefix(filepath.Base(name), ".") }
	if matches = slices.DeleteFunc(matches, func(name string) bool { return isHidden(name) && !isHidden(given.Source) }); len(matches) == 0 {
		return fmt.Errorf("no file matches %s", given.Source)
	}
	taken := map[string]string{}
	for _, match := range matches {
		file := given
		if file.Source, file.Target = match, path.Join(given.Target, filepath.Base(match)); taken[file.Target] != "" {
			return fmt.Errorf("both %s and %s would become %s", taken[file.Target], match, file.Target)
		} else if _, err := os.Stat(match); err != nil {
			return err
		} else if err := f.addUploads(h, file); err != nil {
			return err
		}
		taken[file.Target] = match
	}
	return nil
}

func (f *Fleet) addUpload(h *host, given spec.Upload) error {
	file := &upload{Upload: given, checksum: given.SHA256}
	switch {
	case strings.ContainsAny(given.Target, "\n\r"):
		return fmt.Errorf("the name %q has a line break", given.Source)
	case given.Target == configPath:
		return errors.New(configPath + " is the fleet's own; use the key config")
	case given.Source != "":
		local, err := f.sources.read(given.Source)
		if err != nil {
			return err
		} else if file.checksum = local.checksum; cmp.Or(given.SHA256, local.checksum) != local.checksum {
			return fmt.Errorf("%s has the checksum %s, not %s", given.Source, local.checksum, given.SHA256)
		}
		// Whatever the local umask is, only a file's owner may write to it on a host.
		file.Mode = cmp.Or(file.Mode, strconv.FormatUint(uint64(local.Mode().Perm()&^0o022), 8))
	case given.URL == "":
		file.checksum = digest([]byte(file.Content))
	}
	if h.uploads = append(slices.DeleteFunc(h.uploads, func(other *upload) bool { return other.Target == file.Target }), file); len(h.uploads) > maxUploads {
		return fmt.Errorf("a host takes at most %d files", maxUploads)
	}
	return nil
}

// findDownloads finds the checksum of each URL for which the description gives none. One host downloads the file for that, and
// all hosts must then get the same content.
func (f *Fleet) findDownloads(ctx context.Context, h *host) (err error) {
	for _, file := range h.uploads {
		if file.checksum != "" {
			continue
		}
		once, _ := f.sources.remote.LoadOrStore(file.URL, sync.OnceValues(func() (string, error) {
			return h.query("checksum_at", forCurl(file.URL)).withEnv(h.proxies()).text(ctx)
		}))
		if file.checksum, err = once.(func() (string, error))(); exitCode(err) != 0 {
			return &fault{file.At + ": its source cannot be downloaded", outputOf(err), "give its sha256, or see that the host has curl and reaches the address"}
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c call) fromFile(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(c.withInput(file).run(ctx), file.Close())
}
