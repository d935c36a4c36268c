package config

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

const k3sConfig = `write-kubeconfig-mode: 644
token: "12345678901234567890"
node-ip: [192.0.2.7, "2001:db8::7"]
cluster-cidr: 10.52.0.0/16,fd00:52::/56
service-cidr: 10.53.0.0/16,fd00:53::/112
tls-san: [old.example.com]
node-label:
  - rack=007,spare
disable: traefik, coredns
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
  - api-audiences+=hush
  - token-auth-file=/etc/tokens.csv
profile: cis-1.23
control-plane-resource-limits: kube-scheduler-memory=256M,etcd-cpu=1
kube-scheduler-extra-mount: [/a:/b]
`

func peerSources(path string) Sources {
	return Sources{Path: path, Components: someComponents(), Names: Names{
		Profiles: []string{"cis"}, Stacks: []string{"coredns", "metrics-server", "local-storage", "ingress", "cilium"}, OptIn: []string{"ingress"},
	}}
}

// converted converts a file of this directory, and loads the result as the node would.
func converted(t *testing.T, path string, role clusterinfo.Role) (*Converted, v1.Spec) {
	t.Helper()
	got, err := Convert(peerSources(path), "", role)
	must(t, err)
	must(t, os.WriteFile("result.yaml", got.YAML, 0o600))
	src := peerSources("result.yaml")
	src.Agent = role == clusterinfo.Agent
	loaded, err := Load(src)
	if src.Agent = true; err == nil && role == "" && loaded.Spec.Server != "" {
		loaded, err = Load(src)
	}
	if err != nil {
		t.Fatalf("%v\n%s", err, got.YAML)
	}
	return got, loaded.Spec
}

