package userdata

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func request(t *testing.T, spec string) Request {
	r := Request{Machine: "m-1", Kubernetes: "v1.37.2", Role: clusterinfo.Server, Secret: func(name string) (map[string][]byte, error) {
		return map[string]map[string][]byte{"s": {"broken": []byte("cni: none\nhunter2: a: b"), "test": []byte("[{op: test, path: /cni, value: hunter2}]")}}[name], nil
	}}
	r.Cluster.ControlPlaneEndpoint = clusterv1.APIEndpoint{Host: "api.example.com", Port: 443}
	r.Cluster.ClusterNetwork.Pods.CIDRBlocks = []string{"10.8.0.0/16"}
	must(t, yaml.UnmarshalStrict([]byte(spec), &r.Spec))
	return r
}

// written reads either format as a machine would.
func written(t *testing.T, r Request, entry Entry) map[string]string {
	t.Helper()
	draft, err := Prepare(r)
	must(t, err)
	data, err := draft.Render(entry)
	must(t, err)
	type file struct {
		Path, Content, Encoding string
		Contents                struct{ Source string }
	}
	var both struct {
		WriteFiles []file `json:"write_files"`
		Storage    struct{ Files []file }
	}
	must(t, yaml.Unmarshal(data, &both))
	files := map[string]string{}
	for _, f := range append(both.WriteFiles, both.Storage.Files...) {
		content, err := decode([]byte(f.Content+strings.TrimPrefix(f.Contents.Source, "data:;base64,")), map[bool]string{true: "base64", false: "gzip+base64"}[f.Encoding == "b64"])
		must(t, err)
		if f.Encoding == "gz+b64" && strings.HasPrefix(f.Path, "/etc/keelson/") {
			t.Errorf("%s is in gzip, which Cluster API's Docker provider does not unpack", f.Path)
		}
		files[f.Path] = string(content)
	}
	return files
}

func TestFaults(t *testing.T) {
	bomb := pack(make([]byte, maxFileSize+1))
	for spec, want := range map[string]string{
		`config: {podCIDR: 10.9.0.0/16}`:                              "InvalidConfig: config.podCIDR differs from the Cluster's",
		`{config: {nodeName: other}, hostnameFromMachine: true}`:      "InvalidConfig: config.nodeName differs",
		`config: {certificates: {caFile: /a, caKeyFile: /b}}`:         "InvalidConfig: the cluster's CA is the one in the Secret",
		`{config: {nodeIP: 10.0.0.1}, addressCommands: {nodeIP: a}}`:  "both config and addressCommands have nodeIP",
		`configFile: {content: "spec: {}"}`:                           "configFile: config:1",
		`configFile: {contentFrom: {secret: {name: s, key: broken}}}`: "config:2",
		`s3SecretName: s`: `s3SecretName needs the key "aws_access_key_id"`,
		`registries: [{host: a.test, secretName: s}]`:                                                      "has nothing for a.test",
		`registries: [{host: a.test, mirrors: ["ftp://b"]}]`:                                               "InvalidConfig: registries:",
		`{registries: [{host: a.test, mirrors: [b.test]}], files: [{path: /etc/keelson/registries.yaml}]}`: "InvalidFile: files[0]",
		`configPatches: [{patch: "server: a.example.com"}]`:                                                "InvalidConfig: server, token and tokenFile",
		`configPatches: [{patch: "clusterDomian: a"}]`:                                                     `did you mean "clusterDomain"`,
		`configPatches: [{patch: "[]"}]`:                                                                   "InvalidPatch: configPatches[0] is no mapping",
		`configPatches: [{patch: "cni: none\ncni: none"}]`:                                                 "InvalidPatch: configPatches[0] is not YAML",
		`configPatches: [{patch: "cni: none\n---\nprofile: cis"}]`:                                         "several YAML documents",
		`configPatches: [{type: JSON6902, patch: "cni: none"}]`:                                            "is no list of operations",
		`configPatches: [{type: JSON6902, patch: "[{op: move, path: /a}]"}]`:                               "has a faulty operation 0",
		`configPatches: [{type: JSON6902, patch: "[null]"}]`:                                               "has a faulty operation 0",
		`configPatches: [{patch: "# nothing"}]`:                                                            "is empty",
		`configPatches: [{type: JSON6902, patch: "[{op: add, path: '', value: []}]"}]`:                     "InvalidPatch",
		`configPatches: [{patchFrom: {secret: {name: s, key: broken}}}]`:                                   "is not YAML (line 2); correct it",
		`configPatches: [{type: JSON6902, patchFrom: {secret: {name: s, key: test}}}]`:                     `operation 0, test "/cni"; correct it`,
		`configPatches: [{patchFrom: {secret: {name: s, key: k}}}]`:                                        `SecretMissing: configPatches[0] needs the key "k"`,
		`files: [{path: /a, contentFrom: {secret: {name: none, key: k}}}]`:                                 `SecretMissing: files[0] (/a) needs the Secret "none"`,
		`files: [{path: /a}, {path: /b/../a}]`:                                                             "InvalidFile: files[1]",
		`files: [{path: /etc/keelson/cluster-api/token}]`:                                                  "InvalidFile: files[0]",
		`files: [{path: /a, encoding: base64, content: "?"}]`:                                              "is not in the encoding base64",
		`files: [{path: /a, encoding: gzip+base64, content: "` + bomb + `"}]`:                              "more than 16 MiB",
		`preInstallCommands: ["\0"]`:                                                                       "preInstallCommands[0] has a NUL",
	} {
		_, err := Prepare(request(t, spec))
		if fault, is := errors.AsType[*Fault](err); !is || !strings.Contains(fault.Reason+": "+fault.Message, want) || strings.Contains(fault.Message, "hunter2") {
			t.Errorf("%.100s: %v, want %q", spec, err, want)
		}
	}
	agent := request(t, `config: {snapshots: {retention: 3}}`)
	agent.Role = clusterinfo.Agent
	if _, err := Prepare(agent); err == nil || !strings.Contains(err.Error(), "snapshots.retention") {
		t.Errorf("an agent with a server's key: %v", err)
	}
	agent.Spec.Config.Snapshots.Retention, agent.Spec.Config.BindAddress = 0, "10.0.0.1"
	if _, err := Prepare(agent); err != nil {
		t.Errorf("an agent with its own keys: %v", err)
	}
}

