package capi

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	configv1 "keelson.dev/keelson/pkg/apis/config/v1"
)

const (
	ownSecret = "own"
	password  = "pa55-of-the-proxy"
	// text would be changed by YAML, Jinja, clusterctl or a shell that took it for its own.
	text     = "\ufeff## template: jinja\r\n{{ v1.local_hostname }} ${HOME} $(id) 'a' \"b\" \\n\t: - #\n\n  "
	textPath = "/srv/a b/it's $(text)"
)

// noise has every byte.
func noise() []byte {
	content := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func fromSecret(key string) *bootstrapv1.Source {
	return &bootstrapv1.Source{Secret: bootstrapv1.SecretKey{Name: ownSecret, Key: key}}
}

// giveSecret returns the noise as it has packed it.
func giveSecret(c cluster) []byte {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(noise())
	c.Must(packer.Close())
	c.Must(c.api.Create(context.Background(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.name, Name: ownSecret}, Data: map[string][]byte{
		"noise": noise(), "packed": packed.Bytes(), "proxy": []byte("proxy: {https: 'http://shop:" + password + "@proxy.invalid:3128'}"),
	}}))
	return packed.Bytes()
}

func giveFiles(c cluster) {
	packed := giveSecret(c)
	spec, err := json.Marshal(bootstrapv1.KeelsonConfigSpec{
		Config: bootstrapv1.NodeConfig{Spec: configv1.Spec{Disable: []string{"metrics-server"}, Snapshots: configv1.Snapshots{Retention: 7}}},
		ConfigPatches: []bootstrapv1.Patch{
			{Patch: "kubelet: {config: {maxPods: 42}}"}, {PatchFrom: fromSecret("proxy")},
			{Type: "JSON6902", Patch: "- {op: add, path: /nodeLabels/patched, value: 'yes'}"},
		},
		Files: []bootstrapv1.File{
			{Path: textPath, Content: text, Owner: "nobody:nogroup", Permissions: "0640"}, {Path: "/srv/empty"},
			{Path: "/srv/base64", Content: base64.StdEncoding.EncodeToString(noise()), Encoding: "base64"},
			{Path: "/srv/gzip+base64", Content: base64.StdEncoding.EncodeToString(packed), Encoding: "gzip+base64"},
			{Path: "/srv/secret", ContentFrom: fromSecret("noise")}, {Path: "/srv/gzip", ContentFrom: fromSecret("packed"), Encoding: "gzip"},
		},
		PreInstallCommands:  []string{`test -e /srv/empty; command -v keelson || echo 'before "it"' >>/srv/commands`},
		PostInstallCommands: []string{`keelson kubectl get node "$(uname -n)" -o name >>/srv/commands`},
	})
	c.Must(err)
	c.Pipe([]byte(`{"spec": {"keelsonConfigSpec": `+string(spec)+`}}`), "sh", "-c", "cat >/root/patch.json")
	c.kubectl("patch", c.planeName(), "--type", "merge", "--patch-file", "/root/patch.json")
}

func checkFiles(c cluster) {
	for _, name := range c.names(true) {
		n := c.node(name)
		n.Equal("the text", n.Run("cat", textPath), text)
		n.Equal("the empty file", n.Run("cat", "/srv/empty"), "")
		for _, file := range []string{"base64", "gzip+base64", "secret", "gzip"} {
			n.Equal("the file "+file+" is intact", n.Run("cat", "/srv/"+file) == string(noise()), true)
		}
		n.Equal("owners and modes", n.Run("stat", "-c", "%U:%G %a", textPath, "/srv/base64", "/srv/secret"), "nobody:nogroup 640\nroot:root 644\nroot:root 600\n")
		n.Equal("what the commands wrote", n.Run("cat", "/srv/commands"), "before \"it\"\nnode/"+name+"\n")
		n.Equal("the patched Node", n.Kubectl("get", "node", name, "-o", "jsonpath={.status.capacity.pods} {.metadata.labels.patched}"), "42 yes")
		n.Contains(n.Run("keelson", "config", "show"), `retention: "7"`)
		n.Contains(n.Run("cat", "/etc/keelson/config.yaml.d/20-cluster-api.yaml"), password)
	}
}

