package node

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/apply"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// The steps that run the kubelet and give it the control plane.

// startKubelet also replaces the manifests that are out of date. A kubelet that has not yet heard from
// the API server never finishes removing a pod, and so never starts that pod's successor: if that is the
// API server, the node is stuck for good. Such a kubelet is stopped, and its outdated pods for it.
func (p *pass) startKubelet(ctx context.Context, progress *supervise.Progress) error {
	if err := p.dropRequestedCertificate(); err != nil {
		return err
	}
	var outdated []render.File
	revisions := map[string]string{}
	for name, pod := range p.Target.StaticPods {
		revisions[name] = pod.Revision
		if have, err := os.ReadFile(pod.File.Path); err == nil && !bytes.Equal(have, pod.File.Content) {
			outdated = append(outdated, pod.File)
		}
	}
	if len(outdated) == 0 || !p.kubeletCanReplacePods(ctx) {
		if len(outdated) > 0 {
			if err := p.children.Stop(ctx, component.Kubelet); err != nil {
				return err
			}
		}
		if err := progress.Await(ctx, "outdated static pods to stop", func(ctx context.Context) error {
			return p.runtime.StopOutdated(ctx, render.RevisionAnnotation, revisions)
		}); err != nil {
			return err
		}
	}
	for _, file := range outdated {
		if err := apply.WriteFile(file); err != nil {
			return err
		}
	}
	return p.child(component.Kubelet)(ctx, progress)
}

// kubeletCanReplacePods is true of a kubelet that is to go on running and has had its pods from the API
// server. The only sign that it gives of that is a metric that appears with its first clean-up.
func (p *pass) kubeletCanReplacePods(ctx context.Context) bool {
	children, _ := supervise.Children(p.Layout.ChildrenDir)
	if kubelet := children[component.Kubelet]; kubelet.PID == 0 || !kubelet.Spec.Equal(p.Target.Processes[component.Kubelet]) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if p.reachOwnAPI(ctx) != nil {
		return false
	}
	return retry.Until(ctx, func(ctx context.Context) error {
		_, metrics, err := p.clients.get(ctx, layout.URL(p.record.Address, layout.KubeletPort)+"/metrics")
		if err == nil && !bytes.Contains(metrics, []byte("\nkubelet_working_pods{")) {
			err = errors.New("the kubelet has not cleaned up yet")
		}
		return err
	}) == nil
}

func (p *pass) writeStaticPods(ctx context.Context, progress *supervise.Progress) error {
	api := p.Target.StaticPods[component.APIServer]
	if err := apply.WriteFile(api.File); err != nil {
		return err
	}
	// A client that is refused backs off, and the controller manager exits after ten seconds of that.
	// Once the port is open, the kernel holds their connections until the API server takes them.
	if err := progress.Await(ctx, "kube-apiserver to listen", func(ctx context.Context) error {
		_, err := p.lookAtStaticPod(ctx, component.APIServer, func(ctx context.Context) error { return dial(ctx, p.record.LocalAPI(), layout.APIPort) })
		return err
	}); err != nil {
		return err
	}
	var errs []error
	for _, name := range p.podsOnAPIServer() {
		errs = append(errs, apply.WriteFile(p.Target.StaticPods[name].File))
	}
	return errors.Join(errs...)
}

func dial(ctx context.Context, addr netip.Addr, port uint16) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", netip.AddrPortFrom(addr, port).String())
	if err != nil {
		return err
	}
	return conn.Close()
}
