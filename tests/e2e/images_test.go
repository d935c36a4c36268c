package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/klauspost/compress/zstd"
)

// demoVariant is the demo image under another identity, so that importing it cannot be a no-op.
func demoVariant(h host, label string, change ...func(*v1.ConfigFile)) v1.Image {
	image, err := tarball.ImageFromPath(build.Path(".build/demo.tar"), nil)
	h.Must(err)
	config, err := image.ConfigFile()
	h.Must(err)
	config.Config.Labels = map[string]string{"variant": label}
	for _, apply := range change {
		apply(config)
	}
	image, err = mutate.ConfigFile(image, config)
	h.Must(err)
	return image
}

func dockerArchive(h host, tag string, image v1.Image) []byte {
	reference, err := name.NewTag(tag)
	h.Must(err)
	var archive bytes.Buffer
	h.Must(tarball.Write(reference, image, &archive))
	return archive.Bytes()
}

func ociArchive(h host, refName string, image v1.Image) []byte {
	dir := h.T.TempDir()
	path, err := layout.Write(dir, empty.Index)
	h.Must(err)
	annotations := map[string]string{}
	if refName != "" {
		annotations["org.opencontainers.image.ref.name"] = refName
	}
	h.Must(path.AppendImage(image, layout.WithAnnotations(annotations)))
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	h.Must(files.AddFS(os.DirFS(dir)))
	h.Must(files.Close())
	return archive.Bytes()
}

func compress(h host, how string, plain []byte) []byte {
	switch how {
	case "gzip":
		var out bytes.Buffer
		w, err := gzip.NewWriterLevel(&out, gzip.BestSpeed)
		h.Must(err)
		_, err = w.Write(plain)
		h.Must(err)
		h.Must(w.Close())
		return out.Bytes()
	case "zstd":
		w, err := zstd.NewWriter(nil)
		h.Must(err)
		defer w.Close()
		return w.EncodeAll(plain, nil)
	}
	return plain
}

// images returns whether each image is pinned, by name.
func (h host) images() map[string]bool {
	var list []struct {
		Name   string
		Pinned bool
	}
	h.Must(json.Unmarshal([]byte(h.Run("keelson", "image", "list", "-o", "json")), &list))
	pinned := map[string]bool{}
	for _, image := range list {
		pinned[image.Name] = image.Pinned
	}
	return pinned
}

func checkImages(h host) {
	importFile := func(file string, content []byte) string {
		h.Must(h.Put(file, content, 0o644))
		return strings.TrimSpace(h.Run("keelson", "image", "import", file))
	}
	var names []string
	for format, pack := range map[string]func(host, string, v1.Image) []byte{"docker": dockerArchive, "oci": ociArchive} {
		for _, how := range []string{"plain", "gzip", "zstd"} {
			tag := "example.test/" + format + ":" + how
			h.Equal("imported", importFile("/tmp/archive", compress(h, how, pack(h, tag, demoVariant(h, tag)))), tag)
			names = append(names, tag)
		}
	}
	h.Equal("a short name", importFile("/tmp/a.tar", dockerArchive(h, "short:1", demoVariant(h, "short"))), "docker.io/library/short:1")
	h.Equal("only a tag", importFile("/tmp/My App.oci.tar", ociArchive(h, "v2", demoVariant(h, "tag"))), "localhost/my-app:v2")
	nameless := importFile("/tmp/nameless.tar", ociArchive(h, "", demoVariant(h, "nameless")))
	h.Contains(nameless, "localhost/nameless@sha256:")
	pinned := h.images()
	for _, image := range append(names, nameless) {
		h.Equal(image+" is pinned", pinned[image], true)
	}

	digest, err := demoVariant(h, "example.test/oci:zstd").Digest()
	h.Must(err)
	h.Kubectl("run", "by-digest", "--image", "example.test/oci@"+digest.String(), "--image-pull-policy", "Never")
	h.Prints("serving on", "keelson", "kubectl", "logs", "by-digest")

	whole := dockerArchive(h, "example.test/cut:1", demoVariant(h, "cut"))
	foreign := demoVariant(h, "foreign", func(c *v1.ConfigFile) { c.Architecture = "s390x" })
	for file, bad := range map[string]struct {
		content []byte
		message string
	}{
		"/tmp/empty.tar":   {nil, "not a whole OCI or docker image archive"},
		"/tmp/text.tar":    {[]byte("<html>Not found</html>"), "not a whole OCI or docker image archive"},
		"/tmp/cut.tar":     {whole[:len(whole)/2], "not a whole OCI or docker image archive"},
		"/tmp/foreign.tar": {dockerArchive(h, "example.test/foreign:1", foreign), "no image for linux/"},
	} {
		h.Must(h.Put(file, bad.content, 0o644))
		h.Contains(h.Fails(1, "keelson", "image", "import", file), file, bad.message)
	}
	h.Equal("images after the bad archives", len(h.images()), len(pinned))

	const dir = "/var/lib/keelson/images/"
	h.Must(h.Put(dir+"a-cut.tar", whole[:len(whole)/2], 0o644))
	h.Must(h.Put(dir+"b.tar.zst", compress(h, "zstd", dockerArchive(h, "example.test/dropped:1", demoVariant(h, "dropped"))), 0o644))
	h.Prints("example.test/dropped:1", "keelson", "image", "list")
	h.Prints(dir+"a-cut.tar: it is not a whole", "keelson", "status")
	h.Must(h.Put(dir+"a-cut.tar", whole, 0o644))
	h.Prints("example.test/cut:1", "keelson", "image", "list")
	h.Eventually("the warning to go", func() error { return expect(len(h.problems("image-archive")) == 0, "it is there") })
}
