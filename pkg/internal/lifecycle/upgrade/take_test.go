package upgrade

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"aead.dev/minisign"
)

func TestTheChecksumBesideAFile(t *testing.T) {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("build")))
	for beside, want := range map[string]string{
		sum + "  new\n": "<nil>", "\ufeff\r\n" + strings.ToUpper(sum) + " *new\r\n": "<nil>", "SHA256 (new) = " + sum: "<nil>",
		"": "its .sha256 is empty", "\r\n": "its .sha256 is empty", "<html>Not Found": "is not the one given", sum[1:]: "is not the one given",
	} {
		path := filepath.Join(t.TempDir(), "new")
		for name, content := range map[string]string{path: "build", path + ".sha256": beside} {
			if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		delivery, err := Open(t.Context(), path, "")
		if err == nil {
			_, err = delivery.receive(path+".received", "")
			delivery.Body.Close()
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", beside, err)
		}
	}
}

func TestPlainHTTPNeedsAChecksumFromElsewhere(t *testing.T) {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("build")))
	public, private, err := minisign.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	signer := minisign.NewReader(strings.NewReader("build"))
	if _, err := io.Copy(io.Discard, signer); err != nil {
		t.Fatal(err)
	}
	site := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"new": {Data: []byte("build")}, "new.sha256": {Data: []byte(sum)}, "new.minisig": {Data: signer.Sign(private)},
	}))
	defer site.Close()
	for _, test := range []struct{ checksum, key, want string }{
		{"", "", "pass --sha256 with a checksum from elsewhere"}, {sum, "", "<nil>"}, {"", public.String(), "<nil>"},
	} {
		delivery, err := Open(t.Context(), site.URL+"/new", test.checksum)
		if err == nil {
			_, err = delivery.receive(filepath.Join(t.TempDir(), "received"), test.key)
			delivery.Body.Close()
		}
		if !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestARedirectKeepsTLS(t *testing.T) {
	get := func(scheme string) *http.Request { return &http.Request{URL: &url.URL{Scheme: scheme}} }
	for schemes, follows := range map[[2]string]bool{{"https", "https"}: true, {"http", "https"}: true, {"http", "http"}: true, {"https", "http"}: false} {
		if err := keepTLS(get(schemes[1]), []*http.Request{get(schemes[0])}); (err == nil) != follows {
			t.Errorf("from %s to %s: %v", schemes[0], schemes[1], err)
		}
	}
}
