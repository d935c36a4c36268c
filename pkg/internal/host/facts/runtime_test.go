package facts

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

func TestWhoOwnsTheUsualCNIDirectory(t *testing.T) {
	const ours, marker = "etc/cni/net.d/10-keelson.conflist", "data/config/cni/shared"
	for name, c := range map[string]struct {
		files map[string]string
		want  string
	}{
		"it is missing":             {nil, "{true []}"},
		"it has no config":          {map[string]string{"etc/cni/net.d/.lock": ""}, "{true []}"},
		"Podman was first":          {map[string]string{"etc/cni/net.d/87-podman.conflist": "{}"}, "{false []}"},
		"Multus came later":         {map[string]string{"etc/cni/net.d/00-multus.conf": "{}", ours: "{}"}, "{true []}"},
		"and then ours was deleted": {map[string]string{"etc/cni/net.d/00-multus.conf": "{}", marker: ""}, "{true []}"},
		"Istio has chained":         {map[string]string{ours: `{"plugins": [{"type": "bridge"}, {"type": "istio-cni"}, null]}`}, "{true [map[type:istio-cni]]}"},
		"ours is cut short":         {map[string]string{ours: `{"plugins": [`}, "{true []}"},
	} {
		root := t.TempDir()
		for path, text := range c.files {
			if err := atomicfile.WriteFile(filepath.Join(root, path), []byte(text), os.FileMode(0o600)); err != nil {
				t.Fatal(err)
			}
		}
		if got := fmt.Sprint(ReadCNI(layout.Under(root, "data"))); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