func mistakes(m manager) {
	c := m.draft("wrong", 1, 0)
	for spec, cause := range map[string]string{
		`{"replicas": 2}`: "replicas must be odd",
		`{"rollout": {"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}}`:                      "maxSurge 0 needs at least 3 replicas",
		`{"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 2}}}}`:                         "maxSurge is 0, 1 or a percentage",
		`{"keelsonConfigSpec": {"config": {"cni": "none"}, "configFile": {"content": "a"}}}`:    "configFile takes the place of config",
		`{"rollout": {"strategy": {"rollingUpdate": {"maxSurge": 0}}}}`:                         "maxSurge 0 needs at least 3 replicas",
		`{"keelsonConfigSpec": {"config": {"token": "0123456789abcdef"}}}`:                      "set for each machine by the provider",
		`{"keelsonConfigSpec": {"config": {"kubeconfig": {"mode": "999"}}}}`:                    "kubeconfig.mode takes octal digits",
		`{"keelsonConfigSpec": {"config": {"stacks": {"coredns": {"values": "text"}}}}}`:        "values",
		`{"keelsonConfigSpec": {"config": {"stacks": {"coredns": {"patches": ["text"]}}}}}`:     "patches",
		`{"keelsonConfigSpec": {"installCommands": ["true"]}}`:                                  "take the place of download",
		`{"keelsonConfigSpec": {"files": [{"path": "relative"}]}}`:                              "files[0].path",
		`{"keelsonConfigSpec": {"configPatches": [{"type": "JSON6902"}]}}`:                      "give either patch or patchFrom",
		`{"keelsonConfigSpec": {"download": {"url": "https://user:word@example.com/keelson"}}}`: "download.url",
	} {
		c.Contains(c.Fails(1, c.command("patch", c.planeName(), "--type", "merge", "-p", `{"spec": `+spec+`}`)...), cause)
	}
	c.Contains(c.Fails(1, c.command("scale", c.planeName(), "--replicas=4")...), "replicas must be odd")

	patches := func(list string) string { return `{"keelsonConfigSpec": {"configPatches": ` + list + `}}` }
	c.want(patches(`[{"patch": "profile: cis"}, {"type": "JSON6902", "patch": "[{op: remove, path: /nothing}]"}]`))
	c.pause(false)
	c.says("SpecValid", no, `InvalidPatch: configPatches[1] fails at its operation 0, remove "/nothing"`)
	c.want(patches(`[{"patch": "clusterDomian: a.b"}]`))
	c.says("SpecValid", no, `did you mean "clusterDomain"?`)
	c.want(patches(`[{"patchFrom": {"secret": {"name": "absent", "key": "k"}}}]`))
	c.says("SpecValid", no, `SecretMissing: configPatches[0] needs the Secret "absent"`)
	c.want(`{"keelsonConfigSpec": {"configPatches": null}, "machineTemplate": {"spec": {"infrastructureRef": {"name": "absent"}}}}`)
	c.says("SpecValid", no, `there is no SandboxMachineTemplate "absent"`)
	c.hasServers(nil)

	// Servers without a control plane, and without hosts. All want to start the cluster as soon as their Secret is there.
	names := []string{"one", "two", "three", "four"}
	for _, name := range names {
		c.serverWithoutHost(name, "{format: ignition, hostnameFromMachine: true, files: [{path: /srv/a, contentFrom: {secret: {name: late, key: k}}}]}")
	}
	for _, name := range names {
		c.Prints(`SecretMissing files[0] (/srv/a) needs the Secret "late"`, c.command("get", "keelsonconfig", name, "-o", "jsonpath={.status.failureReason} {.status.failureMessage}")...)
	}
	c.kubectl("create", "secret", "generic", "late", "--from-literal", "k=v")
	founder := c.founderAmong(4)
	c.Equal("what Ignition has against the data", c.Pipe([]byte(c.secret(founder, "value")), build.Path(builtFirstBoot+"/usr/bin/ignition-validate"), "-"), "")
	c.kubectl("delete", "machine", founder)
	c.founderAmong(3)
	c.kubectl("delete", "machines", "--all")
	c.deleteAll("secret/late")
}

func (c cluster) serverWithoutHost(name, spec string) {
	c.apply(fmt.Sprintf(`apiVersion: bootstrap.cluster.x-k8s.io/v1
kind: KeelsonConfig
metadata: {namespace: %[1]s, name: %[2]s}
spec: %[3]s
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {namespace: %[1]s, name: %[2]s, labels: {%[4]s: ""}}
spec:
  clusterName: %[1]s
  bootstrap: {configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KeelsonConfig, name: %[2]s}}
  infrastructureRef: {apiGroup: %[5]s, kind: SandboxMachine, name: none}`, c.name, name, spec, clusterv1.MachineControlPlaneLabel, infraGroup))
}

func (c cluster) secret(name, key string) string {
	c.T.Helper()
	return c.kubectl("get", "secret", name, "-o", fmt.Sprintf("go-template={{index .data %q | base64decode}}", key))
}

// founderAmong waits until one of so many configs has data, and the others wait for it.
func (c cluster) founderAmong(count int) (name string) {
	c.Eventually("one machine to start the cluster", func() error {
		configs := c.kubectl("get", "keelsonconfigs", "--no-headers", "-o", "custom-columns=:status.dataSecretName,:status.conditions[*].reason")
		if strings.Count(configs, "WaitingForControlPlane") != count-1 || strings.Count(configs, "<none>") != count-1 || strings.Count(configs, "\n") != count {
			return fmt.Errorf("they are\n%s", configs)
		}
		return nil
	})
	return c.kubectl("get", "keelsonconfigs", "-o", "jsonpath={.items[*].status.dataSecretName}")
}
