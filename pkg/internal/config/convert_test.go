package config

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

const k3sConfig = `write-kubeconfig-mode: 644
token: "12345678901234567890"
node-ip: [192.0.2.7, "2001:db8::7"]
cluster-cidr: 10.52.0.0/16,fd00:52::/56
service-cidr: 10.53.0.0/16,fd00:53::/112
tls-san: [old.example.com]
node-label:
  - rack=007,spare
disable: traefik, rke2-coredns
disable-network-policy: true
disable-default-registry-endpoint: false
cluster-init: true
flannel-backend: wireguard-native
datastore-endpoint: postgres://u:hush@db
kubelet-arg:
  - "feature-gates=A=true,B=false"
  - fail-swap-on
kube-apiserver-arg:
  - audit-policy-file=/etc/policy.yaml
  - enable-admission-plugins+=hush
  - audit-log-path=/var/log/audit.log
profile: cis-1.23
control-plane-resource-limits: kube-scheduler-memory=256M,etcd-cpu=1
kube-scheduler-extra-mount: [/a:/b]
`

func convertHere() (*Converted, error) {
	return Convert(Sources{Path: "k3s.yaml", Names: Names{Profiles: []string{"cis"}, Stacks: []string{"coredns"}}})
}

func TestConvert(t *testing.T) {
	enter(t, files{
		"k3s.yaml":          "\ufeff" + strings.ReplaceAll(k3sConfig, "\n", "\r\n"),
		"k3s.yaml.d/1.yaml": "tls-san: a.example.com\nserver: https://[2001:db8::1]:6443\nagent-token: K10abc::node:hush\n",
		"k3s.yaml.d/2.yaml": "tls-san+: [b.example.com]\n",
		"registries.yaml":   "",
	})
	got, err := convertHere()
	must(t, err)
	equal(t, string(got.YAML), header+`  nodeIP: "192.0.2.7,2001:db8::7" # k3s.yaml:3
  server: "https://[2001:db8::1]:9345" # k3s.yaml.d/1.yaml:2
  token: "12345678901234567890" # k3s.yaml:2
  tlsSANs: # k3s.yaml.d/1.yaml:1
    - a.example.com
    - b.example.com
  profile: cis # k3s.yaml:22
  disable: # k3s.yaml:9
    - coredns
    - network-policy
  serviceCIDR: "10.53.0.0/16,fd00:53::/112" # k3s.yaml:5
  podCIDR: "10.52.0.0/16,fd00:52::/56" # k3s.yaml:4
  nodeLabels:
    rack: "007" # k3s.yaml:8
    spare: "" # k3s.yaml:8
  kubeconfig:
    path: /etc/keelson/kubeconfig.yaml # k3s.yaml:1
    mode: "0644" # k3s.yaml:1
  apiServer:
    extraArgs: # k3s.yaml:19
      - "--audit-policy-file=/etc/policy.yaml"
      - "--audit-log-path=/var/log/audit.log"
  scheduler:
    extraMounts: # k3s.yaml:24
      - "/a:/b:rw"
    resources:
      limits.memory: "256M" # k3s.yaml:23
  kubelet:
    extraArgs: # k3s.yaml:16
      - "--feature-gates=A=true,B=false"
      - "--fail-swap-on"
`)
	equal(t, strings.Join(got.Notes, "\n"), `k3s.yaml:1: kubeconfig.mode needs kubeconfig.path, which is set to /etc/keelson/kubeconfig.yaml
k3s.yaml:9: left out: disable "traefik" is not needed: Keelson does not install it
k3s.yaml:12: left out: cluster-init is not needed: every server has etcd
k3s.yaml:13: left out: flannel.backend "wireguard-native" is not a backend; choose from: host-gw, vxlan
k3s.yaml:14: left out: "datastore-endpoint" has no counterpart
k3s.yaml:19: an item of kube-apiserver-arg names a path of the host; see that apiServer.extraMounts has it
k3s.yaml:20: left out: an item of kube-apiserver-arg adds to one of the old defaults; give its whole value
k3s.yaml:23: left out: "etcd-cpu=1" is not about a component that runs as a pod here
k3s.yaml.d/1.yaml:2: server must name a server of the new cluster: Keelson cannot join one of k3s or RKE2
k3s.yaml.d/1.yaml:3: left out: agentToken is bound to the old cluster; make one with `+"`keelson token create`"+`
registries.yaml: works as it is; copy it to /etc/keelson`)
}

func TestWhatCannotBeConverted(t *testing.T) {
	for text, want := range map[string]string{
		header:           "k3s.yaml:1: a config.yaml of k3s or RKE2 has no apiVersion; name one of theirs",
		"- a":            `k3s.yaml:1: the file holds a list; write "key: value" lines in it`,
		"a: 1\n\na: 2\n": `k3s.yaml:3: key "a" is repeated from line 1; keep one of them`,
	} {
		enter(t, files{"k3s.yaml": text})
		_, err := convertHere()
		wantFaults(t, err, want)
	}
}

// Whatever is wrong with the result has been said.
func TestADamagedConfigConvertsToOneThatLoads(t *testing.T) {
	pieces := append(strings.Fields(`[ ] { } : , # + = / " ' ~`), "", " ", "\n", "- ", ": ", "\n  ", "\xff")
	enter(t, nil)
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 4))
		data := []byte(k3sConfig)
		for range 1 + r.IntN(3) {
			from := r.IntN(len(data) + 1)
			data = slices.Replace(data, from, min(from+pick(r, 0, 1, r.IntN(40)), len(data)), []byte(pick(r, pieces...))...)
		}
		must(t, os.WriteFile("k3s.yaml", data, 0o600))
		got, err := convertHere()
		if errors.As(err, new(*Error)) {
			continue
		}
		must(t, os.WriteFile("config.yaml", got.YAML, 0o600))
		_, err = load(Sources{Names: Names{Profiles: []string{"cis"}, Stacks: []string{"coredns"}}}, "config.yaml")
		if err != nil && !strings.Contains(strings.Join(got.Notes, "\n"), "CIDR") {
			t.Fatalf("seed %d: %v\n%s\n%q", seed, err, got.YAML, got.Notes)
		}
	}
}
