package spec

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/config"
)

const k0sctlHeader = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\n"

const k0sctlFile = k0sctlHeader + `metadata: {name: old}
spec:
  hosts:
    - role: controller
      ssh: {address: 10.0.0.1, keyPath: /key, bastion: {address: gate, user: $WHO}}
      privateAddress: 192.168.0.1
      hooks: {apply: {before: [date]}}
    - role: worker
      hostname: two
      ssh: {address: 10.0.0.2, port: 2222, user: "${LOGIN-ops}"}
      installFlags: ['--labels=a=b,c=', '--taints t=v:NoSchedule', --debug, '--kubelet-extra-args="--max-pods 5 --config=/k"']
      environment: {HTTP_PROXY: "http://proxy.test:3128"}
      files:
        - {src: motd, dstDir: /etc, perm: 0600}
        - {src: images, dstDir: /var/lib/k0s/images/}
  k0s:
    version: v1.30.0+k0s.0
    config:
      spec:
        network: {podCIDR: 10.1.0.0/16}
        api: {sans: [api.test, "not a name"], extraArgs: {token-auth-file: /etc/tokens}}
        storage: {type: kine}
        extensions:
          helm:
            repositories: [{name: repo, url: "https://charts.example.test"}]
            charts:
              - name: app
                chartname: repo/app
                version: 1.10
                namespace: app
                values: |
                  on: "no"
                  who: $WHO
                  conf: |
                    a  
              - {name: newest, chartname: repo/app}
`

// convert writes the result into another directory, and loads it.
func convert(t *testing.T, text string) (*config.Converted, *File, string) {
	t.Helper()
	source := write(t, text)
	dir := filepath.Dir(source)
	equal(t, os.WriteFile(filepath.Join(dir, "motd"), nil, 0o600), nil)
	equal(t, os.Mkdir(filepath.Join(dir, "images"), 0o700), nil)
	got, err := Convert(source, t.TempDir())
	equal(t, err, nil)
	return got, load(t, string(got.YAML), "WHO", "me"), dir
}

func TestConvert(t *testing.T) {
	got, file, dir := convert(t, k0sctlFile)
	one, two := file.Hosts[0], file.Hosts[1]
	equal(t, []any{file.Name, one.SSH.User, one.SSH.Bastion.User, one.InternalAddress, one.Hooks[Before(Apply)]}, []any{"old", "root", "me", "192.168.0.1", []string{"date"}})
	spec := one.Config.Spec()
	equal(t, []any{spec.PodCIDR, spec.ServiceCIDR, spec.TLSSANs, spec.Disable, *spec.Workloads, spec.APIServer.ExtraMounts},
		[]any{"10.1.0.0/16", "10.96.0.0/12", []string{"api.test"}, []string{"local-storage"}, false, []string{"/etc/tokens:/etc/tokens:ro"}})
	equal(t, spec.Charts, map[string]v1.Chart{"app": {
		Chart: "app", Repository: "https://charts.example.test", Version: "1.10", Namespace: "app", Values: map[string]any{"true": "no", "who": "me", "conf": "a  \n"},
	}})
	equal(t, []any{two.Name, two.SSH.User, two.SSH.Port, two.Files[0].Source, two.Files[0].Target, two.Files[0].Mode, two.Files[1].Target},
		[]any{"two", "ops", 2222, filepath.Join(dir, "motd"), "/etc/motd", "600", "/var/lib/keelson/images"})
	spec = two.Config.Spec()
	equal(t, []any{spec.NodeLabels, spec.NodeTaints, spec.Proxy.HTTP, spec.Kubelet.ExtraArgs},
		[]any{map[string]string{"a": "b", "c": ""}, []string{"t=v:NoSchedule"}, "http://proxy.test:3128", []string{"--max-pods=5"}})
	wantDecisions(t, got, ":13: an item of extraArgs is left out: kubelet.extraArgs item 2: --config would replace", `:23: an item of tlsSANs is left out: tlsSANs "not a name"`,
		`:24: left out: "type" under "storage" has no counterpart`, ":38: left out: a chart without a version")
}

func wantDecisions(t *testing.T, got *config.Converted, parts ...string) {
	t.Helper()
	if !slices.EqualFunc(got.Decisions, parts, strings.Contains) {
		t.Errorf("want to decide %q:\n%s", parts, got.YAML)
	}
}

