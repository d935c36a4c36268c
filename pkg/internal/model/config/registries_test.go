package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/registries"
)

func registriesSample(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/registries.yaml")
	must(t, err)
	return string(data)
}

func loadRegistries(t *testing.T, text string, given flags) (*Loaded, error) {
	t.Helper()
	enter(t, files{"registries.yaml": text})
	return loadHere(Sources{Flags: given})
}

// route says where a repository is looked for, and as whom.
func route(c registries.Config, registry, repository string) (lines []string) {
	for _, e := range c.Endpoints(registry) {
		lines = append(lines, fmt.Sprintf("%s %s %s:%s insecure=%t", e, e.Repository(repository), e.User, e.Secret, e.Insecure))
	}
	return lines
}

func TestRegistriesAsK3sHasThem(t *testing.T) {
	sample := registriesSample(t)
	for _, text := range []string{sample, "\ufeff---\r\n\r\n" + strings.ReplaceAll(sample, "\n", "\r\n") + "\r\n"} {
		got, err := loadRegistries(t, text, nil)
		must(t, err)
		equal(t, got.Warnings, nil)
		c := got.Registries
		equal(t, route(c, "docker.io", "library/nginx"), []string{
			"https://harbor.example.com/v2 hub/official/nginx robot$edge:007123 insecure=false",
			"http://localhost:5000/v2 hub/official/nginx : insecure=true",
			"http://10.0.0.7:8081/v2/proxy hub/official/nginx : insecure=true",
			"https://registry-1.docker.io/v2 library/nginx ann:pa:ss insecure=false",
		})
		equal(t, c.Endpoints("docker.io")[0].Repository("rancher/pause"), "pause")
		equal(t, c.Endpoints("docker.io")[0].Repository("other/app"), "other/app")
		equal(t, route(c, "quay.io", "a"), []string{"https://quay.io/v2 a : insecure=true"})
		equal(t, route(c, "cache.example.com:8443", "a"), []string{"https://cache.example.com:8443/v2 a : insecure=true"})
		equal(t, route(c, "[2001:db8::7]:5000", "a"), []string{"https://[2001:db8::7]:5000/v2 a :refresh-me insecure=false"})
		equal(t, c.Hosts["gcr.io"].Secret, "{\n  \"type\": \"service_account\"\n}")
		equal(t, c.Hosts["harbor.example.com"], registries.Access{
			User: "robot$edge", Secret: "007123", CAFile: "/etc/keelson/harbor ca.crt", CertFile: "/etc/keelson/node.crt", KeyFile: "/etc/keelson/node.key",
		})
	}
}

func TestWithoutFallbackOnlyRegistriesWithoutAMirrorAreAsked(t *testing.T) {
	got, err := loadRegistries(t, registriesSample(t), flags{"registries-fallback": {"no"}})
	must(t, err)
	equal(t, route(got.Registries, "ghcr.io", "a"), []string{"https://cache.example.com:8443/v2 a : insecure=true"})
	equal(t, route(got.Registries, "quay.io", "a"), []string{"https://quay.io/v2 a : insecure=true"})
}

