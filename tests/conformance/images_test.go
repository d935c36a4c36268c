package conformance

import (
	"context"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	upstreamRegistry = "registry.k8s.io"
	nginxConfig      = "daemon off;\nerror_log stderr;\nevents {}\nhttp { access_log /dev/stdout; server { listen 80; root /usr/share/nginx/html; } }\n"
)

// standIn takes the place of one of upstream's published images.
type standIn struct {
	config v1.Config
	layers []v1.Layer
}

// standIns are by the last part of the repository's name. docs/reference/conformance.md lists them.
func standIns(t *testing.T) map[string]standIn {
	sources := filepath.Join(os.Getenv("KUBERNETES_SOURCE"), "test/images")
	layer := func(entries ...rig.Entry) v1.Layer {
		made, err := rig.Layer(entries...)
		must(t, err)
		return made
	}
	program := func(at, name string) rig.Entry { return rig.Entry{Path: at, From: build.Path(built + name)} }
	source := func(at, name string) rig.Entry { return rig.Entry{Path: at, From: filepath.Join(sources, name)} }
	content, err := os.ReadFile(build.Path(built + "root.tar"))
	must(t, err)
	root := static.NewLayer(content, types.DockerUncompressedLayer)
	agnhost := layer(
		program("/agnhost", "agnhost"), rig.Entry{Path: "/agnhost-2", Link: "agnhost"},
		source("/localhost.crt", "agnhost/porter/localhost.crt"), source("/localhost.key", "agnhost/porter/localhost.key"),
		rig.Entry{Path: "/uploads", Mode: fs.ModeDir | 0o755}, rig.Entry{Path: "/usr/local/bin/nc", Link: "/bin/nc.openbsd"},
		rig.Entry{Path: "/etc/passwd", Text: "root:x:0:0::/root:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\n"},
		rig.Entry{Path: "/etc/group", Text: "root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n"},
		// The spec of image volumes knows that it has mounted the image by the name of the published one's base.
		rig.Entry{Path: "/etc/os-release", Text: `NAME="A stand-in for Alpine Linux"` + "\n"},
	)
	webServer := func(animal string) standIn {
		pages := layer(source("/data.json", animal+"/html/data.json"), source("/"+animal+".jpg", animal+"/html/"+animal+".jpg"))
		return standIn{v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"test-webserver"}}, []v1.Layer{root, agnhost, pages}}
	}
	setuid := program("/usr/local/bin/nnp", "nnp")
	setuid.Mode = fs.ModeSetuid | 0o755
	// Debian's BusyBox shell drops variables with names such as "data-1", which four specs look for.
	bash := layer(rig.Entry{Path: "/usr/local/bin/sh", Link: "/bin/bash"})
	shell := []string{"sh"}
	return map[string]standIn{
		"agnhost":           {v1.Config{Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}}, []v1.Layer{root, agnhost}},
		"kitten":            webServer("kitten"),
		"nautilus":          webServer("nautilus"),
		"busybox":           {v1.Config{Cmd: shell}, []v1.Layer{root, bash}},
		"glibc-dns-testing": {v1.Config{Cmd: shell}, []v1.Layer{root}},
		"nonroot":           {v1.Config{Cmd: shell, User: "1234"}, []v1.Layer{root}},
		"nonewprivs":        {v1.Config{Cmd: []string{"nnp"}}, []v1.Layer{root, layer(setuid)}},
		"nginx":             {v1.Config{Cmd: []string{"nginx"}, StopSignal: "SIGQUIT"}, []v1.Layer{root, layer(rig.Entry{Path: "/etc/nginx/nginx.conf", Text: nginxConfig})}},
		"pause":             {v1.Config{Entrypoint: []string{"/pause"}, User: "65535:65535"}, []v1.Layer{layer(rig.Entry{Path: "/pause", From: build.Path(".build/payload/pause")})}},
		"etcd":              {v1.Config{}, []v1.Layer{layer(program("/usr/local/bin/etcd", "etcd"))}},
		"sample-apiserver":  {v1.Config{Entrypoint: []string{"/sample-apiserver"}}, []v1.Layer{layer(program("/sample-apiserver", "sample-apiserver"))}},
	}
}

// serveImages runs a registry on a host's network, since some specs always pull. It returns the registry's address
// and the names of the images, as the specs know them.
func serveImages(t *testing.T, host *rig.SandboxHost) (address string, images []string) {
	address = net.JoinHostPort(host.Address, "5000")
	var listener net.Listener
	must(t, host.InNetwork(func() (err error) { listener, err = net.Listen("tcp", address); return err }))
	server := &http.Server{Handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() { server.Close(); serving.Wait() })
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return host.Dial(ctx, network, address)
	}}
	defer transport.CloseIdleConnections()

	listed, err := rig.Output(exec.Command(build.Path(built+suite), "--list-images"))
	must(t, err)
	all := standIns(t)
	for _, reference := range slices.Compact(slices.Sorted(strings.FieldsSeq(listed))) {
		repository, isUpstream := strings.CutPrefix(reference, upstreamRegistry+"/")
		short, _, _ := strings.Cut(path.Base(repository), ":")
		if given, found := all[short]; found && isUpstream {
			given.config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
			given.config.Labels = map[string]string{"stands-in-for": reference} // so that two tags are two images
			image, err := rig.Assemble(given.config, given.layers...)
			must(t, err)
			tag, err := name.NewTag(address+"/"+repository, name.Insecure)
			must(t, err)
			must(t, remote.Write(tag, image, remote.WithTransport(transport)))
			images = append(images, reference)
		}
	}
	return address, images
}
