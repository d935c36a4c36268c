// Package source carries a user's manifests, charts, values and patches from the server that has them to the server that applies
// them. Each source is a Secret in kube-system, which also names the servers that have the source.
//
// A source's objects are deleted only if that Secret marks the source as removed. A missing file or Secret deletes nothing.
package source

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	kubejson "sigs.k8s.io/json"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
)

const (
	// Label is on each source's Secret.
	Label  = "keelson.dev/source"
	format = 1
	key    = "source.json.gz"
	// nameAnnotation shows the source's name to people.
	nameAnnotation = "keelson.dev/name"
)

// The kinds of sources. A source's name starts with its kind.
const (
	Manifests = "manifests/"
	Charts    = "charts/"
	Stacks    = "stacks/"
	// ChartObjects are HelmChart objects. They are the cluster's, so no server publishes them as its own.
	ChartObjects = "helmcharts/"
	// Cloud is the file of the key cloudProvider.config.
	Cloud = "cloud-files/"
	// Removals are not sources, but requests of `keelson stack remove`. The stack's name follows the prefix.
	Removals = "removals/"
)

// ReleaseOf returns the name of a source's release, and whether the source is a chart.
func ReleaseOf(name string) (release string, isChart bool) {
	kind, release, _ := strings.Cut(name, "/")
	return release, kind+"/" == Charts || kind+"/" == ChartObjects
}

// Kinds lists the kinds of sources that servers have.
func Kinds() []string { return []string{Stacks, Manifests, Charts, Cloud} }

// Content has the field that the source's kind calls for.
type Content struct {
	Manifest []byte        `json:"manifest,omitempty"`
	Release  *helm.Release `json:"release,omitempty"`
	Stack    *v1.Stack     `json:"stack,omitempty"`
	// Fetched identifies where the archive of a HelmChart came from.
	Fetched string `json:"fetched,omitempty"`
}

// Source is one file, chart, or stack's settings.
type Source struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	Content
	// Digest is the digest of the input that Content was made from. From is the server that had that input.
	Digest string `json:"digest"`
	From   string `json:"from"`
	// Holders maps a server's key id to the digest of that server's last copy.
	Holders map[string]string `json:"holders"`
	// Missing has the holders that do not have it now, and Faults the servers that cannot read their copy.
	Missing map[string]Absence `json:"missing,omitempty"`
	Faults  map[string]bool    `json:"faults,omitempty"`
	// Removed is set once its last holder has seen a person delete it.
	Removed bool `json:"removed,omitempty"`
	// Vacated is set once the server whose copy is in use has deleted that copy. Another server's copy may then replace it.
	Vacated bool `json:"vacated,omitempty"`
	// Unwatched changes with each new content that no supervisor saw arrive. Objects that such a content lacks are not deleted.
	Unwatched string `json:"unwatched,omitempty"`

	stored metav1.ObjectMeta
	// loaded is set if Content has just been loaded, and is not stored yet.
	loaded bool
}

// Presence says whether any server still has the source.
func (s Source) Presence() Absence {
	if s.Removed {
		return Absence{State: Deleted}
	}
	presence := Absence{Lost, "the server that had it is no longer in the cluster"}
	for _, id := range slices.Sorted(maps.Keys(s.Holders)) {
		absence, missing := s.Missing[id]
		if !missing {
			return Absence{}
		} else if presence.State != Leaving {
			presence = absence
		}
	}
	return presence
}

// Put stores the source. It fails if the stored source has changed since it was listed.
func (s Source) Put(ctx context.Context, api kubernetes.Interface) error {
	secret, err := s.secret()
	if err == nil {
		err = putParts(ctx, api, s.Release)
	}
	if secrets := api.CoreV1().Secrets(metav1.NamespaceSystem); err == nil && secret.ResourceVersion == "" {
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else if err == nil {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}

// Gone reports whether the cluster is known to have no source of this name.
func (s Source) Gone(ctx context.Context, api kubernetes.Interface) bool {
	_, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, secretName(s.Name), metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

func secretName(name string) string { return ObjectName("keelson-source", name) }

// Delete deletes the source's Secret. It fails if the stored source has changed since it was listed.
func (s Source) Delete(ctx context.Context, api kubernetes.Interface) error {
	err := api.CoreV1().Secrets(metav1.NamespaceSystem).Delete(ctx, s.stored.Name, *metav1.NewRVDeletionPrecondition(s.stored.ResourceVersion))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// ObjectName turns any text into a valid object name.
func ObjectName(prefix, name string) string {
	return fmt.Sprintf("%s-%.16s", prefix, digest.FromString(name).Encoded())
}

// List returns the cluster's sources by name. It fails if a source cannot be read.
func List(ctx context.Context, api kubernetes.Interface) ([]Source, error) {
	secrets, err := api.CoreV1().Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: Label})
	if err != nil {
		return nil, err
	}
	sources := make([]Source, len(secrets.Items))
	for i, secret := range secrets.Items {
		if sources[i], err = decode(secret.Data[key]); err != nil {
			return nil, fmt.Errorf("the Secret %s in kube-system %w", secret.Name, err)
		}
		sources[i].stored = secret.ObjectMeta
	}
	sortByName(sources)
	return sources, nil
}

func sortByName(sources []Source) {
	slices.SortFunc(sources, func(a, b Source) int { return strings.Compare(a.Name, b.Name) })
}

func decode(stored []byte) (s Source, err error) {
	var text []byte
	plain, err := gzip.NewReader(bytes.NewReader(stored))
	if err == nil {
		text, _ = io.ReadAll(io.LimitReader(plain, 2*manifest.MaxSize)) // what is cut short is no JSON
		err = kubejson.UnmarshalCaseSensitivePreserveInts(text, &s)
	}
	if s.Version > format {
		return s, fmt.Errorf("has format %d, and this build reads format %d; upgrade this server", s.Version, format)
	} else if err != nil || s.Version < 1 {
		return s, errors.New("is damaged; delete it, and a server that has its source stores that again")
	}
	return s, nil
}

func (s Source) secret() (*corev1.Secret, error) {
	s.Version = format
	var packed bytes.Buffer
	packing := gzip.NewWriter(&packed)
	if err := json.NewEncoder(packing).Encode(s); err != nil {
		return nil, err
	} else if err := packing.Close(); err != nil {
		return nil, err
	} else if packed.Len() > corev1.MaxSecretSize {
		return nil, fmt.Errorf("%s: it takes more than 1 MiB even when it is compressed; split it", s.Name)
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: secretName(s.Name), Namespace: metav1.NamespaceSystem, ResourceVersion: s.stored.ResourceVersion,
			Labels: map[string]string{Label: "true"}, Annotations: map[string]string{nameAnnotation: s.Name},
		},
		Type: Label, Data: map[string][]byte{key: packed.Bytes()},
	}, nil
}