func TestWhatK0sDoesIsKept(t *testing.T) {
	const charts = `extensions: {helm: {repositories: [{name: repo, url: "https://charts.example.test"}], charts: [{name: app, chartname: repo/app, version: 1.0.0, namespace: app}]}}`
	const written = `api: {k0sApiPort: 9443, port: 6443}, installConfig: {users: {etcdUser: etcd}}, konnectivity: {adminPort: 8133}, storage: {type: etcd}, telemetry: {enabled: true},
        network: {provider: kuberouter, kubeProxy: {disabled: false, mode: iptables}, kuberouter: {autoMTU: true, mtu: 0, peerRouterIPs: ""}, dualStack: {enabled: false}}`
	for text, test := range map[string]struct {
		holds  func(v1.Spec) bool
		decide []string
	}{
		written: {holds: func(s v1.Spec) bool { return s.PodCIDR == "10.244.0.0/16" && s.CNI == "flannel" && s.Workloads == nil }},
		charts: {holds: func(s v1.Spec) bool {
			return s.Charts["app"].Repository == "https://charts.example.test" && s.Charts["app"].Version == "1.0.0"
		}},
		"network: {provider: custom, kubeProxy: {disabled: true}}": {holds: func(s v1.Spec) bool { return s.CNI == "none" && s.Disable[0] == "kube-proxy" }},
		"network: {provider: calico, calico: {mtu: 1450}}":         {func(s v1.Spec) bool { return s.CNI == "none" }, []string{"calico"}},
		"network: {kubeProxy: {mode: ipvs}}":                       {func(s v1.Spec) bool { return s.KubeProxy.ExtraArgs == nil }, []string{"ipvs"}},
		"network: {dualStack: {enabled: true, IPv6podCIDR: 'fd00::/56', IPv6serviceCIDR: 'fd01::/108'}}": {
			holds: func(s v1.Spec) bool {
				return s.PodCIDR == "10.244.0.0/16,fd00::/56" && s.ServiceCIDR == "10.96.0.0/12,fd01::/108"
			},
		},
		"api: {port: 7443}": {func(s v1.Spec) bool { return s.APIServer.ExtraArgs == nil }, []string{`"port" under "api"`}},
	} {
		got, file, _ := convert(t, strings.Replace(k0sctlHeader, "Cluster", "cluster", 1)+"spec:\n  hosts: [{role: single, ssh: {address: 192.0.2.1}}]\n  k0s: {config: {spec: {"+text+"}}}\n")
		if wantDecisions(t, got, test.decide...); !test.holds(file.Hosts[0].Config.Spec()) {
			t.Errorf("%s became:\n%s", text, got.YAML)
		}
	}
}

func TestADamagedK0sctlFileConvertsToOneThatLoads(t *testing.T) {
	pieces := append(strings.Fields(`[ ] { } : , # = / " ' ~ 0 A`), "", "", " ", "\n", "- ", ": ")
	source, converted := write(t, ""), 0
	for seed := range uint64(1000) {
		r, data := rand.New(rand.NewPCG(seed, 4)), []byte(strings.NewReplacer("$WHO", "me", "${LOGIN-ops}", "ops").Replace(k0sctlFile))
		at := r.IntN(len(data))
		data = slices.Replace(data, at, min(at+r.IntN(3), len(data)), []byte(pieces[r.IntN(len(pieces))])...)
		equal(t, os.WriteFile(source, data, 0o600), nil)
		if got, err := Convert(source, "."); err == nil {
			load(t, string(got.YAML))
			converted++
		}
	}
	equal(t, converted > 300, true)
}

func TestURLsAndPatternsAreConverted(t *testing.T) {
	got, file, _ := convert(t, k0sctlHeader+`spec:
  hosts:
    - role: single
      ssh: {address: 192.0.2.1}
      files: [{src: "https://x.test/a.tar", dstDir: /var/lib/k0s/images}, {src: "m/*.yaml", dstDir: /var/lib/k0s/manifests/m}, {src: "m/**/*.yaml", dstDir: /srv}]
`)
	wantDecisions(t, got, "a pattern that spans directories")
	files := file.Hosts[0].Files
	equal(t, []string{files[0].URL, files[0].Target, filepath.Base(files[1].Source), files[1].Target},
		[]string{"https://x.test/a.tar", "/var/lib/keelson/images/a.tar", "*.yaml", "/var/lib/keelson/manifests/m/"})
}
