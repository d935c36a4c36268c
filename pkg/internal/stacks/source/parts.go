package source

import (
	"context"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"keelson.dev/keelson/pkg/internal/stacks/helm"
)

// A chart's archive that does not fit into its source's Secret is stored in more Secrets, each named after its content.

const (
	// partLabel is on each of them. Its value is the format's version.
	partLabel = "keelson.dev/source-part"
	partKey   = "part"
	// storedAnnotation has the time at which a server last stored the part.
	storedAnnotation = "keelson.dev/stored"
	// partGrace keeps a part whose source has not been stored yet.
	partGrace = 10 * time.Minute
)

func partName(sum digest.Digest) string { return fmt.Sprintf("keelson-part-%.32s", sum.Encoded()) }

func putParts(ctx context.Context, api kubernetes.Interface, release *helm.Release) error {
	if release == nil {
		return nil
	}
	secrets := api.CoreV1().Secrets(metav1.NamespaceSystem)
	for _, part := range release.Split() {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{
				Name: partName(digest.FromBytes(part)), Labels: map[string]string{partLabel: "1"},
				Annotations: map[string]string{storedAnnotation: time.Now().UTC().Format(time.RFC3339)},
			},
			Type: partLabel, Data: map[string][]byte{partKey: part},
		}
		_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Whole returns the release of a source with its archive, which it reads from the cluster if that is stored in parts.
func Whole(ctx context.Context, api kubernetes.Interface, name string, release *helm.Release) (*helm.Release, error) {
	if release == nil || len(release.Parts) == 0 || release.Large != nil {
		return release, nil
	}
	whole := *release
	for _, sum := range release.Parts {
		secret, err := api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, partName(sum), metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && digest.FromBytes(secret.Data[partKey]) != sum {
			return nil, fmt.Errorf("a part of its archive is missing or damaged; to have it stored again, run `keelson kubectl -n kube-system delete secret %s`", secretName(name))
		} else if err != nil {
			return nil, err
		}
		whole.Large = append(whole.Large, secret.Data[partKey]...)
	}
	return &whole, nil
}

// SweepParts deletes the parts that none of the sources needs.
func SweepParts(ctx context.Context, client metadata.Interface, sources map[string]Source) error {
	needed := sets.New[string]()
	for _, s := range sources {
		for i := 0; s.Release != nil && i < len(s.Release.Parts); i++ {
			needed.Insert(partName(s.Release.Parts[i]))
		}
	}
	secrets := client.Resource(corev1.SchemeGroupVersion.WithResource("secrets")).Namespace(metav1.NamespaceSystem)
	list, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: partLabel})
	if err != nil {
		return err
	}
	for _, part := range list.Items {
		if stored, _ := time.Parse(time.RFC3339, part.Annotations[storedAnnotation]); needed.Has(part.Name) || time.Since(stored) < partGrace {
			continue
		} else if err := secrets.Delete(ctx, part.Name, *metav1.NewRVDeletionPrecondition(part.ResourceVersion)); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}
