package fleet

import (
	"cmp"
	"context"
	"errors"
	"io"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

// findBuild finds the checksums of the binary that the host has, and of the binary that it should have.
func (f *Fleet) findBuild(ctx context.Context, h *host) (err error) {
	binary, source := f.spec.Binary, f.spec.Source(h.arch)
	switch {
	case binary.URL != "":
		h.wants.checksum, err = f.publishedChecksum(ctx, h, source)
	case binary.File != "":
		h.wants.path = source
		h.wants.checksum, err = f.localChecksum(source, binary.SHA256[h.arch])
	case hasBinary(h):
		h.wants = h.runs
		return nil
	case f.Self != "" && h.arch == runtime.GOARCH:
		h.wants.path = f.Self
		h.wants.checksum, err = f.sources.checksum(f.Self)
	default:
		return faultf("set binary.file or binary.url to a binary for "+h.arch, "it has no keelson binary")
	}
	if err != nil || !hasBinary(h) {
		return err
	} else if h.runs.checksum = h.notes.Checksum; h.notes.Build != h.runs.Build || h.notes.Checksum == "" {
		h.runs.checksum, err = h.query("checksum", h.facts["file"]).text(ctx)
	}
	if h.runs.checksum == h.wants.checksum {
		h.wants = h.runs
	}
	return err
}

func firstChecksum(text string) string {
	return strings.ToLower(regexp.MustCompile(`^[0-9a-fA-F]{64}\b`).FindString(text))
}

func (f *Fleet) localChecksum(path, want string) (string, error) {
	sum, err := f.sources.checksum(path)
	if err != nil {
		return "", faultf("correct binary.file, which starts at the description's directory", "%s: %v", f.spec.Binary.At, err)
	}
	beside, _ := config.ReadText(path + ".sha256") // it need not be there
	if want = cmp.Or(want, firstChecksum(beside), sum); want != sum {
		return "", faultf("fetch it again, or correct the checksum", "%s has the checksum %s, not %s", path, sum, want)
	}
	return sum, nil
}

func (f *Fleet) publishedChecksum(ctx context.Context, h *host, address string) (string, error) {
	if sum := f.spec.Binary.SHA256[h.arch]; sum != "" {
		return sum, nil
	}
	if strings.HasPrefix(address, "http://") {
		return "", faultf("give binary.sha256."+h.arch+", or use https", "binary.url is plain HTTP, where whoever can change the binary can change its .sha256 too")
	}
	const fix = "give binary.sha256, or see that the host has curl and reaches the address"
	address, query, _ := strings.Cut(address, "?")
	text, err := h.query("download", forCurl(strings.TrimSuffix(address+".sha256?"+query, "?"))).withEnv(h.proxies()).text(ctx)
	if exitCode(err) != 0 {
		return "", &fault{"the .sha256 file beside binary.url cannot be downloaded", outputOf(err), fix}
	} else if err == nil && firstChecksum(text) == "" {
		return "", faultf(fix, "the .sha256 file beside binary.url does not begin with a checksum")
	}
	return firstChecksum(text), err
}

// forCurl escapes text for a double-quoted value in curl's config.
func forCurl(text string) string {
	return strings.NewReplacer(`\`, `\\`, `"`, `\"`, " ", "%20").Replace(text)
}

func lacksBuild(h *host) bool { return h.wants.checksum != h.runs.checksum }

// hasUnwantedBinary reports whether an earlier apply has delivered a binary to a host that should keep its current build. The
// next upgrade or start would install that binary.
func hasUnwantedBinary(h *host) bool {
	waiting := h.facts["delivered"]
	return !lacksBuild(h) && waiting != "" && waiting != h.wants.checksum
}

// binary returns the upload of the keelson binary. The host downloads it from url, unless there is a local copy.
func (h *host) binary(url string) *upload {
	file := &upload{Upload: spec.Upload{Target: cmp.Or(h.facts["binary"], "/usr/local/bin/keelson"), Source: h.wants.path, Mode: "755", Owner: "0:0"}, checksum: h.wants.checksum}
	if file.Source == "" {
		file.URL = url
	}
	return file
}

// peekAtBuilds checks the description's version in a run that delivers nothing. One host of each architecture runs the binary
// once, and does not keep it.
func (f *Fleet) peekAtBuilds(ctx context.Context) error {
	hosts := f.where(isKept, func(h *host) bool { return h.wants.Build == "" && f.spec.Version != "" })
	slices.SortStableFunc(hosts, func(a, b *host) int { return cmp.Compare(a.arch, b.arch) })
	return f.each(slices.CompactFunc(hosts, func(a, b *host) bool { return a.arch == b.arch }), func(h *host) error {
		t, found := f.task(h, "compare versions"), build{}
		if h.wants.path == "" && slices.Contains(h.packages, "curl") {
			t.skip("that takes curl")
			return nil
		}
		return t.run(func(*task) (err error) {
			if file := h.binary(f.spec.Source(h.arch)); file.URL != "" {
				err = h.query("version_of", "download", forCurl(file.URL)).withEnv(h.proxies()).decode(ctx, &found)
			} else {
				err = f.sources.open(file, func(content *io.SectionReader) error {
					return h.query("version_of", "cat").withInput(content).decode(ctx, &found)
				})
			}
			if err != nil {
				return err
			}
			return f.checkVersion(found)
		})
	})
}

func (f *Fleet) checkVersion(file build) error {
	if want := cmp.Or(f.spec.Version, file.Version); want != file.Version {
		return faultf("correct version or binary", "its binary is %s, and the fleet file asks for %s", file.Version, want)
	}
	return nil
}

func (f *Fleet) deliver(ctx context.Context) error {
	return f.each(f.where(isKept), func(h *host) error {
		if names := h.unwantedFiles(); len(names) > 0 {
			if err := f.task(h, "discard the uploads of an earlier apply").change(func(*task) error { return f.mutate(h, append([]string{"unstage"}, names...)...).run(ctx) }); err != nil {
				return err
			}
			for _, name := range names {
				delete(h.stagedSizes, name)
			}
		}
		if hasUnwantedBinary(h) {
			return f.task(h, "discard the binary of an earlier apply").change(func(*task) error { return f.mutate(h, "discard").run(ctx) })
		}
		t := f.task(h, "deliver keelson")
		if !lacksBuild(h) {
			t.skip("it has " + h.runs.Version)
			return nil
		}
		return t.change(func(t *task) error {
			if file := h.binary(f.spec.Source(h.arch)); h.facts["delivered"] != h.wants.checksum {
				if err := steps(func() error { return f.stage(ctx, t, h, file) }, func() error { return f.mutate(h, "deliver", file.stagedPath(), file.checksum).run(ctx) }); err != nil {
					return err
				}
			}
			if err := h.query("coming", "version", "-o", "json").decode(ctx, &h.wants); isUnreachable(err) {
				return err
			} else if err != nil || h.wants.Build == "" {
				return &fault{"the binary cannot run a node there", outputOf(err), "give a released binary for " + h.arch + ", and see that /usr/local/bin is not mounted noexec"}
			}
			t.Message = h.wants.Version
			return nil
		})
	})
}

// checkVersions refuses wrong versions and version skew, among the builds that are known. Each node checks its own upgrade again.
func (f *Fleet) checkVersions() (err error) {
	known := f.where(isKept, func(h *host) bool { return h.wants.Build != "" })
	for _, h := range known {
		t, to := f.task(h, "compare versions"), clusterinfo.Minor(h.wants.Kubernetes)
		if wrong := f.checkVersion(h.wants); wrong != nil {
			err = errors.Join(err, t.fail(wrong))
		} else if first := known[0]; f.spec.Source("") != "" && first.wants.Version != h.wants.Version {
			err = errors.Join(err, t.fail(faultf("take the files of all architectures from one release", "its file is %s, and that of %s is %s", h.wants.Version, first.label, first.wants.Version)))
		} else if from := clusterinfo.Minor(h.runs.Kubernetes); isMember(h) && isServer(h) && hasBinary(h) && clusterinfo.SkipsMinor(from, to) {
			err = errors.Join(err, t.fail(faultf("upgrade by one minor version at a time", "it has Kubernetes %s, and is to get %s", h.runs.Kubernetes, h.wants.Kubernetes)))
		} else if server := f.skewedServer(h); server != nil {
			err = errors.Join(err, t.fail(faultf("give all hosts one release, by the key binary and without --limit",
				"it is to have Kubernetes %s, which does not go with %s on %s", h.wants.Kubernetes, server.willRun().Kubernetes, server.label)))
		}
	}
	return err
}

func (h *host) willRun() build {
	if isKept(h) {
		return h.wants
	}
	return h.runs
}

// skewedServer returns a server whose version does not go with the version that h is to get, or nil.
// A server that is already a member is exempt, since servers differ during an upgrade.
func (f *Fleet) skewedServer(h *host) *host {
	if isServer(h) && isMember(h) {
		return nil
	}
	for _, server := range f.where(isServer, func(s *host) bool { return !s.Reset && s.willRun().Build != "" && (isMember(s) || isKept(s)) }) {
		if !clusterinfo.MinorMayJoin(h.Role, clusterinfo.Minor(h.wants.Kubernetes), clusterinfo.Minor(server.willRun().Kubernetes), false) {
			return server
		}
	}
	return nil
}
