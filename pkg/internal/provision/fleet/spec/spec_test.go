package spec

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

const head = "apiVersion: keelson.dev/v1\nkind: Fleet\nspec:\n"

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "cluster.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func variables(pairs ...string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		if i := slices.Index(pairs, name); i%2 == 0 {
			return pairs[i+1], true
		}
		return "", false
	}
}

func load(t *testing.T, text string, pairs ...string) *File {
	t.Helper()
	file, err := Load(write(t, text), variables(pairs...))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return file
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func noise(r *rand.Rand, pieces ...string) (text string) {
	for range r.IntN(8) {
		text += pieces[r.IntN(len(pieces))]
	}
	return text
}

func never(string) bool { return false }

func TestAHostAddsToWhatAllShare(t *testing.T) {
	file := load(t, head+`
  ssh: {user: ops, key: /key, bastion: "gate:2222"}
  config: {clusterDomain: example.test, nodeLabels: {site: a}}
  packages: [nfs-common]
  files: [{target: /etc/a, content: shared}, {target: /etc/b, content: shared}]
  hooks: {apply: {before: [first]}}
  hosts:
    - {address: one, role: server}
    - address: two
      role: agent
      ssh: {user: root, bastion: none}
      config: {nodeLabels: {rack: b}}
      packages: [open-iscsi]
      files: [{target: /etc/a, content: own, mode: 0600}]
      hooks: {apply: {before: ["echo ${NOT_EXPANDED}"]}}
`)
	one, two := file.Hosts[0], file.Hosts[1]
	equal(t, *one.SSH.Bastion, remote.Target{Address: "gate", Port: 2222, Key: "/key"})
	equal(t, two.SSH, remote.Target{Address: "two", User: "root", Key: "/key"})
	equal(t, two.Packages, []string{"nfs-common", "open-iscsi"})
	equal(t, fmt.Sprint(len(two.Files), two.Files[1].Content, two.Files[1].Mode, one.Files[0].Content), "2own600shared")
	equal(t, two.Hooks[Before(Apply)], []string{"first", "echo ${NOT_EXPANDED}"})
	equal(t, two.Config.Spec().NodeLabels, map[string]string{"site": "a", "rack": "b"})
	// An agent inherits the cluster's keys from its server.
	for i, want := range []bool{true, false} {
		equal(t, strings.Contains(string(file.Hosts[i].Config.File("n", "10.0.0.1", "", never)), "example.test"), want)
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	const server = "  hosts: [{address: a, role: server}]\n"
	for text, want := range map[string]string{
		"  hosts: [{address: a, role: agent}]":                                    ":4: hosts has no server that stays",
		"  hosts: [{address: a, role: master}]":                                   `:4: role "master"`,
		"  hosts: [a]":                                                            ":4: hosts has an item that is not a host",
		"  hosts: [{address: root@a, role: server}]":                              "without user, port or scheme",
		"  hosts:\n  - {address: a, role: server}\n  - {address: a, role: agent}": ":6: address is also that of the host at",
		"  hosts: [{address: a, role: server, config: {podCIDR: 10.1.0.0/16}}]":   ":4: podCIDR is the same on every node",
		server + "  ofline: true":                                                 `:5: unknown key "ofline"; did you mean "offline"?`,
		server + "  config: {clusterDomian: x}":                                   `:5: unknown key "clusterDomian"`,
		server + "  config: {token: some-long-enough-token-text}":                 ":5: token is not for a fleet",
		server + "  config: {nodeIP: 10.0.0.1}":                                   ":5: nodeIP differs from host to host",
		server + "  ssh: {user: '${WHO}'}":                                        ":5: user needs the variable WHO",
		server + "  ssh: {port: 70000}":                                           "from 1 to 65535",
		server + "  binary: {file: 'k-{version}'}":                                ":5: binary has {version}",
		server + "  binary: {url: 'file:///k'}":                                   ":5: url is not a URL",
		server + "  packages: ['--force']":                                        "is not a package's name",
		server + "  files: [{target: a, content: b}]":                             `:5: target "a"`,
		server + "  files: [{target: /a}]":                                        "or with neither",
		server + "  environment: {'A;B': c}":                                      "not a variable's name",
		server + "  etcHosts: {entries: {'a b': 10.0.0.1}}":                       "does not start with a host's name",
	} {
		if _, err := Load(write(t, head+text), variables()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngot %v, want %s", text, err, want)
		}
	}
}

func TestSecretsAreKnown(t *testing.T) {
	file := load(t, head+`
  ssh: {sudoPassword: of-sudo, key: "${SSH_KEY_FILE}", user: "${USER}"}
  binary: {url: "https://u:of-url@example.test/k?of-query"}
  config: {proxy: {http: "http://u:of-proxy@proxy.test"}}
  environment: {API_TOKEN: of-hook, OTHER: "${DB_PASSWORD}"}
  hosts: [{address: a, role: server}]
`, "SSH_KEY_FILE", "/plain", "USER", "plain", "DB_PASSWORD", "of-variable")
	for _, secret := range []string{"of-sudo", "of-url", "of-query", "of-proxy", "of-hook", "of-variable"} {
		equal(t, slices.Contains(file.Secrets, secret), true)
	}
	equal(t, strings.Contains(strings.Join(file.Secrets, ""), "plain"), false)
}

func TestExpand(t *testing.T) {
	for text, want := range map[string]string{"${A}": "${B}", "$A $(b) $": "$A $(b) $", "$${A}": "${A}", "${B:-c d}": "c d", "${EMPTY}": "", "${EMPTY:-e}": "e"} {
		got, err := expand(text, variables("A", "${B}", "EMPTY", ""))
		equal(t, []any{got, err}, []any{want, nil})
	}
	for seed := range uint64(3000) {
		text := noise(rand.New(rand.NewPCG(seed, 1)), "$", "{", "}", "A", ":-", "${A}", " ")
		if got, err := expand(escape(text), variables()); got != text || err != nil {
			t.Fatalf("seed %d: %q came back as %q, %v", seed, text, got, err)
		}
	}
}

func TestAVariableCannotChangeTheStructure(t *testing.T) {
	path := write(t, head+"  hosts:\n    - address: a\n      role: server\n      files:\n        - target: /a\n          content: x${V}\n")
	for seed := range uint64(300) {
		value := noise(rand.New(rand.NewPCG(seed, 2)), "\n", "  reset: true", " #", ": ", `"`, "'", "[", "&a", "*a", "${V}", "- ", "é")
		if file, err := Load(path, variables("V", value)); err != nil || len(file.Hosts) != 1 || file.Hosts[0].Files[0].Content != "x"+value {
			t.Fatalf("seed %d: %q became %+v, %v", seed, value, file.Hosts, err)
		}
	}
}

func TestAnOutlineComesBackAsItWasGiven(t *testing.T) {
	for seed := range uint64(200) {
		user := "u" + noise(rand.New(rand.NewPCG(seed, 3)), " #", ": ", `"`, "'", "${A}", "$", "null", "é") + "r"
		text, err := Outline{Name: "x", User: user, Hosts: []string{"a", "b", "ops@[fd00::1]:2222", "d"}}.YAML()
		equal(t, err, nil)
		hosts := load(t, string(text)).Hosts
		equal(t, hosts[0].SSH.User, user)
		equal(t, hosts[2].SSH, remote.Target{Address: "fd00::1", User: "ops", Port: 2222})
		equal(t, fmt.Sprint(hosts[2].Role, " ", hosts[3].Role), "server agent")
	}
}

func TestTheManualsExampleLoads(t *testing.T) {
	manual, err := os.ReadFile("../../../../../docs/reference/fleet-file.md")
	equal(t, err, nil)
	_, example, _ := strings.Cut(string(manual), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	equal(t, len(load(t, example, "PROXY_PASSWORD", "a-word").Hosts), 4)
}

func TestARoleStandsBetweenAllAndAHost(t *testing.T) {
	file := load(t, head+`  ssh: {user: all, port: 1}
  config: {nodeLabels: {a: all, b: all, c: all}}
  roles:
    agent: {ssh: {user: role}, config: {nodeLabels: {b: role, c: role}}, packages: [nfs-common]}
  hosts: [{address: a, role: server}, {address: b, role: agent, config: {nodeLabels: {c: own}}}]
`)
	server, agent := file.Hosts[0], file.Hosts[1]
	equal(t, []any{server.SSH.User, server.Config.Spec().NodeLabels["b"], len(server.Packages)}, []any{"all", "all", 0})
	equal(t, []any{agent.SSH.User, agent.SSH.Port, agent.Config.Spec().NodeLabels, agent.Packages},
		[]any{"role", 1, map[string]string{"a": "all", "b": "role", "c": "own"}, []string{"nfs-common"}})
}

func TestSourcesAndTargets(t *testing.T) {
	for item, want := range map[string]string{
		"{source: a, target: /etc/}":                               "/etc/",
		"{source: a, target: /}":                                   "/",
		"{source: 'https://x.test/d/a.tar?key=1', target: /srv/}":  "/srv/a.tar",
		"{source: 'https://x.test/', target: /srv/}":               "names a directory",
		"{content: a, target: /etc/}":                              "names a directory",
		"{source: 'http://x.test/a', target: /a}":                  "is plain HTTP",
		"{source: 'ftp://x.test/a', target: /a}":                   "is not a URL",
		"{source: a, target: /etc/}, {source: b, target: /etc/}":   "/etc/",
		"{source: a, target: /etc/a}, {source: b, target: /etc/a}": "is also that of",
	} {
		file, err := Parse("f", []byte(head+"  hosts: [{address: a, role: server}]\n  files: ["+item+"]\n"), variables())
		if err == nil && file.Hosts[0].Files[0].Target != want || err != nil && (want[0] == '/' || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: %v, %+v", item, err, file.Hosts[0].Files)
		}
	}
}
