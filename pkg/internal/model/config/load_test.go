package config

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// header takes three lines, so what a test puts after it starts on line 4.
const header = "apiVersion: keelson.dev/v1\nkind: Config\nspec:\n"

type (
	files map[string]string
	flags = map[string][]string
)

// enter makes an empty directory current and fills it, so that the paths in messages are short and fixed.
func enter(t *testing.T, content files) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range content {
		must(t, os.MkdirAll(filepath.Dir(name), 0o700))
		must(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// loadHere is Load with ./config.yaml as the default file.
func loadHere(src Sources) (*Loaded, error) {
	src.Profiles, src.Stacks = []string{"default", "edge"}, []string{"coredns", "metrics"}
	return load(src, "config.yaml")
}

func loadText(t *testing.T, text string) (*Loaded, error) {
	t.Helper()
	enter(t, files{"config.yaml": text})
	return loadHere(Sources{})
}

func defaults() v1.Spec {
	return v1.Spec{
		DataDir: "/var/lib/keelson", Profile: "default", CNI: "flannel", ClusterDomain: "cluster.local",
		ServiceCIDR: "10.43.0.0/16", PodCIDR: "10.42.0.0/16", Flannel: v1.Flannel{Backend: "vxlan"},
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("\n got: %+v\nwant: %+v", got, want)
	}
}

func wantFaults(t *testing.T, err error, want ...string) {
	t.Helper()
	var configErr *Error
	if !errors.As(err, &configErr) {
		t.Fatalf("got %v, want an *Error: %s", err, want)
	}
	equal(t, err.Error(), strings.Join(want, "\n"))
}

func TestNoFileIsNeeded(t *testing.T) {
	enter(t, nil)
	got, err := loadHere(Sources{})
	must(t, err)
	equal(t, got.Spec, defaults())
	equal(t, got.Warnings, nil)
	equal(t, got.Origin("dataDir"), "default")
}

func TestLaterSourcesWin(t *testing.T) {
	enter(t, files{
		"config.yaml": header + "  nodeName: main\n  profile: edge\n  tlsSANs: [a, b]\n  disable: coredns\n" +
			"  nodeLabels:\n    a: main\n    b: main\n  clusterDomain: main\n",
		"config.yaml.d/10-a.yaml": "spec:\n  clusterDomain: ten\n  nodeName: ten\n  tlsSANs: c\n  profile:\n",
		"config.yaml.d/9-b.yml":   header + "  clusterDomain: nine\n  disable: []\n  nodeLabels: {b: nine, c: nine}\n",
	})
	got, err := loadHere(Sources{
		Env:   []string{"KEELSON_NODE_NAME=env", "KEELSON_NODE_IP=192.0.2.1", "KEELSON_NODE_LABEL=c=env,d=env", "KEELSON_TLS_SAN="},
		Flags: flags{"node-ip": {"192.0.2.2", "192.0.2.3"}, "node-label": {"d=flag"}, "node-name": {""}},
	})
	must(t, err)
	want := defaults()
	want.NodeName, want.NodeIP, want.Profile, want.ClusterDomain = "env", "192.0.2.3", "edge", "nine"
	want.TLSSANs = []string{"c"}
	want.NodeLabels = map[string]string{"a": "main", "b": "nine", "c": "env", "d": "flag"}
	equal(t, got.Spec, want)
	equal(t, got.Origin("nodeLabels.b"), "config.yaml.d/9-b.yml:6")

	for _, part := range []string{
		header + "  dataDir: /var/lib/keelson # default\n  nodeName: env # KEELSON_NODE_NAME\n  nodeIP: \"192.0.2.3\" # --node-ip\n",
		"  tlsSANs: # config.yaml.d/10-a.yaml:4\n    - c\n  profile: edge # config.yaml:5\n  operator: \"\" # default\n",
		"  disable: [] # config.yaml.d/9-b.yml:5\n", "  clusterDomain: nine # config.yaml.d/9-b.yml:4\n",
		"  flannel:\n    backend: vxlan # default\n",
		"  nodeLabels:\n    a: main # config.yaml:9\n    b: nine # config.yaml.d/9-b.yml:6\n    c: env # KEELSON_NODE_LABEL\n    d: flag # --node-label\n",
		"  kubeProxy:\n    extraArgs: [] # default\n    extraEnv: {} # default\n",
	} {
		if !strings.Contains(string(got.YAML()), part) {
			t.Errorf("missing:\n%s\nin:\n%s", part, got.YAML())
		}
	}

	data, err := json.Marshal(slices.DeleteFunc(got.Settings(), func(s Setting) bool {
		return !slices.Contains([]string{"tlsSANs", "disable", "nodeLabels.d"}, s.Key)
	}))
	must(t, err)
	equal(t, string(data), `[{"key":"tlsSANs","value":["c"],"source":"config.yaml.d/10-a.yaml:4"},`+
		`{"key":"disable","value":[],"source":"config.yaml.d/9-b.yml:5"},`+
		`{"key":"nodeLabels.d","value":"flag","source":"--node-label"}]`)
}

func TestWhichFile(t *testing.T) {
	enter(t, files{
		"config.yaml": header + "  nodeName: default", "env.yaml": header + "  nodeName: env",
		"flag.yaml": header, "flag.yaml.d/a.yaml": "spec: {nodeName: flag}",
	})
	for want, src := range map[string]Sources{
		"default": {Env: []string{"KEELSON_CONFIG="}},
		"env":     {Env: []string{"KEELSON_CONFIG=env.yaml"}},
		"flag":    {Env: []string{"KEELSON_CONFIG=env.yaml"}, Path: "flag.yaml"},
	} {
		got, err := loadHere(src)
		must(t, err)
		equal(t, got.Spec.NodeName, want)
	}
	for _, src := range []Sources{{Path: "gone.yaml"}, {Env: []string{"KEELSON_CONFIG=gone.yaml"}}} {
		_, err := Load(src)
		wantFaults(t, err, "gone.yaml: cannot read the file: it does not exist, or is a link to nothing; create it or correct the path")
	}
}

func TestDropInsWithoutMainFile(t *testing.T) {
	content := files{"config.yml": "[", "config.yaml.d/a.yaml": "spec: {nodeName: a}", "config.yaml.d/b.conf": "["}
	for _, name := range strings.Fields(`x.yaml~ .x.yaml .x.yaml.swp #x.yaml# x.yaml.bak x.yaml.orig x.yaml.rpmnew
		x.yaml.rpmsave x.yaml.dpkg-old x.yaml.dpkg-dist old/x.yaml`) {
		content["config.yaml.d/"+name] = "["
	}
	enter(t, content)
	must(t, os.Symlink("ops@host.123", "config.yaml.d/.#x.yaml"))
	got, err := loadHere(Sources{})
	must(t, err)
	equal(t, got.Spec.NodeName, "a")
	equal(t, got.Warnings, []string{
		"config.yml: not read; rename it to config.yaml",
		"config.yaml.d/b.conf: not read; a drop-in's name must end in .yaml or .yml",
	})
}

func TestWhatIsNotAFile(t *testing.T) {
	const special = "cannot read the file: it is a pipe, socket or device; name a regular file"
	enter(t, files{"config.yaml.d/a.yaml/x": "", "piped.yaml": ""})
	must(t, os.Symlink("gone", "config.yaml"))
	must(t, syscall.Mkfifo("config.yaml.d/b.yaml", 0o600))
	must(t, os.Symlink(os.DevNull, "config.yaml.d/c.yaml"))
	must(t, os.Symlink("d.yaml", "config.yaml.d/d.yaml"))
	_, err := loadHere(Sources{})
	wantFaults(t, err,
		"config.yaml: cannot read the file: it does not exist, or is a link to nothing; create it or correct the path",
		"config.yaml.d/a.yaml: cannot read the file: it is a directory; name a file",
		"config.yaml.d/b.yaml: "+special,
		"config.yaml.d/c.yaml: "+special,
		"config.yaml.d/d.yaml: cannot read the file: too many levels of symbolic links; check the path")

	must(t, syscall.Mkfifo("piped.yaml.d", 0o600))
	_, err = loadHere(Sources{Path: "piped.yaml"})
	wantFaults(t, err, "piped.yaml.d: cannot list the drop-ins: not a directory; check the path")
}

func TestOddFileNameStaysInItsComment(t *testing.T) {
	enter(t, files{"config.yaml.d/a\nb.yaml": "spec: {nodeName: a}"})
	got, err := loadHere(Sources{})
	must(t, err)
	equal(t, got.Origin("nodeName"), `"config.yaml.d/a\nb.yaml":1`)
}

func TestAllFaultsAtOnce(t *testing.T) {
	enter(t, files{
		"config.yaml":          header + "  clusterDomian: x\n  nodeName: a\n  nodeName: b\n",
		"config.yaml.d/a.yaml": "kind: Pod\n",
	})
	_, err := loadHere(Sources{Env: []string{"KEELSON_PROFILE=egde"}, Flags: flags{"disable": {"traefik"}, "nope": {"1"}}})
	wantFaults(t, err,
		`config.yaml:4: unknown key "clusterDomian"; did you mean "clusterDomain"?`,
		`config.yaml:6: key "nodeName" is repeated from line 5; keep one of them`,
		`config.yaml.d/a.yaml:1: kind is "Pod"; write "kind: Config"`,
		`KEELSON_PROFILE: profile "egde" is not a profile; did you mean "edge"?`,
		`--disable: disable "traefik" is not a stack; choose from: coredns, kube-proxy, load-balancer, manifests, metrics, network-policy, scheduler`,
		`--nope: unknown flag; see --help`)
}

func TestLongListOfFaultsIsCut(t *testing.T) {
	_, err := loadText(t, header+strings.Repeat("  nodeName: a\n", 61))
	lines := strings.Split(err.Error(), "\n")
	equal(t, lines[maxFaultsShown:], []string{"config.yaml:55: 10 more faults from here on are not shown"})
}

func TestTableCoversTheSpec(t *testing.T) {
	var spec v1.Spec
	fields := map[string]any{}
	var walk func(prefix string, value reflect.Value)
	walk = func(prefix string, value reflect.Value) {
		for i := range value.NumField() {
			name, _, _ := strings.Cut(value.Type().Field(i).Tag.Get("json"), ",")
			if field := value.Field(i); field.Kind() == reflect.Struct {
				walk(prefix+name+".", field)
			} else {
				fields[prefix+name] = field.Addr().Interface()
			}
		}
	}
	walk("", reflect.ValueOf(&spec).Elem())
	keys := keyTable(Names{})
	for _, k := range keys {
		if k.field(&spec) != fields[k.name] {
			t.Errorf("%s does not point at the field of that name", k.name)
		}
	}
	// A component has only some of its type's fields.
	for name := range fields {
		_, last, _ := strings.Cut(name, ".")
		if !slices.ContainsFunc(keys, func(k key) bool { return k.name == name }) &&
			!slices.ContainsFunc(componentKeys(), func(k key) bool { return strings.HasSuffix(k.name, "."+last) }) {
			t.Errorf("%s has no key", name)
		}
	}
}