func TestConfig(t *testing.T) {
	r := request(t, `
hostnameFromMachine: true
config: {tlsSANs: [a.example.com], nodeLabels: {keep: "1", drop: "1"}, certificates: {lifetime: 30d}, kubelet: {extraArgs: [--v=2]}, oidc: {prefix: x}}
configPatches:
- patch: "\ufeff---\r\nnodeLabels: {drop: null, add: '007'}\r\n\r\noidc: {$patch: delete}\r\n"
- {type: JSON6902, patch: "[{op: add, path: /kubelet/extraArgs/-, value: --v=3}, {op: add, path: /etcd/metrics, value: true}]"}`)
	files := written(t, r, Entry{CA: pki.KeyPair{Cert: []byte("cert"), Key: []byte("key")}})
	vetted, err := config.Vet([]byte(files[configPath]), false)
	must(t, err)
	spec := vetted.Spec
	got, err := json.Marshal([]any{spec.NodeName, spec.PodCIDR, spec.TLSSANs, spec.NodeLabels, spec.Certificates, spec.Kubelet.ExtraArgs, spec.Etcd.Metrics, files[caKeyPath]})
	must(t, err)
	const want = `["m-1","10.8.0.0/16",["a.example.com","api.example.com"],{"add":"007","keep":"1"},{"lifetime":"30d","caFile":"` + caPath + `","caKeyFile":"` + caKeyPath + `"},["--v=2","--v=3"],true,"key"]`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if files = written(t, r, Entry{Token: "t", Servers: []string{"https://a:9345"}}); files[tokenPath] != "t\n" || files[caKeyPath] != "" || strings.Contains(files[configPath], "caFile") {
		t.Errorf("a server that joins gets %v", files)
	}
}

