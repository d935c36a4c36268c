package render_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	hostsconfig "github.com/containerd/containerd/v2/core/remotes/docker/config"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func TestWhatContainerdMakesOfRegistries(t *testing.T) {
	at := func(scheme, host, path string) registries.Address {
		return registries.Address{Scheme: scheme, Host: host, Path: path}
	}
	in := rendertest.Server(t, filepath.Join(t.TempDir(), `a "root' ]`))
	in.Registries = registries.Config{
		Mirrors: map[string]registries.Mirror{
			"docker.io":   {Endpoints: []registries.Address{at("https", "z.test", "/v2"), at("http", "a.test:80", "/v2/hub"), at("https", "closed.test", "/v2")}},
			"b.test:5000": {Endpoints: []registries.Address{at("https", "z.test", "/v2")}, Rewrites: []registries.Rewrite{{Pattern: regexp.MustCompile("a")}}},
			"*":           {Endpoints: []registries.Address{at("https", "[2001:db8::7]:8443", "/v2")}},
		},
		Hosts: map[string]registries.Access{"closed.test": {User: "u", Secret: "hush"}, "*": {Insecure: true}},
	}
	const relay = "https://127.0.0.1:6445/"
	for registry, want := range map[string][]string{
		"docker.io":   {"https://z.test/v2", "https://127.0.0.1:6445/mirror-2", relay + "mirror-3", "https://registry-1.docker.io/v2"},
		"b.test:5000": {relay + "mirror-1", "https://b.test:5000/v2"},
		"other.test":  {"https://[2001:db8::7]:8443/v2", "https://other.test/v2"},
		"closed.test": {"https://[2001:db8::7]:8443/v2", relay + "registry", "https://closed.test/v2"},
	} {
		for _, in.Registries.NoFallback = range []bool{false, true} {
			if in.Registries.NoFallback {
				want = slices.DeleteFunc(want, func(url string) bool { return strings.Contains(url, registry) || url == relay+"registry" })
			}
			if got := asContainerdReadsIt(t, in, registry); !slices.Equal(got, want) {
				t.Errorf("%s, no fallback %t:\n got: %q\nwant: %q", registry, in.Registries.NoFallback, got, want)
			}
		}
	}
	if text := planText(t, func(other *render.Input) { other.Registries = in.Registries }); strings.Contains(text, "hush") {
		t.Error("the plan shows a password")
	}
}

func asContainerdReadsIt(t *testing.T, in render.Input, registry string) (urls []string) {
	t.Helper()
	plan, err := in.Plan()
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range plan.Files {
		if strings.HasPrefix(file.Path, in.Layout.RegistriesDir) {
			if os.MkdirAll(filepath.Dir(file.Path), 0o700) != nil || os.WriteFile(file.Path, file.Content, 0o600) != nil {
				t.Fatal("cannot write", file.Path)
			}
		}
	}
	hosts, err := hostsconfig.ConfigureHosts(t.Context(), hostsconfig.HostOptions{HostDir: hostsconfig.HostDirFromRoot(in.Layout.RegistriesDir)})(registry)
	if err != nil {
		t.Fatal(err)
	}
	for _, host := range hosts {
		urls = append(urls, host.Scheme+"://"+host.Host+host.Path)
	}
	return urls
}

// Otherwise every reload would restart the relay, and any node could use another's.
func TestTheRelaysIdentityFollowsFromTheNodesKey(t *testing.T) {
	one, other := rendertest.Server(t, "/").Key, rendertest.Server(t, "/").Key
	first, err := one.LoopbackIdentity(component.RegistryRelay)
	again, _ := one.LoopbackIdentity(component.RegistryRelay)
	foreign, _ := other.LoopbackIdentity(component.RegistryRelay)
	if err != nil || !bytes.Equal(first, again) || bytes.Equal(first, foreign) {
		t.Errorf("error %v; the same again: %t; the same on another node: %t", err, bytes.Equal(first, again), bytes.Equal(first, foreign))
	}
}