func TestConvert(t *testing.T) {
	enter(t, files{
		"k3s.yaml":          "\ufeff" + strings.ReplaceAll(k3sConfig, "\n", "\r\n"),
		"k3s.yaml.d/1.yaml": "tls-san: a.example.com\nagent-token: K10abc::node:hush\n",
		"k3s.yaml.d/2.yaml": "tls-san+: [b.example.com]\n",
	})
	got, _ := converted(t, "k3s.yaml", "")
	comments, rest, _ := strings.Cut(string(got.YAML), header)
	equal(t, rest, `  nodeIP: "192.0.2.7,2001:db8::7" # k3s.yaml:3
  token: "12345678901234567890" # k3s.yaml:2
  tlsSANs: # k3s.yaml.d/1.yaml:1
    - a.example.com
    - b.example.com
  profile: cis # k3s.yaml:22
  disable: # k3s.yaml:10
    - network-policy
    - coredns
  serviceCIDR: "10.53.0.0/16,fd00:53::/112" # k3s.yaml:5
  podCIDR: "10.52.0.0/16,fd00:52::/56" # k3s.yaml:4
  loadBalancer:
    addresses: private # k3s.yaml
  auditPolicy: /etc/policy.yaml # k3s.yaml:19
  nodeLabels:
    rack: "007" # k3s.yaml:8
    spare: "" # k3s.yaml:8
  kubeconfig:
    path: /etc/keelson/kubeconfig.yaml # k3s.yaml:1
    mode: "0644" # k3s.yaml:1
  apiServer:
    extraArgs: # k3s.yaml:21
      - "--token-auth-file=/etc/tokens.csv"
    extraMounts: # k3s.yaml:21
      - "/etc/tokens.csv:/etc/tokens.csv:ro"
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
	equal(t, comments, "# To decide: "+strings.Join(got.Decisions, "\n# To decide: ")+"\n")
	wantStarts(t, got.Decisions,
		`k3s.yaml:13: left out: flannel.backend "wireguard-native" is not a backend`,
		`k3s.yaml:14: left out: "datastore-endpoint" has no counterpart; every server has etcd`, "k3s.yaml:20: left out: --api-audiences adds to one of the old defaults",
		"k3s.yaml:22: RKE2's profile closes the namespace default", `k3s.yaml:23: left out: "etcd-cpu=1" is not about a component that runs as a pod`,
		"k3s.yaml.d/1.yaml:2: left out: agentToken is bound to the old cluster")
	wantStarts(t, got.Notes, "k3s.yaml: LoadBalancer Services answer on the nodes' private addresses", "k3s.yaml:1: kubeconfig.path is set to",
		"k3s.yaml:12: left out: cluster-init is not needed", "k3s.yaml:22: the profile cis also has")
	var report strings.Builder
	equal(t, got.Report(&report) != nil, true)
	equal(t, strings.Contains(report.String()+comments, "hush"), false)
}

func wantStarts(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Fatalf("\n got: %s\nwant: %s", strings.Join(got, "\n      "), strings.Join(want, "\n      "))
	}
}

func TestAConversionKeepsTheMeaningOrSaysWhatToDecide(t *testing.T) {
	const bare, plain = "disable: [traefik]\n", "ingress-controller: none\nenable-servicelb: true\n"
	dir := t.TempDir()
	kubeletFile := filepath.Join(dir, "kubelet.config")
	must(t, os.WriteFile(kubeletFile, []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 200\nevictionHard: {memory.available: 1Gi}\n"), 0o600))
	for _, test := range []struct {
		name, from, text string
		role             clusterinfo.Role
		// want is the same config as ours, and decide has a part of each decision.
		want, decide string
	}{
		{"the defaults of k3s", K3s, "tls-san: [api.example.test]", "", "{tlsSANs: [api.example.test], enable: [ingress]}", ""},
		{"nothing to decide", K3s, bare + "docker: false\nhttps-listen-port: 6443\nsecrets-encryption: true", "", "{}", ""},
		{"Traefik without ServiceLB", K3s, "disable: servicelb", "", "{enable: [ingress], disable: [load-balancer], stacks: {ingress: {values: {hostPorts: false, loadBalancer: true}}}}", ""},
		{"no pod network", K3s, bare + "flannel-backend: none\ndisable-kube-proxy: true", "", "{cni: none, disable: [kube-proxy]}", "enforces NetworkPolicy"},
		{"nor policies", K3s, bare + "flannel-backend: none\ndisable-network-policy: true", "", "{cni: none, disable: [network-policy]}", ""},
		{"IPv6 alone", K3s, bare + "node-ip: 2001:db8::7", "", "{nodeIP: '2001:db8::7', podCIDR: 'fd00:42::/56', serviceCIDR: 'fd00:43::/112'}", ""},
		{"an audit policy", K3s, bare + "kube-apiserver-arg: [audit-policy-file=/etc/audit-policy.yaml]", "", "{auditPolicy: /etc/audit-policy.yaml}", ""},
		{"a file that the uninstall deletes", K3s, bare + "kube-apiserver-arg: [audit-policy-file=/etc/rancher/k3s/a]", "", "{auditPolicy: /etc/rancher/k3s/a}", "uninstall script"},
		{"a file of the old cluster", K3s, bare + "kube-apiserver-arg: [token-auth-file=/var/lib/rancher/k3s/server/cred/a]", "", "{}", "belongs to the old cluster"},
		{"IPVS", K3s, bare + "kube-proxy-arg: [proxy-mode=ipvs]", "", "{}", "iptables and ipset"},
		{"the kubelet's file", K3s, bare + "kubelet-arg: [config=" + kubeletFile + "]", "", "{kubelet: {config: {maxPods: 200, evictionHard.memory.available: 1Gi}}}", ""},
		{"one that is elsewhere", K3s, bare + "kubelet-arg: [config=" + dir + "/none]", "", "{}", "cannot be read here"},
		{"a flag that is gone", K3s, bare + "kubelet-arg: [max-pod=1, max-pods=2, hostname-override=n]", "", "{nodeName: n, kubelet: {extraArgs: [max-pods=2]}}", "did you mean --max-pods?"},
		{"keys that do not go together", K3s, bare + "container-runtime-endpoint: /run/c.sock\npause-image: p", "", "{runtimeEndpoint: /run/c.sock}", "pauseImage is left out"},
		{"S3", K3s, bare + "etcd-s3: true\netcd-s3-bucket: abc\netcd-s3-endpoint: s3.test\netcd-s3-insecure: true\netcd-s3-secret-key: hush", "",
			"{snapshots: {s3: {bucket: abc, endpoint: 'http://s3.test', credentialsFile: /etc/keelson/s3-credentials}}}", "aws_access_key_id"},
		{"S3 that is off", K3s, bare + "etcd-s3-bucket: abc", "", "{}", ""},
		{"keys that have a counterpart", RKE2, "default-local-storage-path: /srv/volumes\ningress-controller: traefik", "",
			"{enable: [ingress], disable: [load-balancer], stacks: {local-storage: {values: {path: /srv/volumes}}}}", ""},
		{"the defaults of RKE2", RKE2, "", "", "{enable: [ingress], disable: [load-balancer, local-storage]}", "ingress-nginx"},
		{"Calico", RKE2, plain + "cni: multus,calico", "", "{cni: none, disable: [local-storage]}", "Multus|calico"},
		{"flannel has no policies", RKE2, plain + "cni: flannel", "", "{disable: [network-policy, local-storage]}", ""},
		{"Canal disabled", RKE2, "disable: [rke2-canal, rke2-ingress-nginx, rke2-metrics-server]", "", "{cni: none, disable: [metrics-server, load-balancer, local-storage]}", ""},
		{"its own admission file", RKE2, plain + "profile: cis\npod-security-admission-config-file: /etc/psa.yaml\nprotect-kernel-defaults: true", "",
			"{profile: cis, loadBalancer: {addresses: private}, disable: [local-storage], kubelet: {config: {protectKernelDefaults: true}}, apiServer: {extraMounts: [/etc/psa.yaml], " +
				"extraArgs: [admission-control-config-file=/etc/psa.yaml, disable-admission-plugins=EventRateLimit]}}", "namespace default"},
		{"a node of either kind", RKE2, "server: https://s.test:9345\ntoken: a-token-of-my-own-choice\netcd-extra-env: TZ=UTC", "",
			"{server: s.test, token: a-token-of-my-own-choice}", "--role server"},
		{"an agent", RKE2, "server: https://s.test:9345\netcd-extra-env: TZ=UTC\nnode-label: [a=b, node-role.kubernetes.io/x=y]", clusterinfo.Agent,
			"{server: s.test, nodeLabels: {a: b}}", "kubectl label"},
		{"a second server", K3s, "server: https://s.test:6443\ntls-san: a.test\ndisable: coredns", clusterinfo.Server, "{server: s.test, tlsSANs: [a.test]}", ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			enter(t, files{test.from + "/config.yaml": test.text, "want.yaml": header + "  " + test.want})
			got, spec := converted(t, test.from+"/config.yaml", test.role)
			want, err := Load(peerSources("want.yaml"))
			must(t, err)
			equal(t, spec, want.Spec)
			if !slices.EqualFunc(got.Decisions, strings.FieldsFunc(test.decide, func(r rune) bool { return r == '|' }), strings.Contains) || strings.Contains(string(got.YAML), "hush") {
				t.Errorf("want to decide %q:\n%s", test.decide, got.YAML)
			}
			equal(t, got.Report(new(strings.Builder)) != nil, test.decide != "")
		})
	}
}

func TestTheRegistriesBesideAConfigAreUsed(t *testing.T) {
	enter(t, files{"k3s.yaml": "", "registries.yaml": "mirrors: {}"})
	_, spec := converted(t, "k3s.yaml", "")
	equal(t, filepath.Base(spec.Registries.File), "registries.yaml")
}

func TestWhichProgramAConfigIsOf(t *testing.T) {
	for _, test := range [][3]string{
		{"etc/rke2/config.yaml", "", RKE2}, {"k3s/rke2-old.yaml", "", RKE2}, {"rke2/k3s.yaml", "cni: canal", K3s},
		{"a/config.yaml", "profile: cis", RKE2}, {"a/config.yaml", "server: https://a:9345", RKE2}, {"a/config.yaml", "", K3s},
	} {
		enter(t, files{test[0]: test[1]})
		c := &converter{src: Sources{Path: test[0]}, given: map[string]peerKey{}}
		l := newLoader(c.src)
		l.applyFile(test[0], func(root *node, _ []byte) { l.readPeerKeys(root, c.given) })
		equal(t, c.recognise(), test[2])
		equal(t, len(c.notes) > 0, strings.HasPrefix(test[0], "a/"))
	}
}

func TestWhatCannotBeConverted(t *testing.T) {
	for text, want := range map[string]string{
		header:           "k3s.yaml:1: a config.yaml of k3s or RKE2 has no apiVersion; name one of theirs",
		"- a":            `k3s.yaml:1: the file holds a list; write "key: value" lines in it`,
		"a: 1\n\na: 2\n": `k3s.yaml:3: key "a" is repeated from line 1; keep one of them`,
	} {
		enter(t, files{"k3s.yaml": text})
		_, err := Convert(peerSources("k3s.yaml"), "", "")
		wantFaults(t, err, want)
	}
}

func TestADamagedConfigConvertsToOneThatLoads(t *testing.T) {
	pieces := append(strings.Fields(`[ ] { } : , # + = / " ' ~`), "", " ", "\n", "- ", ": ", "\n  ", "\xff", "\nserver: a.test\n")
	enter(t, nil)
	for seed := range uint64(1000) {
		r := rand.New(rand.NewPCG(seed, 4))
		data := []byte(k3sConfig)
		for range 1 + r.IntN(3) {
			from := r.IntN(len(data) + 1)
			data = slices.Replace(data, from, min(from+pick(r, 0, 1, r.IntN(40)), len(data)), []byte(pick(r, pieces...))...)
		}
		must(t, os.WriteFile("k3s.yaml", data, 0o600))
		unreadable := newLoader(Sources{})
		unreadable.applyFile("k3s.yaml", func(root *node, _ []byte) { unreadable.readPeerKeys(root, map[string]peerKey{}) })
		if _, err := Convert(peerSources("k3s.yaml"), "", ""); len(unreadable.faults) == 0 || !errors.As(err, new(*Error)) {
			converted(t, "k3s.yaml", pick(r, "", clusterinfo.Server, clusterinfo.Agent))
		}
	}
}