func TestTextStaysText(t *testing.T) {
	pieces := []string{"'", `"`, `\`, "$(false)", "${x}", "`", "{{ a }}", "\n", " ", "#", ": ", "é", "<&>", "\u2028", "%s", "a"}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		var text string
		for range 12 {
			text += pieces[random.IntN(len(pieces))]
		}
		content := make([]byte, random.IntN(300))
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(content)
		r := request(t, `{format: `+[]string{"cloud-config", "ignition"}[seed%2]+`, files: [{path: /a, contentFrom: {secret: {name: s, key: k}}}]}`)
		r.Secret = func(string) (map[string][]byte, error) { return map[string][]byte{"k": content}, nil }
		line := "x" + strings.NewReplacer("\n", "", "\u2028", "").Replace(text) + "x"
		r.Spec.Config.Kubelet.ExtraEnv = map[string]string{"A": line}
		r.Spec.PreInstallCommands = []string{"cat <<'END'\n" + text + "\nEND", "false; echo not reached", "echo not reached"}
		files := written(t, r, Entry{})

		vetted, err := config.Vet([]byte(files[configPath]), false)
		spec := vetted.Spec
		must(t, err)
		script := filepath.Join(t.TempDir(), "script")
		// Only as far as the commands, which is all that may run here.
		start, _, found := strings.Cut(files[scriptPath], "\nexpect 'kubernetes'")
		if !found {
			t.Fatal("the script checks no version")
		}
		must(t, os.WriteFile(script, []byte(start), 0o600))
		out, err := exec.Command("sh", script).CombinedOutput()
		if want := text + "\nkeelson bootstrap: preInstallCommands[1] exited with 1\n"; string(out) != want || err == nil {
			t.Errorf("seed %d: the commands print %q and end with %v, want %q", seed, out, err, want)
		}
		if files["/a"] != string(content) || spec.Kubelet.ExtraEnv["A"] != line {
			t.Errorf("seed %d: the file is %q, and the variable %q, want %q and %q", seed, files["/a"], spec.Kubelet.ExtraEnv["A"], content, line)
		}
	}
}

func TestAWholeFileAndSecrets(t *testing.T) {
	r := request(t, `
configFile:
  content: |
    apiVersion: keelson.dev/v1
    kind: Config
    spec:
      nodeLabels: {version: 1.10}
      kubeconfig: {path: /a, mode: 0640}
      snapshots: {retention: 3, s3: {bucket: shop}}
      proxy: {https: "http://u:p@proxy.test"}
      stacks: {coredns: {values: {replicas: 2}}}
configPatches: [{patch: "profile: cis"}]
s3SecretName: s3
registries: [{host: docker.io, mirrors: ["https://m.test"], secretName: docker}, {host: m.test, secretName: plain}]`)
	r.Secret = func(name string) (map[string][]byte, error) {
		return map[string]map[string][]byte{
			"s3":     {"aws_access_key_id": []byte("id\n"), "aws_secret_access_key": []byte("key"), "ca.crt": []byte("s3's CA")},
			"docker": {".dockerconfigjson": []byte(`{"auths": {"https://index.docker.io/v1/": {"auth": "YTpi"}, "other.test": {"auth": "Yzpk"}}}`)},
			"plain":  {"username": []byte("robot"), "password": []byte("007"), "ca.crt": []byte("its CA")},
		}[name], nil
	}
	files := written(t, r, Entry{CA: pki.KeyPair{Cert: []byte("cert"), Key: []byte("key")}})
	vetted, err := config.Vet([]byte(files[configPath]), false)
	must(t, err)
	spec := vetted.Spec
	got, err := json.Marshal([]any{spec.NodeLabels, spec.Kubeconfig.Mode, spec.Snapshots.Retention, spec.Proxy.HTTPS, spec.Stacks["coredns"].Values, vetted.Declared,
		files[spec.Snapshots.S3.CredentialsFile], files[spec.Snapshots.S3.CAFile], json.RawMessage(files[registriesPath])})
	must(t, err)
	const want = `[{"version":"1.10"},"0640",3,"http://u:p@proxy.test",{"replicas":2},{"profile":"cis"},"aws_access_key_id = id\naws_secret_access_key = key\n","s3's CA",` +
		`{"configs":{"docker.io":{"auth":{"auth":"YTpi"}},"m.test":{"auth":{"password":"007","username":"robot"},"tls":{"ca_file":"` + ownDir + `registry-1-ca.crt"}}},` +
		`"mirrors":{"docker.io":{"endpoint":["https://m.test"]}}}]`
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
