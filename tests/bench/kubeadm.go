package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/tests/internal/rig"
)

//go:embed baseline
var baselineFiles embed.FS

const (
	// baselineBuilt is where `make bench` has put upstream's programs.
	baselineBuilt = ".build/baseline/"
	payload       = ".build/payload/"
	onHost        = "/opt/baseline/"
)

// kubeadm is the baseline: hosts on which its programs are installed, containerd runs, and the images are loaded.
type kubeadm struct {
	build            *rig.Build
	programs, images []string
	version, pause   string
}

func newKubeadm(build *rig.Build) (*kubeadm, error) {
	k := &kubeadm{build: build}
	for _, name := range []string{"kubeadm", "kubelet", "kubectl", "containerd"} {
		k.programs = append(k.programs, build.Path(baselineBuilt+name))
	}
	for _, name := range []string{"runc", "containerd-shim-runc-v2", "crictl", "bridge", "host-local", "portmap", "bandwidth"} {
		k.programs = append(k.programs, build.Path(payload+name))
	}
	version, err := rig.Output(exec.Command(k.programs[0], "version", "-o", "short"))
	if err != nil {
		return nil, err
	}
	k.version = strings.TrimSpace(version)
	listed, err := rig.Output(exec.Command(k.programs[0], "config", "images", "list", "--kubernetes-version", k.version))
	if err != nil {
		return nil, err
	}
	nft, err := exec.LookPath("nft")
	if err != nil {
		return nil, err
	}
	for _, tag := range append(strings.Fields(listed), "localhost/flannel:1") {
		name, _, _ := strings.Cut(path.Base(tag), ":")
		at, files := "/usr/bin/"+name, map[string]string{}
		from := build.Path(baselineBuilt + name)
		switch name {
		case "pause":
			from, k.pause = build.Path(payload+name), tag
		case "coredns":
			from = build.Path(payload + name)
		case "kube-proxy":
			at = "/usr/local/bin/kube-proxy"
			fallthrough
		case "flannel":
			files["/usr/bin/nft"], files["/etc/protocols"] = nft, "/etc/protocols"
		}
		files[at] = from
		archive, err := rig.ImageArchive(tag, []string{at}, files)
		if err != nil {
			return nil, err
		}
		k.images = append(k.images, filepath.Join(build.Scratch, name+".tar"))
		if err := os.WriteFile(k.images[len(k.images)-1], archive, 0o600); err != nil {
			return nil, err
		}
	}
	return k, nil
}

func (k *kubeadm) carried() []string { return slices.Concat(k.programs, k.images) }

// put writes one of the files in baseline/ on a host.
func put(host *rig.SandboxHost, to, name string, values map[string]string) error {
	form, err := template.New(name).Option("missingkey=error").ParseFS(baselineFiles, "baseline/"+name)
	if err != nil {
		return err
	}
	var content bytes.Buffer
	if err := form.Execute(&content, values); err != nil {
		return err
	}
	return host.Put(to, content.Bytes(), 0o755)
}

// inPath is a command among the baseline's programs.
func inPath(args ...string) []string {
	return append([]string{"env", "PATH=" + onHost + "bin:/usr/sbin:/usr/bin:/sbin:/bin", "KUBECONFIG=/etc/kubernetes/super-admin.conf"}, args...)
}

func (k *kubeadm) prepare(ctx context.Context, host *rig.SandboxHost) (err error) {
	key := make([]byte, 32)
	rand.Read(key)
	values := map[string]string{"version": k.version, "address": host.Address, "pause": k.pause, "key": base64.StdEncoding.EncodeToString(key)}
	for _, program := range k.programs {
		err = errors.Join(err, copyTo(host, onHost+"bin/"+filepath.Base(program), program))
	}
	for name, to := range map[string]string{
		"systemctl.sh": onHost + "bin/systemctl", "containerd.toml": "/etc/containerd/config.toml", "kubeadm.yaml": onHost + "kubeadm.yaml",
		"flannel.yaml": onHost + "flannel.yaml", "encryption.yaml": "/etc/kubernetes/pki/encryption.yaml",
	} {
		err = errors.Join(err, put(host, to, name, values))
	}
	// CoreDNS does not start without a server to forward to. It is never asked.
	if err := errors.Join(err, host.Put(onHost+"resolv.conf", []byte("nameserver 10.99.0.1\n"), 0o644), on(ctx, host, inPath("systemctl", "start", "containerd")...)); err != nil {
		return err
	}
	for _, image := range slices.Concat(k.images, []string{k.build.Path(".build/demo.tar")}) {
		archive, err := os.Open(image)
		if err != nil {
			return err
		}
		// Keelson's file is upstream's ctr by that name.
		importing := host.Command(ctx, "bash", "-c", "exec -a ctr keelson -a /run/containerd/containerd.sock -n k8s.io images import --local -")
		importing.Stdin = archive
		_, err = rig.Output(importing)
		if err := errors.Join(err, archive.Close()); err != nil {
			return err
		}
	}
	return nil
}

// The checks that fail are about the sandbox: its cgroups, and a kernel without a config file.
const unchecked = "--ignore-preflight-errors=SystemVerification"

func (k *kubeadm) serve(ctx context.Context, c *cluster) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		if err := on(ctx, c.server, inPath("kubeadm", "init", "--config", onHost+"kubeadm.yaml", unchecked)...); err != nil {
			return err
		}
		return on(ctx, c.server, inPath("kubectl", "-n", "kube-system", "scale", "deployment/coredns", "--replicas=1")...)
	})
	// The pod network does not wait for kubeadm to end.
	group.Go(func() error {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.connected:
		}
		if err := on(ctx, c.server, inPath("kubectl", "create", "-f", onHost+"flannel.yaml")...); err != nil {
			return err
		}
		return configurePods(ctx, c, c.server)
	})
	return group.Wait()
}

// configurePods writes what flannel's CNI plugin would hand to the bridge plugin, as early as Keelson writes its own.
func configurePods(ctx context.Context, c *cluster, host *rig.SandboxHost) error {
	var subnet string
	if err := c.awaitNode(ctx, host.Name, "to have a subnet", func(node *corev1.Node) bool { subnet = node.Spec.PodCIDR; return subnet != "" }); err != nil {
		return err
	}
	return put(host, "/etc/cni/net.d/10-flannel.conflist", "cni.json", map[string]string{"subnet": subnet})
}

func (*kubeadm) invite(ctx context.Context, c *cluster) (func(*rig.SandboxHost) error, error) {
	command, err := rig.Output(c.server.Command(ctx, inPath("kubeadm", "token", "create", "--print-join-command")...))
	return func(agent *rig.SandboxHost) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return on(ctx, agent, inPath(append(strings.Fields(command), unchecked)...)...) })
		group.Go(func() error { return configurePods(ctx, c, agent) })
		return group.Wait()
	}, err
}

func (*kubeadm) boot(ctx context.Context, host *rig.SandboxHost) error {
	for _, unit := range []string{"containerd", "kubelet"} {
		if err := on(ctx, host, inPath("systemctl", "start", unit)...); err != nil {
			return fmt.Errorf("start %s: %w", unit, err)
		}
	}
	return nil
}
