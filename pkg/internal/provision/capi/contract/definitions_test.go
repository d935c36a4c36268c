package contract

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	v1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	"sigs.k8s.io/yaml"
)

// The API server refuses a CRD whose rules do not compile, or could cost too much.
func TestTheAPIServerTakesTheCRDs(t *testing.T) {
	paths, _ := filepath.Glob("../../../../../packaging/capi/*/*.cluster.x-k8s.io_*.yaml")
	if len(paths) != 4 {
		t.Fatalf("the CRDs are %q", paths)
	}
	for _, path := range paths {
		var (
			given    v1.CustomResourceDefinition
			internal apiextensions.CustomResourceDefinition
		)
		content, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		} else if err := yaml.UnmarshalStrict(content, &given); err != nil {
			t.Fatal(err)
		}
		v1.SetDefaults_CustomResourceDefinition(&given)
		if err := v1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&given, &internal, nil); err != nil {
			t.Fatal(err)
		}
		for _, fault := range validation.ValidateCustomResourceDefinition(t.Context(), &internal) {
			t.Errorf("%s: %.600s", filepath.Base(path), fault)
		}
	}
}
