package chartobjects

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/fake"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

func object(t *testing.T, spec string) *unstructured.Unstructured {
	t.Helper()
	objects, err := manifest.Parse("test", []byte("{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: app, namespace: kube-system}, spec: "+spec+"}"))
	if err != nil {
		t.Fatal(err)
	}
	return objects[0].Unstructured
}

func newReader() reader {
	secret := func(name string, data map[string][]byte) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}, Data: data}
	}
	return reader{fake.NewClientset(
		secret("more", map[string][]byte{"values": []byte("a: {secret: 1}\nb: secret")}),
		secret("basic", map[string][]byte{"username": []byte("u"), "password": []byte("hush")}),
		secret("docker", map[string][]byte{".dockerconfigjson": []byte(`{"auths": {"https://r.test/v1/": {"auth": "dTpodXNo"}}}`)}),
	), registryproxy.NewSource(registries.Config{}, v1.Proxy{})}
}

// reload loads a HelmChart whose archive the cluster has already.
func reload(t *testing.T, chart, config string) (*helm.Release, error) {
	t.Helper()
	has := source.Content{Release: &helm.Release{Archive: []byte("kept")}, Fetched: digestOf("", "", "", "")}
	content, err := newReader().local(t.Context(), object(t, chart), object(t, config)).Load(t.Context(), has)
	return content.Release, err
}

func TestValuesAreMergedAsInK3s(t *testing.T) {
	for _, c := range [][3]string{
		{`{valuesContent: "a: {x: 1}\nb: text", values: {a: {z: 2}}}`, `{}`, `{"a":{"x":1,"z":2},"b":"text"}`},
		{`{values: {b: own}, valuesSecrets: [{name: more, keys: [values]}]}`, `{}`, `{"a":{"secret":1},"b":"secret"}`},
		{`{valuesSecrets: [{name: more, keys: [values]}]}`, `{valuesContent: "b: config"}`, `{"a":{"secret":1},"b":"config"}`},
		{`{set: {b: set}}`, `{valuesContent: "b: config"}`, `{"b":"set"}`},
		{`{set: {a.n: 3, a.text: "3", a.flag: "true", a.plain: false, "l[0]": x}}`, `{}`, `{"a":{"flag":true,"n":3,"plain":false,"text":"3"},"l":["x"]}`},
		{`{set: {a: 'x,y', b: 'x\,y', 'c\.d': "1"}}`, `{}`, `{"a":"x,y","b":"x,y","c.d":"1"}`},
		{`{valuesSecrets: [{name: gone, keys: [values], ignoreUpdates: true}]}`, `{}`, `{}`},
		{`{valuesSecrets: [{name: gone, keys: [values]}]}`, `{}`, `the HelmChart app: valuesSecrets needs the key "values" of the Secret "gone"`},
		{`{valuesContent: "a: 1\n b: ["}`, `{}`, `the HelmChart app: valuesContent:`},
		{`{set: {a: {b: 1}}}`, `{}`, `the HelmChart app: set has "a"`},
		{`{timeout: soon}`, `{}`, `the HelmChart app: timeout is "soon"`},
		{`{chartContent: "%%"}`, `{}`, `the HelmChart app: chartContent is not in base64`},
		{`{chart: "https://%{KUBERNETES_API}%/static/charts/a.tgz"}`, `{}`, `the HelmChart app: the API server has no static files`},
	} {
		release, err := reload(t, c[0], c[1])
		got := fmt.Sprint(err)
		if err == nil {
			text, _ := json.Marshal(release.Values)
			got = strings.Replace(string(text), "null", "{}", 1)
		}
		if !strings.HasPrefix(got, c[2]) {
			t.Errorf("%s with %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestAChangeOfValuesKeepsTheArchive(t *testing.T) {
	release, err := reload(t, `{targetNamespace: shop, timeout: 10m, takeOwnership: true, values: {a: 1}}`, `{}`)
	if err != nil {
		t.Fatal(err)
	} else if got := fmt.Sprintf("%s %s %s %t", release.Archive, release.Namespace, release.Timeout, release.TakeOwnership); got != "kept shop 10m0s true" {
		t.Errorf("got %s", got)
	}
}

func TestARepositoryGetsTheChartsCredentials(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hush" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.Path == "/index.yaml" {
			fmt.Fprint(w, "entries: {app: [{version: 1.0.0, urls: [app.tgz]}]}")
		} else {
			fmt.Fprint(w, "the archive")
		}
	}))
	defer server.Close()
	for fields, want := range map[string]string{
		"authSecret: {name: basic}, insecureSkipTLSVerify: true": "the archive",
		"insecureSkipTLSVerify: true":                            "401",
		"authSecret: {name: basic}":                              "certificate",
		"authSecret: {name: more}":                               "has no password",
	} {
		s, _ := specOf(object(t, fmt.Sprintf("{chart: app, repo: %q, %s}", server.URL, fields)))
		if archive, err := newReader().archive(t.Context(), s); !strings.Contains(fmt.Sprintf("%s %v", archive, err), want) {
			t.Errorf("%s: got %s, %v; want %s", fields, archive, err, want)
		}
	}
	s, _ := specOf(object(t, `{chart: "oci://r.test/app", dockerRegistrySecret: {name: docker}, plainHTTP: true}`))
	from, err := newReader().withAccess(t.Context(), s)
	if endpoints := from.Config.Endpoints("r.test"); err != nil || len(endpoints) != 1 || endpoints[0].Secret != "hush" || endpoints[0].Scheme != "http" {
		t.Errorf("got %+v, %v", endpoints, err)
	}
}

func TestOnlyAWatchedDeletionRemovesASource(t *testing.T) {
	const name = source.ChartObjects + "app"
	stored := []source.Source{{Name: name, Digest: "1", Holders: map[string]string{holder: "1"}}}
	for what, c := range map[string]struct {
		seen history
		want source.State
	}{
		"it was deleted": {history{name: true}, source.Deleted}, "its CRD was deleted": {history{name: false}, source.Lost}, "it is gone": {history{}, source.Lost},
	} {
		change := source.Server{Name: holder, KeyID: holder}.Merge(t.Context(), source.ChartObjects, stored, nil, c.seen)
		if got := change.Result[0].Presence().State; got != c.want {
			t.Errorf("%s: got %s", what, got)
		}
	}
}
