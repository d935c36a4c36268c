package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/tests/internal/rig"
)

// system is a way to have a cluster.
type system interface {
	// carried names the files that an offline host must be given.
	carried() []string
	// prepare does what the clock does not see. It gives the host copies, since a file of two hosts would share its pages.
	prepare(ctx context.Context, host *rig.SandboxHost) error
	// serve starts a cluster, and may return at any time after that.
	serve(ctx context.Context, c *cluster) error
	// invite returns what joins an agent.
	invite(ctx context.Context, c *cluster) (join func(agent *rig.SandboxHost) error, err error)
	// boot does what a server's init would after a power cut.
	boot(ctx context.Context, host *rig.SandboxHost) error
}

// cluster is a sandbox whose first host is the server.
type cluster struct {
	*rig.Sandbox
	server *rig.SandboxHost
	api    *kubernetes.Clientset
	// connected is closed once there is an api.
	connected chan struct{}
}

// withHosts runs use on blank hosts that the system has prepared.
func withHosts(ctx context.Context, build *rig.Build, s system, hosts int, use func(*cluster) error) (err error) {
	box, err := build.NewSandbox(build.Keelson, "--hosts", strconv.Itoa(hosts))
	defer func() { err = errors.Join(err, box.Remove()) }()
	if err != nil {
		return err
	}
	for _, host := range box.Hosts {
		if err := s.prepare(ctx, host); err != nil {
			return err
		}
	}
	if err := on(ctx, box.Hosts[0], "sync", "-f", "/"); err != nil {
		return err
	}
	if err = use(&cluster{Sandbox: box, server: box.Hosts[0], connected: make(chan struct{})}); err != nil {
		logs, _ := box.Hosts[0].Command(context.WithoutCancel(ctx), "sh", "-c", "tail -n 12 /var/log/*.log /var/log/pods/*/*/*.log").CombinedOutput()
		err = fmt.Errorf("%s\n%w", logs, err)
	}
	return err
}

func on(ctx context.Context, host *rig.SandboxHost, args ...string) error {
	_, err := rig.Output(host.Command(ctx, args...))
	return err
}

// copyTo writes in small pieces, as tar and containerd do. Linux maps the pages of one write together, so after a
// single large one a program would count twice the memory that it does when it is read from the disk.
func copyTo(host *rig.SandboxHost, to, from string) error {
	content, err := os.ReadFile(from)
	if err := errors.Join(err, host.Put(to, nil, 0o755)); err != nil {
		return err
	}
	file, err := os.OpenFile(host.Path(to), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	for piece := range slices.Chunk(content, 32<<10) {
		if _, err = file.Write(piece); err != nil {
			break
		}
	}
	return errors.Join(err, file.Close())
}

func await(ctx context.Context, what string, done func() bool) error {
	if err := wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) { return done(), nil }); err != nil {
		return fmt.Errorf("wait for %s: %w", what, context.Cause(ctx))
	}
	return nil
}

func (c *cluster) connect(ctx context.Context) (err error) {
	var config *rest.Config
	// kubeadm's admin.conf gets its rights a moment after the API server is ready.
	if err := await(ctx, "a kubeconfig", func() bool {
		config, err = clientcmd.BuildConfigFromFlags("", c.server.Path("/etc/kubernetes/super-admin.conf"))
		return err == nil
	}); err != nil {
		return err
	}
	config.QPS, config.Dial, config.ContentType = -1, c.server.Dial, runtime.ContentTypeProtobuf
	if c.api, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if err := await(ctx, "the API", func() bool {
		code := 0
		c.api.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).StatusCode(&code)
		return code == http.StatusOK
	}); err != nil {
		return err
	}
	close(c.connected)
	return nil
}

func (c *cluster) awaitNode(ctx context.Context, name, what string, holds func(*corev1.Node) bool) error {
	return await(ctx, name+" "+what, func() bool {
		node, err := c.api.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		return err == nil && holds(node)
	})
}

func (c *cluster) awaitReady(ctx context.Context, host *rig.SandboxHost) error {
	return c.awaitNode(ctx, host.Name, "to be Ready", func(node *corev1.Node) bool {
		return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
	})
}

// deployment runs the demo program on a host.
func (c *cluster) deployment(ctx context.Context, name string, host *rig.SandboxHost, replicas int32, args ...string) error {
	labels := map[string]string{"app": name}
	_, err := c.api.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec: corev1.PodSpec{
				NodeSelector: map[string]string{corev1.LabelHostname: host.Name},
				Containers:   []corev1.Container{{Name: "demo", Image: "localhost/demo:1", Args: args}},
			},
		}},
	}, metav1.CreateOptions{})
	return err
}

// deployApp starts the demo app behind a Service, and a second Deployment that asks it by name until it answers.
func (c *cluster) deployApp(ctx context.Context) error {
	_, err := c.api.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "app"},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": "app"}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}}},
	}, metav1.CreateOptions{})
	return errors.Join(err, c.deployment(ctx, "app", c.server, 1), c.deployment(ctx, "ask", c.server, 1, "greet", "http://app"))
}

// awaitAnswer reads the asking pod's logs from their files, which costs the cluster nothing. Each start of its container adds an answer.
func (c *cluster) awaitAnswer(ctx context.Context, nth int) error {
	return await(ctx, "the app to answer", func() bool {
		answers := 0
		logs, _ := filepath.Glob(c.server.Path("/var/log/pods/default_ask-*/demo/*.log"))
		for _, log := range logs {
			content, _ := os.ReadFile(log)
			answers += strings.Count(string(content), "Hello from app")
		}
		return answers >= nth
	})
}
