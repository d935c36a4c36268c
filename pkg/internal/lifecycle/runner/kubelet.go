package runner

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// StartKubelet also replaces the manifests that are out of date.
//
// A kubelet that has not yet heard from the API server never finishes removing a pod, and so never starts that pod's successor.
// If the pod is the API server, the node is stuck for good. So such a kubelet is stopped, and the outdated pods are stopped for it.
func (r *Runner) StartKubelet(ctx context.Context, progress *supervise.Progress) error {
	if err := r.dropRequestedCertificate(); err != nil {
		return err
	}
	target, revisions := r.Desired.Target, map[string]string{}
	for name, pod := range target.StaticPods {
		revisions[name] = pod.Revision
	}
	outdated := target.OutdatedPods()
	if len(outdated) == 0 || !r.kubeletCanReplacePods(ctx) {
		if len(outdated) > 0 {
			if err := r.Children.Stop(ctx, component.Kubelet); err != nil {
				return err
			}
		}
		if err := progress.Await(ctx, "outdated static pods to stop", func(ctx context.Context) error {
			return r.Runtime.StopOutdated(ctx, render.RevisionAnnotation, revisions)
		}); err != nil {
			return err
		}
	}
	if err := target.WritePods(outdated...); err != nil {
		return err
	}
	return r.Start(ctx, progress, component.Kubelet)
}

// kubeletCanReplacePods is true of a kubelet that is to go on running and has had its pods from the API server.
// The only sign of that is a metric, which appears with the kubelet's first clean-up.
func (r *Runner) kubeletCanReplacePods(ctx context.Context) bool {
	input := &r.Desired.Input
	children, _ := supervise.Children(input.Layout.ChildrenDir)
	if kubelet := children[component.Kubelet]; kubelet.PID == 0 || !kubelet.Spec.Equal(r.Desired.Target.Processes[component.Kubelet]) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if r.ReachOwnAPI(ctx) != nil {
		return false
	}
	return retry.Until(ctx, func(ctx context.Context) error {
		_, metrics, err := r.Probe.Get(ctx, layout.URL(input.Node.Address(), layout.KubeletPort)+"/metrics")
		if err == nil && !bytes.Contains(metrics, []byte("\nkubelet_working_pods{")) {
			err = errors.New("the kubelet has not cleaned up yet")
		}
		return err
	}) == nil
}

// dropRequestedCertificate is for a kubelet whose certificate requests nobody may approve. The kubelet prefers a certificate
// that it was once granted to the supervisor's, and would serve with it until it has expired.
func (r *Runner) dropRequestedCertificate() error {
	if !r.Desired.Input.HasExternalAddresses() {
		return nil
	}
	ends := func(path string) (end time.Time) {
		content, _ := os.ReadFile(path) // then there is no certificate
		if certificate, err := pki.ParseCertificate(content); err == nil {
			end = certificate.NotAfter
		}
		return end
	}
	l := r.Desired.Input.Layout
	requested := filepath.Join(l.KubeletDir, "pki", "kubelet-server-current.pem")
	if end := ends(requested); !end.IsZero() && end.Before(ends(l.PKI("kubelet.crt"))) {
		return os.Remove(requested)
	}
	return nil
}

// AwaitKubeletCertificate waits until logs and exec can work on a node whose kubelet requests its own serving certificate.
func (r *Runner) AwaitKubeletCertificate(ctx context.Context, progress *supervise.Progress) error {
	if !r.Desired.Input.Profile().KubeletServerTLSBootstrap {
		return nil
	}
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}} // nothing is sent
	return progress.Await(ctx, "the kubelet to get its serving certificate", retry.Within(30*time.Second, func(ctx context.Context) error {
		conn, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(r.Desired.Input.Node.Address(), layout.KubeletPort).String())
		if err != nil {
			return fmt.Errorf("see `keelson kubectl get csr` on a server; without the operator, approve it there: %w", err)
		}
		return conn.Close()
	}))
}

// ReachOwnAPI checks that a server's own API server is ready.
func (r *Runner) ReachOwnAPI(ctx context.Context) error {
	return r.Probe.Answers(ctx, r.Desired.Input.OwnAPI()+"/readyz")
}

// StartStaticPods gives the kubelet a server's static pods: the API server first, and the others once it listens.
func (r *Runner) StartStaticPods(ctx context.Context, progress *supervise.Progress) error {
	if err := r.Desired.Target.WritePods(component.APIServer); err != nil {
		return err
	}
	// A client that is refused backs off, and the controller manager exits after ten seconds of that.
	// Once the port is open, the kernel holds their connections until the API server takes them.
	if err := progress.Await(ctx, "kube-apiserver to listen", func(ctx context.Context) error {
		_, err := r.LookAtStaticPod(ctx, component.APIServer, func(ctx context.Context) error {
			return r.Probe.Dial(ctx, r.Desired.Input.LocalAPI(), layout.APIPort)
		})
		return err
	}); err != nil {
		return err
	}
	return r.Desired.Target.WritePods(r.podsOnAPIServer()...)
}

// podsOnAPIServer names the static pods that need the API server.
func (r *Runner) podsOnAPIServer() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Desired.Target.StaticPods)), func(name string) bool { return name == component.APIServer })
}
