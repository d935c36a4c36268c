package registryproxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/distribution/reference"
	"golang.org/x/net/http/httpproxy"

	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

// mirrored is a config in which a.test has one mirror, which wants a password and has a rewrite.
func mirrored(t *testing.T, handler http.HandlerFunc) registries.Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	host := server.Listener.Addr().String()
	return registries.Config{
		NoFallback: true,
		Mirrors: map[string]registries.Mirror{"a.test": {
			Endpoints: []registries.Address{{Scheme: "http", Host: host, Path: "/v2"}},
			Rewrites:  []registries.Rewrite{{Pattern: regexp.MustCompile("^team/(.*)"), Replacement: "copy/$1"}, {Pattern: regexp.MustCompile("^bad"), Replacement: ".."}},
		}},
		Hosts: map[string]registries.Access{host: {User: "u", Secret: "hush"}},
	}
}

func get(t *testing.T, config registries.Config, method, path string, header http.Header) (http.Header, string, error) {
	server := httptest.NewServer(Handler(config, logtext.To(t.Output())))
	defer server.Close()
	request, _ := http.NewRequestWithContext(t.Context(), method, server.URL+path, nil)
	request.Header = header
	response, err := server.Client().Do(request)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response.Header, string(body), err
}

func TestABlobInStorageElsewhereIsResumedWithoutThePassword(t *testing.T) {
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the storage got the registry's credentials")
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	}))
	defer storage.Close()
	config := mirrored(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hush" {
			w.Header().Set("WWW-Authenticate", `Basic realm="r"`)
			w.WriteHeader(http.StatusUnauthorized)
		} else if r.URL.String() == "/v2/copy/blobs/x/blobs/sha256:1?ns=a.test" {
			http.Redirect(w, r, strings.Replace(storage.URL, "127.0.0.1", "localhost", 1), http.StatusTemporaryRedirect)
		}
	})
	header, body, err := get(t, config, "GET", "/mirror-1/team/blobs/x/blobs/sha256:1?ns=a.test", http.Header{"Range": {"bytes=7-"}})
	if err != nil || body != "789" || header.Get("Content-Range") != "bytes 7-9/10" {
		t.Errorf("got %v, %q, %v", header, body, err)
	}
}

func TestABlobThatIsCutShortIsAnError(t *testing.T) {
	config := mirrored(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 1<<20))
		panic(http.ErrAbortHandler)
	})
	if _, body, err := get(t, config, "GET", "/mirror-1/x/blobs/sha256:1?ns=a.test", nil); err == nil {
		t.Errorf("got %d bytes and no error", len(body))
	}
}

func TestWhatTheRelayDoesNotPassOn(t *testing.T) {
	config := mirrored(t, func(_ http.ResponseWriter, r *http.Request) { t.Error("the mirror was asked for", r.URL) })
	for request, want := range map[string]string{
		"PUT /mirror-1/x/manifests/1?ns=a.test":     "only reads",
		"GET /mirror-1/x/tags/list?ns=a.test":       "only reads",
		"GET /mirror-1/x/manifests/1":               "only reads",
		"GET /mirror-2/x/manifests/1?ns=a.test":     "no such endpoint",
		"GET /mirror-1/bad/x/manifests/1?ns=a.test": "correct the rewrite",
	} {
		method, path, _ := strings.Cut(request, " ")
		if _, body, _ := get(t, config, method, path, nil); !strings.Contains(body, want) {
			t.Errorf("%s: got %q, want %q", request, body, want)
		}
	}
}

func TestCheck(t *testing.T) {
	config := mirrored(t, func(w http.ResponseWriter, r *http.Request) {
		switch strings.TrimPrefix(r.URL.Path, "/v2/copy/app/manifests/") {
		case "latest":
			if w.Header().Set("Docker-Content-Digest", "sha256:1"); r.Method == http.MethodHead {
				w.WriteHeader(http.StatusMethodNotAllowed)
			}
		case "page":
			w.Header().Set("Content-Type", "text/html")
		case "closed":
			w.Header().Set("WWW-Authenticate", `Basic realm="r"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.NotFound(w, r)
		}
	})
	for tag, want := range map[string]string{"": "sha256:1", ":page": "a web page", ":closed": "cannot sign in", ":gone": "404 Not Found"} {
		image, _ := reference.ParseNormalizedNamed("a.test/team/app" + tag)
		answers := Source{Config: config, Proxies: new(httpproxy.Config)}.Check(t.Context(), image)
		if got := answers[0]; len(answers) != 1 || got.Found != (tag == "") || !strings.Contains(got.Digest+got.Problem, want) {
			t.Errorf("%s: got %+v, want %s", image, answers, want)
		}
	}
}

func TestARedirectToAnotherRegistrySignsInThere(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, password, _ := r.BasicAuth(); {
		case password != "":
			t.Error("the other host got the first one's password")
		case r.URL.Path == "/token":
			_, _ = io.WriteString(w, `{"token": "anonymous"}`)
		case r.Header.Get("Authorization") != "Bearer anonymous":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			_, _ = io.WriteString(w, "the manifest")
		}
	}))
	defer other.Close()
	config := mirrored(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other.URL+r.URL.Path, http.StatusTemporaryRedirect)
	})
	if _, body, err := get(t, config, "GET", "/mirror-1/team/x/manifests/1?ns=a.test", nil); body != "the manifest" {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestTagsAreReadPageByPage(t *testing.T) {
	config := mirrored(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("last") == "" {
			w.Header().Set("Link", "<more>")
			_, _ = io.WriteString(w, `{"tags": ["1"]}`)
		} else {
			_, _ = io.WriteString(w, `{"tags": ["2"]}`)
		}
	})
	named, _ := reference.ParseNamed("a.test/team/app")
	if tags, err := (Source{Config: config, Proxies: new(httpproxy.Config)}).Tags(t.Context(), named); strings.Join(tags, " ") != "1 2" {
		t.Errorf("got %q, %v", tags, err)
	}
}
