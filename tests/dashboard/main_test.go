// Package dashboard tests the built file's dashboard in headless Chromium, against a cluster on sandbox hosts.
package dashboard

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

const (
	shellImage = "localhost/shell:1"
	auditLog   = "/var/log/keelson/dashboard-audit.log"
)

type server struct {
	rig.Node
	*rig.SandboxHost
	// origin leads from this machine to its dashboard.
	origin string
}

// cluster is three servers, and perhaps agents after them. Its own methods are the first one's.
type cluster struct {
	server
	all []server
	box *rig.Sandbox
}

func newCluster(t *testing.T, agents int) cluster {
	box, err := build.NewSandbox(build.Keelson, "--hosts", strconv.Itoa(3+agents))
	t.Cleanup(func() {
		if err := box.Remove(); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	c := cluster{box: box}
	for i, h := range box.Hosts {
		s := server{Node: rig.Node{T: t, Build: build, Machine: h, Address: h.Address, Patience: 3 * time.Minute}, SandboxHost: h}
		s.origin = s.tunnel()
		if i == 0 {
			c.server = s
			s.DumpOnFailure()
			s.StartServer()
		} else {
			role := map[bool]string{true: "server", false: "agent"}[i < 3]
			s.Join(role, c.Node, c.Token(role))
		}
		s.AwaitHealthy()
		s.ImportDemo()
		s.Pipe(s.Image(shellImage, []string{"/bin/sh", "-c"}, map[string]string{"/bin/sh": "/bin/sh", "/bin/sleep": "/bin/sleep", "/bin/stty": "/bin/stty"}), "keelson", "image", "import", "-")
		c.all = append(c.all, s)
	}
	return c
}

// tunnel is what `ssh -L` would be.
func (s server) tunnel() (origin string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	s.T.Cleanup(func() { cancel(); listener.Close(); running.Wait() })
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() {
				defer near.Close()
				far, err := s.Dial(ctx, "tcp", "127.0.0.1:9348")
				if err != nil {
					return
				}
				defer context.AfterFunc(ctx, func() { far.Close() })()
				running.Go(func() { _, _ = io.Copy(far, near); far.Close() })
				_, _ = io.Copy(near, far)
			})
		}
	})
	return "https://localhost:" + strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// step leaves the cluster fit for the next, but for the last two.
func (c cluster) step(name string, run func(cluster)) {
	c.T.Run(name, func(t *testing.T) {
		inner := cluster{box: c.box}
		for _, s := range c.all {
			s.Node = s.In(t)
			inner.all = append(inner.all, s)
		}
		inner.server = inner.all[0]
		run(inner)
	})
}

func (s server) link(flags ...string) string {
	s.T.Helper()
	return strings.TrimSpace(s.Run(append([]string{"keelson", "dashboard", "--url", s.origin}, flags...)...))
}

func idOf(link string) string {
	_, secret, _ := strings.Cut(link, "#")
	id, _, _ := strings.Cut(secret, ".")
	return id
}

func (s server) apply(manifests string) {
	s.T.Helper()
	s.Pipe([]byte(manifests), "keelson", "kubectl", "apply", "-f", "-")
}

// podOf is the manifest of one that runs a script on the second server.
func podOf(namespace, name, script string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s}, spec: {nodeName: host2, terminationGracePeriodSeconds: 1, "+
		"containers: [{name: main, image: %q, args: [%q]}]}}\n", name, namespace, shellImage, script)
}

const crash = `echo "checkout 2.4.1 is starting"; echo "connecting to db.shop:5432"; sleep 1; echo "fatal: the database refuses the password"; exit 3`

// openShop gives the pages something to show.
func (s server) openShop() {
	s.Kubectl("create", "namespace", "shop")
	s.Kubectl("-n", "shop", "wait", "--for=create", "--timeout=3m", "serviceaccount/default")
	s.apply(`
{apiVersion: v1, kind: Secret, metadata: {name: database, namespace: shop}, stringData: {user: shop, password: correct-horse}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "localhost/demo:1"}]}}
` + podOf("shop", "checkout", crash) + podOf("shop", "toolbox", "exec sleep 100000"))
	s.Kubectl("-n", "shop", "wait", "--for=condition=Ready", "--timeout=3m", "pod/toolbox")
	s.Kubectl("-n", "shop", "rollout", "status", "deployment/web")
}

func (s server) file(path string) string {
	s.T.Helper()
	content, err := os.ReadFile(s.Path(path))
	s.Must(err)
	return string(content)
}

// reconfigure waits for what the new config brings about.
func (s server) reconfigure(spec string, done func() error) {
	s.T.Helper()
	s.Must(s.Put("/etc/keelson/config.yaml", []byte("apiVersion: keelson.dev/v1\nkind: Config\nspec: "+spec), 0o600))
	s.Sh("kill -HUP " + strconv.Itoa(s.Status().PID))
	s.Eventually("the config "+spec, done)
	s.AwaitHealthy()
}

func expect(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (s server) awaitShellPods(want int) {
	s.T.Helper()
	s.Eventually(fmt.Sprint(want, " pods of node shells"), func() error {
		out, err := s.Try("keelson", "kubectl", "-n", "kube-system", "get", "pods", "-l", "keelson.dev/node-shell", "-o", "name")
		return expect(err == nil && len(strings.Fields(out)) == want, "there are %q, %v", out, err)
	})
}
