package fleet

import (
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// This file decides when a host's files are staged, put in place and taken back.

// upload is one file for a host.
type upload struct {
	spec.Upload
	checksum string
	// staged is the stamp of the copy on the host, once this run has sent it. A stamp holds mode, owner, size, inode and time.
	staged string
}

func (u *upload) stagedName() string {
	return fmt.Sprintf(".keelson-staged-%.16s-%.16s", digest([]byte(u.Target)), u.checksum)
}

func (u *upload) stagedPath() string { return path.Join(path.Dir(u.Target), u.stagedName()) }

// differs describes how the host's file differs from the upload, or returns "". It never shows content, which may be secret.
func (u *upload) differs(h *host) string {
	attributes, _, _ := strings.Cut(h.facts[u.Target], "|")
	has := strings.Fields(attributes)
	user, group, _ := strings.Cut(u.Owner, ":")
	switch {
	case h.installed[u.Target]:
	case len(has) != 6:
		return "new"
	case has[0] != u.checksum:
		return fmt.Sprintf("content %.12s -> %.12s", has[0], u.checksum)
	case has[1] != u.Mode:
		return fmt.Sprintf("mode %s -> %s", has[1], u.Mode)
	case user != has[2] && user != has[4] || group != "" && group != has[3] && group != has[5]:
		return fmt.Sprintf("owner %s:%s -> %s", has[2], has[3], u.Owner)
	}
	return ""
}

func (h *host) changedUploads() []*upload {
	return slices.DeleteFunc(slices.Clone(h.uploads), func(u *upload) bool { return u.differs(h) == "" })
}

// largeFiles returns the checksum and stamp of each large file that is in place, so that the next run need not read those files.
func (h *host) largeFiles() (known map[string]string) {
	for _, u := range h.uploads {
		_, stamp, _ := strings.Cut(h.facts[u.Target], "|")
		first, _, _ := strings.Cut(stamp, " ")
		if size, _ := strconv.Atoi(first); size >= 1<<20 && u.differs(h) == "" {
			if known == nil {
				known = map[string]string{}
			}
			known[u.Target] = u.checksum + " " + stamp
		}
	}
	return known
}

// use is what a file is to the node.
type use int

const (
	// unread is a file that the node does not read.
	unread use = iota
	image
	// setting is a config file, or a file that the config names.
	setting
	manifest
)

var pathInText = regexp.MustCompile(`/[^\s"',:=\]}]+`)

// uses returns a function that tells what each of the host's files is to its node. It reads the host's configs once.
func (h *host) uses() func(*upload) use {
	l, configs := layout.New(h.dataDir()), string(h.config)+h.facts["configs"]
	namedPaths := slices.DeleteFunc(pathInText.FindAllString(configs, -1), func(named string) bool { return named == h.dataDir() })
	return func(u *upload) use {
		within := func(dir string) bool { return strings.HasPrefix(u.Target, strings.ReplaceAll(dir, `\`, "/")+"/") }
		switch extension := path.Ext(u.Target); {
		case within(l.ManifestsDir):
			return manifest
		case within(l.ImagesDir):
			return image
		case within("/etc/keelson") && (extension == ".yaml" || extension == ".yml"), strings.Contains(configs, u.Target):
			return setting
		case slices.ContainsFunc(namedPaths, func(named string) bool { return within(path.Clean(named)) }):
			return setting
		}
		return unread
	}
}

// changed returns the uploads that have one of these uses and differ on the host.
func (h *host) changed(uses ...use) []*upload {
	useOf := h.uses()
	return slices.DeleteFunc(h.changedUploads(), func(u *upload) bool { return !slices.Contains(uses, useOf(u)) })
}

// stageFiles uploads the files of all hosts in parallel. Later phases put them in place, host by host.
func (f *Fleet) stageFiles(ctx context.Context) error {
	return f.each(f.where(hasWork), func(h *host) error { return f.upload(ctx, h, h.changedUploads(), false) })
}

// upload stages files. If early is set, it leaves a file for later whose owner does not exist on the host yet.
func (f *Fleet) upload(ctx context.Context, h *host, files []*upload, early bool) error {
	for _, file := range files {
		if file.staged != "" {
			continue
		}
		t := f.task(h, "upload "+file.Target)
		if t.Message = file.differs(h); f.DryRun {
			file.staged = "planned"
		}
		if err := t.change(func(t *task) error {
			err := f.stage(ctx, t, h, file)
			if early && exitCode(err) == unknownOwner {
				t.Message, err = "it waits for its owner, which a hook or a package may add", nil
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

// install puts staged files in place. On a node it backs up the replaced files, until confirmChange or takeBack.
func (f *Fleet) install(ctx context.Context, h *host, files []*upload) error {
	words, useOf := []string{"install_staged"}, h.uses()
	for _, file := range files {
		// Manifests get no backup: taking one back would delete objects, and maybe their data.
		backup := ""
		if isMember(h) && useOf(file) != manifest {
			backup = fmt.Sprintf(".keelson-replaced-%.16s", digest([]byte(file.Target)))
		}
		words = append(words, file.stagedPath(), file.Target, backup)
		h.installed[file.Target], h.facts[file.Target] = true, file.checksum+" "+file.staged
	}
	return f.mutate(h, words...).run(ctx)
}

// place stages files and puts them in place, ahead of the config.
func (f *Fleet) place(ctx context.Context, h *host, files []*upload, early bool) error {
	if err := f.upload(ctx, h, files, early); err != nil {
		return err
	} else if files = slices.DeleteFunc(files, func(u *upload) bool { return u.staged == "" }); len(files) == 0 || f.DryRun {
		return nil
	}
	return f.task(h, "put its files in place").change(func(*task) error { return f.install(ctx, h, files) })
}

// confirmChange records that the node works with its config and files, and deletes the backups.
func (f *Fleet) confirmChange(ctx context.Context, h *host) error {
	if err := f.mutate(h, "drop_backups").run(ctx); err != nil {
		return err
	}
	return f.note(ctx, h, func(n *notes) { n.Loaded, n.Files = h.inputsDigest(), h.largeFiles() })
}

// takeBack restores the config and files that a host last worked with, if cause says that a change has failed. It returns cause.
func (f *Fleet) takeBack(ctx context.Context, h *host, wasHealthy bool, cause error) error {
	if cause == nil || ctx.Err() != nil || isUnreachable(cause) {
		return cause
	}
	restored, err := f.mutate(h, "take_back").text(ctx)
	if err == nil && restored == "" {
		return cause
	}
	_ = f.task(h, "take the change back").change(func(t *task) error { // its failure is reported beside the cause
		if t.Output = restored; err != nil {
			return err
		}
		words := []string{"reload"}
		if !isRunning(h) {
			words = []string{"start_again", string(h.Role)}
		}
		recovered := func(s health.Status) bool {
			return s.Phase != health.Stopped && (s.Healthy || !wasHealthy) && !slices.ContainsFunc(s.Problems, isRefusal)
		}
		return steps(func() error { return f.mutate(h, words...).run(ctx) }, func() error { return f.await(ctx, t, h, recovered) })
	})
	return cause
}

// unwantedFiles names the files that an earlier run has staged and that the description no longer has.
func (h *host) unwantedFiles() []string {
	left := maps.Clone(h.stagedSizes)
	for _, file := range h.changedUploads() {
		delete(left, file.stagedName())
	}
	if lacksBuild(h) {
		delete(left, h.binary("").stagedName())
	}
	return slices.Sorted(maps.Keys(left))
}