// What k3s asks follows from the hosts.toml files that it writes for containerd.
func TestTheSameURLsAreAskedAsInK3s(t *testing.T) {
	const all = `"*": {endpoint: m.test}`
	for _, test := range []struct{ text, registry, want, warning string }{
		{`mirrors: {a.test: {endpoint: [docker.io]}}`, "a.test", "https://registry-1.docker.io/v2/x https://a.test/v2/x", ""},
		{`mirrors: {docker.io: {endpoint: [m.test, "https://docker.io"]}}`, "docker.io", "https://m.test/v2/x https://registry-1.docker.io/v2/x", ""},
		{`mirrors: {index.docker.io: {endpoint: a.test}, docker.io: {endpoint: b.test}}`, "docker.io", "https://b.test/v2/x https://registry-1.docker.io/v2/x", "is not used"},
		{`mirrors: {_default: {endpoint: m.test}}`, "a.test", "https://m.test/v2/x https://a.test/v2/x", ""},
		{`mirrors: {a.test: , ` + all + `}`, "a.test", "https://m.test/v2/x https://a.test/v2/x", `so it uses "*"`},
		{`mirrors: {a.test: {endpoint: a.test}, ` + all + `}`, "a.test", "https://m.test/v2/x https://a.test/v2/x", `so it uses "*"`},
		{`{mirrors: {a.test: , ` + all + `}, configs: {a.test: {tls: {}}}}`, "a.test", "https://a.test/v2/x", ""},
		{`{mirrors: {` + all + `}, configs: {a.test: {auth: {auth: dTpw}}}}`, "a.test", "https://a.test/v2/x", "does not use the mirror"},
		{`{mirrors: {` + all + `}, configs: {m.test: {auth: {auth: dTpw}}}}`, "a.test", "https://m.test/v2/x https://a.test/v2/x", ""},
		{`{mirrors: {` + all + `}, configs: {registry-1.docker.io: {auth: {auth: dTpw}}}}`, "docker.io", "https://m.test/v2/x https://registry-1.docker.io/v2/x", ""},
		{`mirrors: {"*": {endpoint: m.test, rewrite: {"^": all/}}}`, "m.test", "https://m.test/v2/all/x https://m.test/v2/x", ""},
		{`mirrors: {a.test: {endpoint: [m.test, a.test], rewrite: {"^": all/}}}`, "a.test", "https://m.test/v2/all/x https://a.test/v2/x", ""},
		{`mirrors: {a.test: {endpoint: [a.test, m.test], rewrite: {"^": all/}}}`, "a.test", "https://a.test/v2/all/x https://m.test/v2/all/x https://a.test/v2/x", ""},
		{`mirrors: {a.test: {endpoint: "a.test:443", rewrite: {"^": all/}}}`, "a.test", "https://a.test:443/v2/all/x https://a.test/v2/x", ""},
	} {
		got, err := loadRegistries(t, test.text, nil)
		must(t, err)
		var asked []string
		for _, e := range got.Registries.Endpoints(test.registry) {
			asked = append(asked, e.String()+"/"+e.Repository("x"))
		}
		if warnings := strings.Join(got.Warnings, "\n"); strings.Join(asked, " ") != test.want || !strings.Contains(warnings, test.warning) || test.warning == "" && warnings != "" {
			t.Errorf("%s:\n got: %s, %s\nwant: %s", test.text, asked, warnings, test.want)
		}
	}
}

