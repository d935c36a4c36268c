package apply

import (
	"bytes"
	"errors"
	"os"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Desired is a node's desired state: the renderer's input, the plan, and the plan resolved for this host.
//
// Three things become known only while the node runs: its pod subnet, its etcd peers, and changes in the cluster's membership. The
// methods of Desired render and apply the parts of the plan that depend on them.
type Desired struct {
	Input  render.Input
	Plan   *render.Plan
	Target *Target
}

// Render makes the plan and resolves it. It writes nothing.
func Render(input render.Input, issuer pki.Issuer, now time.Time) (*Desired, error) {
	plan, err := input.Plan()
	if err != nil {
		return nil, err
	}
	target, err := Resolve(plan, issuer, now)
	return &Desired{input, plan, target}, err
}

// WriteView writes the files that depend on the cluster's membership.
func (d *Desired) WriteView(view clusterinfo.View) error {
	input := d.Input
	input.View = view
	files, err := input.FilesOfView()
	if err != nil {
		return err
	}
	for _, file := range files {
		err = errors.Join(err, WriteFile(file))
	}
	return err
}

// WritePodNetwork writes the CNI config, which lets pods start.
func (d *Desired) WritePodNetwork(subnet clusterinfo.Ranges) error {
	input := d.Input
	// An add-on may have chained its plugin since the plan was made.
	input.Node.PodSubnet, input.Host.CNI.Chained = subnet, facts.ReadCNI(input.Layout).Chained
	files, err := input.CNIConfigs()
	if err != nil {
		return err
	}
	for _, file := range files {
		err = errors.Join(err, WriteFile(file))
	}
	return err
}

// EtcdAmong returns etcd's process for a server that joins the given peers.
func (d *Desired) EtcdAmong(peers string) supervise.Spec {
	input, spec := d.Input, d.Target.Processes[component.Etcd]
	input.Node.EtcdPeers = peers
	spec.Args = input.Etcd().Args
	return spec
}

// OutdatedPods names the static pods whose manifest on the host differs from the plan. A missing manifest does not count.
func (t *Target) OutdatedPods() (names []string) {
	for name, pod := range t.StaticPods {
		if have, err := os.ReadFile(pod.File.Path); err == nil && !bytes.Equal(have, pod.File.Content) {
			names = append(names, name)
		}
	}
	return names
}

// WritePods writes the manifests of these static pods.
func (t *Target) WritePods(names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, WriteFile(t.StaticPods[name].File))
	}
	return err
}
