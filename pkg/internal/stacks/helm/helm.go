// Package helm fetches Helm charts, and installs, upgrades and uninstalls their releases through the Helm SDK.
// It uninstalls only releases that it has installed or upgraded.
package helm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	chartv2 "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/kube"
	helmrelease "helm.sh/helm/v4/pkg/release"
	status "helm.sh/helm/v4/pkg/release/common"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/override"
)

const (
	ownLabel    = "keelson.dev/chart"
	hookTimeout = 5 * time.Minute
	maxHistory  = 5
)

// Release is all that it takes to install a chart. Its JSON is stored in the cluster.
type Release struct {
	Name      string           `json:"name"`
	Namespace string           `json:"namespace"`
	Archive   []byte           `json:"archive"`
	Values    map[string]any   `json:"values,omitempty"`
	Patches   []map[string]any `json:"patches,omitempty"`
	// Parts has the digests of the parts of a large archive, and Large that archive when it is at hand. Archive is then empty.
	Parts []digest.Digest `json:"parts,omitempty"`
	Large []byte          `json:"-"`
	// Timeout is the time that hooks get, if it is not the default. TakeOwnership lets the release adopt objects that exist.
	Timeout       time.Duration `json:"timeout,omitempty"`
	TakeOwnership bool          `json:"takeOwnership,omitempty"`
}

// Description identifies this release's content. Helm overwrites a release's description when the release fails or is changed by
// hand.
func (r Release) Description() string {
	text, _ := json.Marshal(r) // it was read as JSON or YAML
	return fmt.Sprintf("Declared in Keelson's config as %.16s", digest.FromBytes(text).Encoded())
}

// helmValues is a copy that Helm may change. Every number in it is a float64, as when Helm reads a values file.
func (r Release) helmValues() map[string]any {
	var values map[string]any
	text, _ := json.Marshal(override.Overlay(nil, r.Values)) // they were read as JSON or YAML
	_ = json.Unmarshal(text, &values)
	return values
}

// Check says why the archive cannot be installed.
func (r Release) Check() error {
	_, err := r.load()
	return err
}

func (r Release) load() (*chartv2.Chart, error) {
	archive, err := r.archive()
	if err != nil {
		return nil, err
	}
	loaded, err := loader.LoadArchive(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("that is not a chart's archive (%w); make one with `helm package`", err)
	} else if loaded.Metadata.Type == "library" {
		return nil, errors.New("that is a library, and cannot be installed")
	}
	var needs []any
	for _, dependency := range loaded.Metadata.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(c *chartv2.Chart) bool { return c.Name() == dependency.Name }) {
			needs = append(needs, dependency.Name)
		}
	}
	if len(needs) > 0 {
		return nil, fmt.Errorf("the archive lacks the charts %v; make it with `helm package --dependency-update`", needs)
	}
	return loaded, nil
}

// Rendered holds a release's objects.
type Rendered struct {
	Objects []manifest.Object
	// Hooks are made and deleted by Helm alone.
	Hooks []manifest.Object
	// Unused names the patches that found no object.
	Unused []string
}

// Helm acts on one cluster.
type Helm struct {
	Config *rest.Config
}

// UseFieldManager sets the field manager for Helm's changes. The setting holds for the whole process.
func UseFieldManager(name string) { kube.ManagedFieldsManager = name }

// Ensure installs or upgrades a release, unless the same release is deployed already. It waits for hooks, and not for pods.
func (h Helm) Ensure(ctx context.Context, r Release) (Rendered, error) {
	return h.run(ctx, r, action.DryRunNone)
}

// Preview returns what Ensure would, and changes nothing.
func (h Helm) Preview(ctx context.Context, r Release) (Rendered, error) {
	return h.run(ctx, r, action.DryRunServer)
}

// Rehearse is Preview for a release that will replace a release in another namespace, whose objects still exist.
func (h Helm) Rehearse(ctx context.Context, r Release) (Rendered, error) {
	cfg, _, err := h.open(ctx, r.Namespace, r.Name)
	if err != nil {
		return Rendered{}, err
	}
	loaded, err := r.load()
	if err != nil {
		return Rendered{}, err
	}
	install := r.install(ctx, cfg, action.DryRunServer)
	install.TakeOwnership = true
	return r.rendered(install.RunWithContext(ctx, loaded, r.helmValues()))
}

// Has reports whether there is a release of ours.
func (h Helm) Has(ctx context.Context, namespace, name string) (bool, error) {
	_, last, err := h.open(ctx, namespace, name)
	return last != nil && last.Labels[ownLabel] != "", err
}

// Template renders a release without a cluster.
func Template(ctx context.Context, r Release, kubernetes string) (Rendered, error) {
	loaded, err := r.load()
	if err != nil {
		return Rendered{}, err
	}
	install := r.install(ctx, newConfiguration(), action.DryRunClient)
	if install.KubeVersion, err = common.ParseKubeVersion(kubernetes); err != nil {
		return Rendered{}, err
	}
	return r.rendered(install.RunWithContext(ctx, loaded, r.helmValues()))
}

