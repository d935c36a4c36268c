package config

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func nodeSetting(t *testing.T, name, spec string) (NodeSetting, error) {
	t.Helper()
	var values NodeSettingValues
	if err := yaml.Unmarshal([]byte(spec), &values); err != nil {
		t.Fatal(err)
	}
	return values.Check(name, func(string, string) (string, string, error) { return "user", `p"a ss#: é`, nil })
}

func TestANodeSettingIsCheckedLikeAConfig(t *testing.T) {
	for spec, want := range map[string]string{
		`{}`:                                   "<nil>",
		`{kubelet: {config: {maxPod: 1}}}`:     `"maxPod" is no field`,
		`{kubelet: {config: {maxPods: many}}}`: "maxPods",
		`{kubelet: {config: {staticPodPath: /tmp}}}`:                    "staticPodPath",
		`{kubelet: {extraArgs: [--root-dir=/x]}}`:                       "the node relies on",
		`{containerd: "[plugins"}`:                                      "not valid TOML",
		`{containerd: "root = '/x'"}`:                                   "sets itself",
		`{registries: {mirrors: {a.test: {endpoint: ["u:p@b.test"]}}}}`: "holds a user or password",
		`{registries: {configs: {a.test: {ca: nothing}}}}`:              "no certificate",
		`{containerd: "#` + strings.Repeat("x", 50000) + `"}`:           "larger than 48 KiB",
	} {
		if _, err := nodeSetting(t, "a", spec); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.80s: got %v, want %q", spec, err, want)
		}
	}
}

func TestANodesOwnFileWinsOverItsSettings(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.yaml":     "apiVersion: keelson.dev/v1\nkind: Config\nspec:\n  kubelet: {extraArgs: [--v=1], config: {maxPods: 10}}\n",
		"registries.yaml": "mirrors: {own.test: {endpoint: [mine.test]}}",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	own, err := load(Sources{}, filepath.Join(dir, "config.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	before := own.Fingerprint()
	first, firstErr := nodeSetting(t, "a", `{kubelet: {config: {maxPods: 20, podPidsLimit: 9007199, evictionHard: {memory.available: 1Gi}}, extraArgs: [--v=5, --max-pods=30, --runtime-request-timeout=3m]},
		containerd: "[debug]", registries: {mirrors: {own.test: {endpoint: [theirs.test]}, b.test: {endpoint: [m.test]}}, configs: {m.test: {authSecret: s}}}}`)
	second, secondErr := nodeSetting(t, "b", `{kubelet: {config: {podPidsLimit: 100}}}`)
	var stored []NodeSetting
	if text, _ := json.Marshal([]NodeSetting{second, first}); firstErr != nil || secondErr != nil || json.Unmarshal(text, &stored) != nil {
		t.Fatal(firstErr, secondErr)
	}
	both, shown := own.Over(stored), ""
	for _, s := range append(both.Settings(), both.BesideSpec()...) {
		shown += strings.ReplaceAll(fmt.Sprintln(s.Key, s.Value, s.Source), dir+"/", "")
	}
	for _, want := range []string{
		"kubelet.config.maxPods 10 config.yaml:4", "kubelet.config.podPidsLimit 100 nodesetting/b", "kubelet.config.evictionHard.memory.available 1Gi nodesetting/a",
		"kubelet.extraArgs [--runtime-request-timeout=3m --v=1] nodesetting/a (1), then config.yaml:4", "containerd.d  nodesetting/a",
		"registries.mirrors.own.test [https://mine.test/v2] registries.yaml", "registries.mirrors.b.test [https://m.test/v2] nodesetting/a", "registries.configs.m.test  nodesetting/a",
	} {
		if !strings.Contains(shown, want+"\n") {
			t.Errorf("missing %q", want)
		}
	}
	if t.Failed() || strings.Contains(shown, "a ss") || both.Registries.Hosts["m.test"].Secret != `p"a ss#: é` || own.Fingerprint() != before {
		t.Errorf("a secret is shown or lost, or the node's own config has changed:\n%s", shown)
	}
}
