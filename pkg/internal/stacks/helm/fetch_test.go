package helm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
)

func TestFetchFromARepository(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/charts/index.yaml":
			fmt.Fprintf(w, `entries: {shop: [{version: v1.0.0, urls: [files/shop.tgz], digest: %s}, {version: 2.0.0, urls: [files/shop.tgz], digest: %s},
  {version: 3.0.0, urls: [gone.tgz]}, {version: 4.0.0, urls: ["oci://r.test/shop:4.0.0"]}]}`, digest.FromString("the archive").Encoded(), digest.FromString("other").Encoded())
		case "/charts/files/shop.tgz":
			fmt.Fprint(w, "the archive")
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	for version, want := range map[string]string{
		"1.0.0": "the archive <nil>", "2.0.0": "does not match its digest", "3.0.0": "404 Not Found", "4.0.0": "it has moved to oci://", "5.0.0": "has 4 other versions",
	} {
		archive, err := Fetch(t.Context(), registryproxy.NewSource(registries.Config{}, v1.Proxy{}), v1.Chart{Chart: "shop", Repository: server.URL + "/charts", Version: version})
		if got := fmt.Sprintf("%s %v", archive, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", version, got, want)
		}
	}
}

func TestChoosingAVersion(t *testing.T) {
	versions := []string{"1.2.0", "latest", "v1.10.0", "2.0.0-rc.1", "1.2.5"}
	for asked, want := range map[string]int{"": 2, "1.10.0": 2, "~1.2": 4, "2.0.0-rc.1": 3, "1.2.1": -1, "^3": -1, "?": -1} {
		if got := choose(versions, asked); got != want {
			t.Errorf("%q: got %d, want %d", asked, got, want)
		}
	}
}
