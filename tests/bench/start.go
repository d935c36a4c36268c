package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/tests/internal/rig"
)

// measureRound boots a blank host that has only the file and the app's image archive.
func measureRound(f *figures, build *rig.Build, file string, settle time.Duration) (err error) {
	box, err := build.NewSandbox(file)
	defer func() { err = errors.Join(err, box.Remove()) }()
	if err != nil {
		return err
	}
	host := box.Hosts[0]
	archive, err := os.ReadFile(build.Path(".build/demo.tar"))
	if err != nil {
		return err
	}
	if err := host.Put("/var/lib/keelson/images/demo.tar", archive, 0o644); err != nil {
		return err
	}
	copying, err := timeCopy(file, filepath.Join(build.Scratch, "copy"))
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute+settle)
	defer cancel()
	started := time.Now()
	if _, err := host.Start(rig.ServerLog, "keelson", "server"); err != nil {
		return err
	}
	client, err := awaitAPI(ctx, host)
	if err != nil {
		return fmt.Errorf("wait for the API: %w", err)
	}
	f.add("s   API ready", time.Since(started).Seconds())
	if err := deploy(ctx, client, "cold"); err != nil {
		return err
	}
	if err := awaitNode(ctx, client, host.Name); err != nil {
		return fmt.Errorf("wait for the node: %w", err)
	}
	f.add("s   node Ready", time.Since(started).Seconds())
	if err := awaitAnswer(ctx, host, "cold"); err != nil {
		return err
	}
	f.add("s   first answer by DNS name", time.Since(started).Seconds())

	time.Sleep(settle)
	memory, err := readMemory(host)
	if err != nil {
		return err
	}
	started = time.Now()
	if err := errors.Join(deploy(ctx, client, "warm"), awaitAnswer(ctx, host, "warm")); err != nil {
		return err
	}
	f.add("s   baseline: the same app on the running cluster", time.Since(started).Seconds())
	f.add("s   baseline: copying the file, with fsync", copying.Seconds())
	memory.addTo(f)
	return nil
}

func timeCopy(from, to string) (time.Duration, error) {
	source, err := os.Open(from)
	if err != nil {
		return 0, err
	}
	defer source.Close()
	started := time.Now()
	target, err := os.Create(to)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(target, source)
	err = errors.Join(err, target.Sync(), target.Close())
	return time.Since(started), errors.Join(err, os.Remove(to))
}

func poll(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(context.Context) (bool, error) { return done(), nil })
}

func awaitAPI(ctx context.Context, host *rig.SandboxHost) (*kubernetes.Clientset, error) {
	// The other kubeconfig gets its rights a moment after the API server is ready.
	path := host.Path("/etc/kubernetes/super-admin.conf")
	if err := poll(ctx, func() bool { _, err := os.Stat(path); return err == nil }); err != nil {
		return nil, err
	}
	config, err := clientcmd.BuildConfigFromFlags("", path)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.Dial = host.Dial
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client, poll(ctx, func() bool {
		code := 0
		client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).StatusCode(&code)
		return code == http.StatusOK
	})
}

func awaitNode(ctx context.Context, client *kubernetes.Clientset, name string) error {
	return poll(ctx, func() bool {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return false
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady {
				return condition.Status == corev1.ConditionTrue
			}
		}
		return false
	})
}

// deploy starts the demo app behind a Service, and a second Deployment that asks it by name until it answers.
func deploy(ctx context.Context, client *kubernetes.Clientset, name string) error {
	deployment := func(name string, args ...string) error {
		labels := map[string]string{"app": name}
		_, err := client.AppsV1().Deployments(metav1.NamespaceDefault).Create(ctx, &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "demo", Image: "localhost/demo:1", Args: args}}},
			}},
		}, metav1.CreateOptions{})
		return err
	}
	_, err := client.CoreV1().Services(metav1.NamespaceDefault).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8080)}}},
	}, metav1.CreateOptions{})
	return errors.Join(err, deployment(name), deployment("ask-"+name, "greet", "http://"+name))
}

// awaitAnswer reads the asking pod's log from its file, which costs the cluster nothing.
func awaitAnswer(ctx context.Context, host *rig.SandboxHost, name string) error {
	if err := poll(ctx, func() bool {
		logs, _ := filepath.Glob(host.Path("/var/log/pods/default_ask-" + name + "-*/demo/0.log"))
		for _, log := range logs {
			if content, _ := os.ReadFile(log); strings.Contains(string(content), "Hello from "+name) {
				return true
			}
		}
		return false
	}); err != nil {
		return fmt.Errorf("wait for the app to answer: %w", err)
	}
	return nil
}