func TestFaultsOfRegistries(t *testing.T) {
	auth := func(lines string) string { return "configs:\n  a.test:\n    auth:\n      " + lines }
	for text, want := range map[string]string{
		"mirror:\n  a.test:":                                 `1: unknown key "mirror"; did you mean "mirrors"?`,
		"mirrors:\n  a.test:\n    endpoints: [b]":            `3: unknown key "endpoints"; did you mean "endpoint"?`,
		"mirrors:\n  a.test: b.test":                         `2: "a.test" holds a single value; write "key: value" lines in it`,
		"mirrors:\n  a.test:\n  a.test:":                     `3: key "a.test" is repeated from line 2; keep one of them`,
		"mirrors:\n  ../../x:":                               `2: a key of mirrors is not a registry`,
		"mirrors:\n  a.test/team:":                           `2: a key of mirrors is not a registry`,
		"mirrors:\n  a.test:\n    endpoint:\n    - ftp://b":  `4: endpoint is not one address`,
		"mirrors:\n  a.test:\n    endpoint: b.test, c.test":  `3: endpoint is not one address`,
		"mirrors:\n  a.test:\n    endpoint: http://u:hush@b": `3: endpoint holds a user or password; give those under configs`,
		"mirrors:\n  a.test:\n    rewrite: {'(': b}":         `3: rewrite "(" is not a regular expression`,
		"configs:\n  a.test:\n    tls: {key_file: /k}":       `3: key_file has no cert_file`,
		"configs:\n  a.test:\n    tls: {ca_file: ca.crt}":    `3: ca_file is not an absolute path`,
		"configs:\n  a.test:\n    username: u":               `3: unknown key; check its indentation: the keys of "a.test" are auth, tls`,
		auth("password: hush"):                               `3: auth has only one of username and password`,
		auth("auth: u:hush"):                                 `4: auth is not USER:PASSWORD in base64`,
		auth("{username: u, password: a,hush}"):              `4: unknown key; check its indentation`,
		auth("username: u\n      password: [hush]"):          `5: password holds a list`,
		"- a.test": `1: the file holds a list`,
		strings.Repeat("# padding\n", 110_000) + "mirrors: {": ` cannot read the file: it is larger than 1 MiB`,
	} {
		_, err := loadRegistries(t, text, nil)
		if err == nil || !strings.HasPrefix(err.Error(), "registries.yaml:"+want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%.80q:\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestWhatRegistriesDoNotUseIsAWarning(t *testing.T) {
	got, err := loadRegistries(t, `auths: {a.test: {}}
mirrors:
  a.test: {rewrite: {a: b}}
configs:
  https://docker.io/: {auth: {username: u, password: p, auth: dTpw}}
  index.docker.io:
`, nil)
	must(t, err)
	equal(t, got.Registries.Hosts["docker.io"], registries.Access{User: "u", Secret: "p"})
	equal(t, got.Warnings, []string{
		"registries.yaml:3: a rewrite never applies at the registry itself; add an endpoint",
		"registries.yaml:5: auth is not used, since this auth has another way to sign in",
		"registries.yaml:6: docker.io has an entry on line 5, and this one is not used",
		"registries.yaml:1: auths is not read; move each host's keys to configs.HOST.auth",
	})
}

func TestKeysAboutRegistries(t *testing.T) {
	for name, given := range map[string][2]string{
		"registries-file":             {"/no/registries.yaml", "/no/registries.yaml: cannot read the file"},
		"registries-system":           {"team", `--registries-system: registries.system "team" is not a registry`},
		"credential-provider-config":  {"/c", "--credential-provider-config: credentialProvider.config needs credentialProvider.binDir"},
		"credential-provider-bin-dir": {"/b", "--credential-provider-bin-dir: credentialProvider.binDir needs credentialProvider.config"},
	} {
		if _, err := loadRegistries(t, "", flags{name: {given[0]}}); err == nil || !strings.HasPrefix(err.Error(), given[1]) {
			t.Errorf("%s: got %v, want %s", name, err, given[1])
		}
	}
}

func TestDamagedRegistriesGiveALocatedErrorOrAUsableConfig(t *testing.T) {
	sample := registriesSample(t)
	located := regexp.MustCompile(`^registries\.yaml:[1-9]\d*: \S`)
	pieces := append(strings.Fields(`[ ] { } : , # & * / .. @ % ( | " ' \ ~ <<:`), "", " ", "\n", "- ", ": ", "\n  ", "\xff")
	enter(t, nil)
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 3))
		data := []byte(sample)
		for range 1 + r.IntN(3) {
			from := r.IntN(len(data) + 1)
			data = slices.Replace(data, from, min(from+pick(r, 0, 1, r.IntN(40)), len(data)), []byte(pick(r, pieces...))...)
		}
		must(t, os.WriteFile("registries.yaml", data, 0o600))
		got, err := loadHere(Sources{})
		if errors.As(err, new(*Error)) {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !located.MatchString(line) {
					t.Fatalf("seed %d: %q has no place:\n%s", seed, line, data)
				}
			}
			continue
		}
		// The relay gets it as JSON.
		stored, err := json.Marshal(got.Registries)
		must(t, err)
		var again registries.Config
		must(t, json.Unmarshal(stored, &again))
		for registry := range got.Registries.Mirrors {
			if strings.Contains(registry, "/") || strings.HasPrefix(registry, ".") {
				t.Fatalf("seed %d: %q would leave its directory", seed, registry)
			}
			equal(t, route(again, registry, "library/a"), route(got.Registries, registry, "library/a"))
		}
	}
}
