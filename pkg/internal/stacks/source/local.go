package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/override"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
)

const (
	maxFiles    = 1000
	maxDirDepth = 8
)

// Reader finds a server's own sources. It reads a file for its digest only when that may have changed. It is not
// safe for concurrent use.
type Reader struct {
	Dir        string
	Config     *config.Loaded
	Registries registryproxy.Source

	seen, seenBefore map[string]string // digests, by path and stamp
}

// Read lists the sources of one kind. An error means that the list may be incomplete.
func (r *Reader) Read(kind string) (listing Listing, err error) {
	r.seenBefore, r.seen = r.seen, map[string]string{}
	loaded, spec := r.Config, r.Config.Spec
	listing.Dropped = func(name string) bool { return Dropped(loaded, name) }
	switch kind {
	case Stacks:
		for _, name := range slices.Sorted(maps.Keys(spec.Stacks)) {
			given := spec.Stacks[name]
			listing.Local = append(listing.Local, Local{kind + name, digestOf(given), func(context.Context, Content) (Content, error) { return Content{Stack: &given}, nil }})
		}
	case Charts:
		for _, name := range slices.Sorted(maps.Keys(spec.Charts)) {
			listing.Local = append(listing.Local, r.chart(name, spec.Charts[name]))
		}
	case Manifests:
		listing.Dirs = map[string]Place{}
		if _, err := os.Stat(r.Dir); !errors.Is(err, os.ErrNotExist) {
			err = r.walk(".", &listing)
			return listing, err
		}
	case Cloud:
		if path := spec.CloudProvider.Config; path != "" {
			listing.Local = []Local{{kind + "config", r.digestOfFile(path, corev1.MaxSecretSize), func(_ context.Context, has Content) (Content, error) {
				return loadCloudConfig(path, has)
			}}}
		}
	}
	listing.Local = slices.DeleteFunc(listing.Local, func(l Local) bool { return !loaded.Has(settingOf(l.Name)) })
	return listing, nil
}

// Dropped reports whether the supervisor has seen a person take a source out of the config.
func Dropped(loaded *config.Loaded, name string) bool { return loaded.Dropped(settingOf(name)) }

// settingOf is the part of the config that a source comes from.
func settingOf(name string) string {
	if strings.HasPrefix(name, Cloud) {
		return "cloudProvider.config"
	}
	return strings.Replace(name, "/", ".", 1)
}

func placeOf(dir string) (Place, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME|unix.STATX_MNT_ID, &stat); err != nil {
		return Place{}, &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	// A new directory often gets the inode of the one just deleted.
	born := time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)).UnixNano()
	return Place{stat.Mnt_id, unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Ino, born}, nil
}

// errEmpty marks an empty file, which is what a full disk or a power cut leaves behind.
func errEmpty(path, instead string) error {
	return fmt.Errorf("%s:1: the file is empty; %s", path, instead)
}

func digestOf(parts ...any) string {
	text, _ := json.Marshal(parts) // they were read as YAML
	return digest.FromBytes(text).Encoded()
}

// digestOfFile returns a file's digest. If the file cannot be read it returns the digest of the error, and Load reports the error.
func (r *Reader) digestOfFile(path string, limit int64) string {
	var stat syscall.Stat_t
	if !filepath.IsAbs(path) || syscall.Stat(path, &stat) != nil {
		return "no file"
	}
	stamp := fmt.Sprint(path, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
	if r.seen[stamp] = r.seenBefore[stamp]; r.seen[stamp] == "" {
		content, err := readFile(path, limit)
		r.seen[stamp] = digestOf(digest.FromBytes(content), fmt.Sprint(err))
	}
	return r.seen[stamp]
}

func readFile(path string, limit int64) ([]byte, error) {
	// Look first: opening a pipe waits for a writer.
	if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%s: it does not exist, or is a link to nothing; create it, or correct the path", path)
	} else if err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: it is not a regular file; name one", path)
	}
	return readlimit.File(path, limit)
}