func (h Helm) run(ctx context.Context, r Release, dryRun action.DryRunStrategy) (Rendered, error) {
	cfg, last, err := h.open(ctx, r.Namespace, r.Name)
	if err != nil {
		return Rendered{}, err
	} else if last != nil && last.Info.Status == status.StatusDeployed && last.Info.Description == r.Description() {
		return r.rendered(last, nil)
	}
	loaded, err := r.load()
	if err != nil {
		return Rendered{}, err
	}
	// Helm would wait for ever for a pending operation that a power cut or a change of leader has ended.
	if last != nil && dryRun == action.DryRunNone && (last.Info.Status.IsPending() || last.Info.Status == status.StatusUninstalling) {
		last.SetStatus(status.StatusFailed, "It was cut short")
		if err := cfg.Releases.Update(last); err != nil {
			return Rendered{}, err
		}
	}
	values := r.helmValues()
	if _, err := cfg.Releases.Deployed(r.Name); errors.Is(err, driver.ErrNoDeployedReleases) {
		return r.rendered(r.install(ctx, cfg, dryRun).RunWithContext(ctx, loaded, values))
	} else if err != nil {
		return Rendered{}, err
	}
	upgrade := action.NewUpgrade(cfg)
	upgrade.Namespace, upgrade.Description, upgrade.Labels = r.Namespace, r.Description(), map[string]string{ownLabel: "true"}
	upgrade.DryRunStrategy, upgrade.PostRenderer, upgrade.MaxHistory = dryRun, patcher(r), maxHistory
	upgrade.ResetValues, upgrade.ServerSideApply, upgrade.ForceConflicts = true, "true", true
	upgrade.WaitStrategy, upgrade.WaitOptions, upgrade.Timeout = kube.HookOnlyStrategy, []kube.WaitOption{kube.WithWaitContext(ctx)}, cmp.Or(r.Timeout, hookTimeout)
	upgrade.TakeOwnership = r.TakeOwnership
	return r.rendered(upgrade.RunWithContext(ctx, r.Name, loaded, values))
}

func (r Release) install(ctx context.Context, cfg *action.Configuration, dryRun action.DryRunStrategy) *action.Install {
	install := action.NewInstall(cfg)
	install.ReleaseName, install.Namespace, install.Description, install.Labels = r.Name, r.Namespace, r.Description(), map[string]string{ownLabel: "true"}
	install.DryRunStrategy, install.PostRenderer = dryRun, patcher(r)
	install.CreateNamespace, install.Replace, install.ForceConflicts = true, true, true
	install.WaitStrategy, install.WaitOptions, install.Timeout = kube.HookOnlyStrategy, []kube.WaitOption{kube.WithWaitContext(ctx)}, cmp.Or(r.Timeout, hookTimeout)
	install.TakeOwnership = r.TakeOwnership
	return install
}

// Uninstall does nothing if there is no such release of ours.
func (h Helm) Uninstall(ctx context.Context, namespace, name string) error {
	cfg, last, err := h.open(ctx, namespace, name)
	if err != nil || last == nil || last.Labels[ownLabel] == "" {
		return err
	}
	uninstall := action.NewUninstall(cfg)
	uninstall.DeletionPropagation = "background"
	uninstall.WaitStrategy, uninstall.WaitOptions, uninstall.Timeout = kube.HookOnlyStrategy, []kube.WaitOption{kube.WithWaitContext(ctx)}, hookTimeout
	_, err = uninstall.Run(name)
	return err
}

// open also returns the release's latest revision, if it has one.
func (h Helm) open(ctx context.Context, namespace, name string) (*action.Configuration, *releasev1.Release, error) {
	cfg := newConfiguration()
	getter, err := newGetter(ctx, h.Config, namespace)
	if err == nil {
		err = cfg.Init(getter, namespace, "secret")
	}
	if err != nil {
		return nil, nil, err
	}
	cfg.Releases.MaxHistory = maxHistory
	found, err := cfg.Releases.Last(name)
	if errors.Is(err, driver.ErrReleaseNotFound) {
		return cfg, nil, nil
	}
	last, _ := found.(*releasev1.Release)
	return cfg, last, err
}

func (r Release) rendered(result helmrelease.Releaser, err error) (out Rendered, _ error) {
	release, isV1 := result.(*releasev1.Release)
	if err != nil || !isV1 {
		return out, cmp.Or(err, errors.New("the release has a format that this build does not know"))
	}
	if out.Objects, err = manifest.ParseGenerated(r.Name, []byte(release.Manifest)); err != nil {
		return out, err
	}
	// Helm adds this metadata to the objects that it applies, and not to the manifest that it stores.
	for _, object := range out.Objects {
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{"app.kubernetes.io/managed-by": "Helm"}))
		object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{"meta.helm.sh/release-name": r.Name, "meta.helm.sh/release-namespace": r.Namespace}))
	}
	for _, hook := range release.Hooks {
		objects, _ := manifest.ParseGenerated(hook.Path, []byte(hook.Manifest)) // the patcher has read it
		if !slices.Equal(hook.Events, []releasev1.HookEvent{releasev1.HookTest}) {
			out.Hooks = append(out.Hooks, objects...)
		}
	}
	for _, patch := range r.Patches {
		if _, unused, _ := manifest.Patch(slices.Concat(out.Objects, out.Hooks), []map[string]any{patch}); patch["$patch"] != "delete" {
			out.Unused = append(out.Unused, unused...)
		}
	}
	return out, nil
}

// patcher applies the user's patches, and tells Helm to keep each object that may hold data.
type patcher Release

func (p patcher) Run(rendered *bytes.Buffer) (*bytes.Buffer, error) {
	objects, err := manifest.ParseGenerated("what the chart renders", rendered.Bytes())
	if err == nil {
		objects, _, err = manifest.Patch(objects, p.Patches)
	}
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		manifest.DropGathered(object.Unstructured)
		if kind := object.GroupVersionKind().GroupKind(); manifest.HoldsData(kind) || manifest.IsDefinition(kind) {
			object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{kube.ResourcePolicyAnno: kube.KeepPolicy}))
		}
	}
	text, err := manifest.YAML(objects)
	return bytes.NewBuffer(text), err
}
