package source

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"

	"keelson.dev/keelson/pkg/internal/stacks/helm"
)

func TestALargeArchiveIsStoredInParts(t *testing.T) {
	archive, api, release := make([]byte, 3<<20+1), fake.NewClientset(), new(helm.Release)
	_, _ = rand.NewChaCha8([32]byte{}).Read(archive)
	release.SetArchive(archive)
	if err := (Source{Name: "charts/large", Content: Content{Release: release}}).Put(t.Context(), api); err != nil {
		t.Fatal(err)
	}
	stored, err := List(t.Context(), api)
	if err != nil || len(stored) != 1 || stored[0].Release.Description() != release.Description() {
		t.Fatalf("got %d sources, %v", len(stored), err)
	}
	if whole, err := Whole(t.Context(), api, "charts/large", stored[0].Release); err != nil || !bytes.Equal(whole.Large, archive) {
		t.Errorf("the archive has changed: %v", err)
	}
	_ = api.CoreV1().Secrets(metav1.NamespaceSystem).Delete(t.Context(), partName(release.Parts[2]), metav1.DeleteOptions{})
	if _, err := Whole(t.Context(), api, "charts/large", stored[0].Release); err == nil || !strings.Contains(err.Error(), secretName("charts/large")) {
		t.Errorf("without a part: %v", err)
	}

	part := func(name string, age time.Duration) runtime.Object {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"}, ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceSystem, Name: name, Labels: map[string]string{partLabel: "1"},
			Annotations: map[string]string{storedAnnotation: time.Now().Add(-age).Format(time.RFC3339)},
		}}
	}
	scheme := metadatafake.NewTestScheme()
	_ = metav1.AddMetaToScheme(scheme)
	client := metadatafake.NewSimpleMetadataClient(scheme, part(partName(release.Parts[0]), time.Hour), part("new", 0), part("unused", time.Hour))
	err = SweepParts(t.Context(), client, map[string]Source{"": stored[0]})
	if actions := client.Actions(); err != nil || len(actions) != 2 || actions[1].(interface{ GetName() string }).GetName() != "unused" {
		t.Errorf("the sweep did %v: %v", actions, err)
	}
}