func (r *Reader) walk(below string, listing *Listing) error {
	local, skipped := &listing.Local, &listing.Skipped
	entries, err := os.ReadDir(filepath.Join(r.Dir, below))
	if err != nil {
		return err
	} else if listing.Dirs[below], err = placeOf(filepath.Join(r.Dir, below)); err != nil {
		return err
	}
	for _, entry := range entries {
		name := filepath.Join(below, entry.Name())
		path := filepath.Join(r.Dir, name)
		info, statErr := os.Stat(path)
		switch isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))); {
		case config.IsLeftover(entry.Name()):
		case statErr == nil && info.IsDir() && strings.Count(name, "/") >= maxDirDepth:
			*skipped = append(*skipped, fmt.Sprintf("%s: not read; directories nest at most %d deep", path, maxDirDepth))
		case statErr == nil && info.IsDir():
			if err := r.walk(name, listing); err != nil {
				return err
			}
		case statErr != nil && !isManifest:
			// The path may lead to a directory of manifests on a disk that is not mounted.
			return fmt.Errorf("%w; fix that link, or remove it", statErr)
		case !isManifest || !utf8.ValidString(name):
			*skipped = append(*skipped, fmt.Sprintf("%q: not read; a manifest's name is in UTF-8 and ends in .yaml, .yml or .json", path))
		case len(*local) == maxFiles:
			return fmt.Errorf("%s holds more than %d manifests; join some", r.Dir, maxFiles)
		default:
			*local = append(*local, Local{Manifests + name, r.digestOfFile(path, manifest.MaxSize), func(_ context.Context, has Content) (Content, error) {
				return loadManifest(path, has)
			}})
		}
	}
	return nil
}

func loadManifest(path string, has Content) (Content, error) {
	text, err := readFile(path, manifest.MaxSize)
	if err == nil && len(text) == 0 {
		err = errEmpty(path, "to remove its objects, delete it")
	} else if err = cmp.Or(err, config.CheckWhole(path, text, has.Manifest)); err == nil {
		_, err = manifest.Parse(path, text)
	}
	return Content{Manifest: text}, err
}

func loadCloudConfig(path string, has Content) (Content, error) {
	text, err := readFile(path, corev1.MaxSecretSize)
	if err != nil {
		return Content{}, err
	} else if len(text) == 0 && has.Manifest != nil {
		return Content{}, errEmpty(path, "to remove its Secret, take cloudProvider.config out")
	}
	text, err = json.Marshal(corev1.Secret{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "cloud-config"},
		Data: map[string][]byte{"cloud.conf": text},
	})
	return Content{Manifest: text}, err
}

func (r *Reader) chart(name string, given v1.Chart) Local {
	sum := digestOf(given, r.digestOfFile(given.Chart, helm.MaxArchiveSize), r.digestOfFile(given.ValuesFile, manifest.MaxSize))
	return Local{Charts + name, sum, func(ctx context.Context, has Content) (Content, error) {
		release, err := r.loadRelease(ctx, name, given, has.Release != nil && len(has.Release.Values) > 0)
		if err != nil {
			err = fmt.Errorf("%s: charts %q: %w", r.Config.Origin("charts."+name), name, err)
		}
		return Content{Release: release}, err
	}}
}

func (r *Reader) loadRelease(ctx context.Context, name string, given v1.Chart, hadValues bool) (release *helm.Release, err error) {
	release = &helm.Release{Name: name, Namespace: cmp.Or(given.Namespace, metav1.NamespaceDefault), Patches: given.Patches}
	if given.ValuesFile != "" {
		text, err := readFile(given.ValuesFile, manifest.MaxSize)
		if err != nil {
			return nil, err
		} else if len(text) == 0 && hadValues {
			return nil, errEmpty(given.ValuesFile, "write {} into it if the chart is to have none of its values")
		} else if release.Values, err = manifest.Values(given.ValuesFile, text); err != nil {
			return nil, err
		}
	}
	release.Values = override.Overlay(release.Values, given.Values)
	var archive []byte
	if filepath.IsAbs(given.Chart) {
		archive, err = readFile(given.Chart, helm.MaxArchiveSize)
	} else {
		archive, err = helm.Fetch(ctx, r.Registries, given)
	}
	if err != nil {
		return nil, err
	}
	release.SetArchive(archive)
	return release, release.Check()
}

// Faults returns, by kind, what is wrong with the sources that can be read without a network.
func (r *Reader) Faults(ctx context.Context) map[string][]error {
	faults := map[string][]error{}
	for _, kind := range Kinds() {
		listing, err := r.Read(kind)
		if err != nil {
			faults[kind] = append(faults[kind], err)
		}
		for _, own := range listing.Local {
			if name, isChart := strings.CutPrefix(own.Name, Charts); isChart && !filepath.IsAbs(r.Config.Spec.Charts[name].Chart) {
				continue
			} else if _, err := own.Load(ctx, Content{}); err != nil {
				faults[kind] = append(faults[kind], err)
			}
		}
	}
	return faults
}
