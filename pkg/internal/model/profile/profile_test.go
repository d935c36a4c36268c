package profile

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/override"
)

func text(content string) func(Context) ([]byte, error) {
	return func(Context) ([]byte, error) { return []byte(content), nil }
}

func encryption(resources, providers string) string {
	return "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [" + resources + "], providers: [" + providers + "]}]}"
}

const (
	keyText = "c2VjcmV0LXNlY3JldC0xNg=="
	aes     = "{aesgcm: {keys: [{name: a, secret: " + keyText + "}]}}"
)

func sound() Profile {
	return Profile{
		Name:            "mine",
		APIServerFlags:  []Flag{{"--a-file", "file", FromFile}, {"--a-secret", "secret", FromSecret}, {"--a-fact", FactCAFile, FromNode}},
		KubeletSettings: []Setting{{"maxPods", "5", FromValue}, {"authentication.x509.clientCAFile", FactCAFile, FromNode}},
		ConfigFiles:     []File{{Name: "file", Render: text("")}},
		SharedSecrets:   []Secret{{Name: "secret", Mint: func() ([]byte, error) { return []byte("x"), nil }}},
		Sysctls:         []string{"kernel.panic=10"},
	}
}

func TestEveryInvalidProfileIsRefusedWithItsNameAndField(t *testing.T) {
	if err := Validate([]Profile{sound(), {Name: "other"}}, Context{}); err != nil {
		t.Fatal(err)
	}
	file := func(kind FileKind, content string) func(*Profile) {
		return func(p *Profile) { p.ConfigFiles[0].Kind, p.ConfigFiles[0].Render = kind, text(content) }
	}
	for want, spoil := range map[string]func(*Profile){
		`profile "": Name: it must be a DNS-1123 label`:     func(p *Profile) { p.Name = "" },
		`profile "Mine": Name: it must be a DNS-1123 label`: func(p *Profile) { p.Name = "Mine" },
		`profile "a.b": Name: it must be a DNS-1123 label`:  func(p *Profile) { p.Name = "a.b" },
		`profile "other": Name: another profile has it`:     func(p *Profile) { p.Name = "other" },

		`APIServerFlags[0].Name: "a-file" must be two dashes`:     func(p *Profile) { p.APIServerFlags[0].Name = "a-file" },
		`APIServerFlags[0].Name: "-v" must be two dashes`:         func(p *Profile) { p.APIServerFlags[0].Name = "-v" },
		`APIServerFlags[0].Name: "--" must be two dashes`:         func(p *Profile) { p.APIServerFlags[0].Name = "--" },
		`APIServerFlags[0].Name: "--a=b" must be two dashes`:      func(p *Profile) { p.APIServerFlags[0].Name = "--a=b" },
		`APIServerFlags[0].Name: "--a b" must be two dashes`:      func(p *Profile) { p.APIServerFlags[0].Name = "--a b" },
		`APIServerFlags[0].Name: the engine depends on its own`:   func(p *Profile) { p.APIServerFlags[0].Name = "--authorization-mode" },
		`APIServerFlags[0].From: --encryption-provider-config`:    func(p *Profile) { p.APIServerFlags[0].Name = EncryptionFlag },
		`APIServerFlags[0].From: 9 is no source`:                  func(p *Profile) { p.APIServerFlags[0].From = 9 },
		`APIServerFlags[0].Value: "secret" is not among`:          func(p *Profile) { p.APIServerFlags[0].Value = "secret" },
		`APIServerFlags[1].Value: "file" is not among`:            func(p *Profile) { p.APIServerFlags[1].Value = "file" },
		`APIServerFlags[2].Value: "weather" is no fact of a node`: func(p *Profile) { p.APIServerFlags[2].Value = "weather" },
		`APIServerFlags[2].Value: it must be a single line`:       func(p *Profile) { p.APIServerFlags[2] = Flag{"--a", "b\n--c", FromValue} },

		`KubeletSettings[0].Value: it must be a single line`:    func(p *Profile) { p.KubeletSettings[0].Value = "5\nreadOnlyPort: 1" },
		`KubeletSettings[0].Value: "many" does not fit maxPods`: func(p *Profile) { p.KubeletSettings[0].Value = "many" },
		`KubeletSettings[0].Value: "" does not fit maxPods`:     func(p *Profile) { p.KubeletSettings[0].Value = "" },
		`KubeletSettings[0].Key: "maxpods" is no field`:         func(p *Profile) { p.KubeletSettings[0].Key = "maxpods" },
		`KubeletSettings[0].Key: "" is no field`:                func(p *Profile) { p.KubeletSettings[0].Key = "" },
		`KubeletSettings[0].Key: the engine sets staticPodPath`: func(p *Profile) { p.KubeletSettings[0].Key = "staticPodPath" },
		`KubeletSettings[1].Key: maxPods is set twice`:          func(p *Profile) { p.KubeletSettings[1] = p.KubeletSettings[0] },
		`KubeletSettings[1].From: agents run this component`:    func(p *Profile) { p.KubeletSettings[1].From = FromSecret },
		`KubeletSettings[1].Value: agents run this component`:   func(p *Profile) { p.KubeletSettings[1] = Setting{"resolvConf", "file", FromFile} },

		`APIServerFlags[3].Name: the API server refuses --anonymous-auth`: func(p *Profile) {
			file(Authentication, "#\n{apiVersion: apiserver.config.k8s.io/v1, kind: AuthenticationConfiguration, anonymous: {enabled: true}}")(p)
			p.APIServerFlags = append(p.APIServerFlags, Flag{Name: "--anonymous-auth", Value: "false"})
			p.APIServerFlags[0].Name = "--authentication-config"
		},
		`APIServerFlags[2].Name: the API server refuses --oidc-ca-file`: func(p *Profile) {
			p.APIServerFlags[0].Name, p.APIServerFlags[2].Name = "--authentication-config", "--oidc-ca-file"
		},
		`SchedulerFlags[0].Name: "v" must be two dashes`:            func(p *Profile) { p.SchedulerFlags = []Flag{{Name: "v"}} },
		`KubeletFlags[0].Value: agents run this component`:          func(p *Profile) { p.KubeletFlags = []Flag{{"--a", "file", FromFile}} },
		`KubeProxyFlags[0].From: agents run this component`:         func(p *Profile) { p.KubeProxyFlags = []Flag{{"--a", "secret", FromSecret}} },
		`EtcdFlags[0].From: with EtcdUser`:                          func(p *Profile) { p.EtcdUser, p.EtcdFlags = true, []Flag{{"--a", "file", FromFile}} },
		`APIServerMounts[0].Path: "/a:rw" must be a clean`:          func(p *Profile) { p.APIServerMounts = []Mount{{Path: "/a:rw"}} },
		`APIServerMounts[1].Path: /a is mounted twice`:              func(p *Profile) { p.APIServerMounts = []Mount{{Path: "/a"}, {Path: "/a"}} },
		`ContainerdConfig: toml:`:                                   func(p *Profile) { p.ContainerdConfig = text("[") },
		`ContainerdConfig: the engine sets root`:                    func(p *Profile) { p.ContainerdConfig = text("root = '/a'") },
		`ContainerdConfig: the engine sets plugins.`:                func(p *Profile) { p.ContainerdConfig = text("plugins = 1") },
		`ConfigFiles[0].OnAgents: only a plain file`:                func(p *Profile) { p.ConfigFiles[0].Kind, p.ConfigFiles[0].OnAgents = Encryption, true },
		`SharedSecrets[0].Replaces: secret is the name of another`:  func(p *Profile) { p.SharedSecrets[0].Replaces = "secret" },
		`SharedSecrets[0].Replaces: the engine uses kubelet.conf`:   func(p *Profile) { p.SharedSecrets[0].Replaces = "kubelet.conf" },
		`Sysctls[0]: the kubelet would set kernel.panic back to 10`: func(p *Profile) { p.Sysctls[0] = "kernel.panic=0" },

		`ConfigFiles[1].Name: "../x" must be a bare file name`: func(p *Profile) { p.ConfigFiles = append(p.ConfigFiles, File{Name: "../x", Render: text("")}) },
		`ConfigFiles[1].Name: ".." must be a bare file name`:   func(p *Profile) { p.ConfigFiles = append(p.ConfigFiles, File{Name: "..", Render: text("")}) },
		`ConfigFiles[1].Name: the engine uses kubelet.conf`:    func(p *Profile) { p.ConfigFiles = append(p.ConfigFiles, File{Name: "kubelet.conf", Render: text("")}) },
		`ConfigFiles[1].Name: file is the name of another`:     func(p *Profile) { p.ConfigFiles = append(p.ConfigFiles, p.ConfigFiles[0]) },
		`ConfigFiles[1].Name: secret is the name of another`:   func(p *Profile) { p.ConfigFiles = append(p.ConfigFiles, File{Name: "secret", Render: text("")}) },
		`ConfigFiles[0].Render: file: it starts with`:          file(Admission, "{apiVersion: apiserver.config.k8s.io/v1, kind: AdmissionConfiguration}"),
		`ConfigFiles[0].Kind: 9 is no kind`:                    file(9, ""),
		`ConfigFiles[0].Render: it is nil`:                     func(p *Profile) { p.ConfigFiles[0].Render = nil },
		`ConfigFiles[0].Render: file: no ink`: func(p *Profile) {
			p.ConfigFiles[0].Render = func(Context) ([]byte, error) { return nil, errors.New("no ink") }
		},
		`ConfigFiles[0].Render: file: it has more than`:           file(Plain, strings.Repeat("x", maxFileSize+1)),
		`ConfigFiles[0].Render: file: it must have apiVersion au`: file(AuditPolicy, "kind: Pod"),
		`ConfigFiles[0].Render: file: rules[0].level`:             file(AuditPolicy, "#\n{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: All}]}"),
		`ConfigFiles[0].Render: file: it must have apiVersion ap`: file(Admission, ""),
		`ConfigFiles[0].Render: file: error unmarshaling`:         file(Authentication, "#\n{apiVersion: apiserver.config.k8s.io/v1, kind: AuthenticationConfiguration, anonymus: {}}"),
		`ConfigFiles[0].Render: file: it must have one entry`:     file(Encryption, encryption("configmaps", aes)),
		`ConfigFiles[0].Render: file: it has no provider that`:    file(Encryption, encryption("secrets", "{identity: {}}")),
		`ConfigFiles[0].Render: file: resources[0].providers[0]`:  file(Encryption, encryption("secrets", "{secretbox: {keys: [{name: a, secret: "+keyText+"}]}}")),
		`ConfigFiles[0].Render: file: a kms provider must have`:   file(Encryption, encryption("secrets", `{kms: {name: a, endpoint: "unix:///a"}}`)),
		`ConfigFiles: the profile has more than one encryption`: func(p *Profile) {
			file(Encryption, encryption("secrets", aes))(p)
			p.APIServerFlags[1].Name = EncryptionFlag
		},

		`SharedSecrets[1].Name: "/etc/x" must be a bare`: func(p *Profile) {
			p.SharedSecrets = append(p.SharedSecrets, Secret{Name: "/etc/x", Mint: p.SharedSecrets[0].Mint})
		},
		`SharedSecrets[1].Name: the engine uses encryption`: func(p *Profile) {
			p.SharedSecrets = append(p.SharedSecrets, Secret{Name: "encryption", Mint: p.SharedSecrets[0].Mint})
		},
		`SharedSecrets[1].Name: secret is the name of another`: func(p *Profile) { p.SharedSecrets = append(p.SharedSecrets, p.SharedSecrets[0]) },
		`SharedSecrets[0].Mint: it is nil`:                     func(p *Profile) { p.SharedSecrets[0].Mint = nil },

		`Sysctls[0]: "kernel.panic" must be one line`:         func(p *Profile) { p.Sysctls[0] = "kernel.panic" },
		`Sysctls[0]: "=1" must be one line`:                   func(p *Profile) { p.Sysctls[0] = "=1" },
		`Sysctls[0]: "a/../../b=1" must be one line`:          func(p *Profile) { p.Sysctls[0] = "a/../../b=1" },
		`Sysctls[0]: "a.b=1\nc.d=2" must be one line`:         func(p *Profile) { p.Sysctls[0] = "a.b=1\nc.d=2" },
		`Sysctls[0]: the pod network needs net.ipv4.ip_forwa`: func(p *Profile) { p.Sysctls[0] = "net.ipv4.ip_forward=0" },
		`Sysctls[1]: kernel/panic is set twice`:               func(p *Profile) { p.Sysctls = append(p.Sysctls, "kernel/panic=10") },

		`Objects: no paper`: func(p *Profile) {
			p.Objects = func(Context) (map[string][]byte, error) { return nil, errors.New("no paper") }
		},
	} {
		p := sound()
		spoil(&p)
		if !strings.HasPrefix(want, "profile ") {
			want = `profile "mine": ` + want
		}
		got := fmt.Sprint(Validate([]Profile{{Name: "other"}, p}, Context{}))
		if !strings.HasPrefix(got, want) || strings.Contains(got, "\n") || strings.Contains(got, keyText) {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestASecretIsCheckedBeforeItIsKeptForGood(t *testing.T) {
	for content, want := range map[string]string{
		"": "made 0 bytes", strings.Repeat("x", MaxSecretSize+1): "made 65537 bytes", keyText: "not an EncryptionConfiguration", encryption("secrets", aes): "<nil>",
	} {
		p := Profile{Name: "mine", APIServerFlags: []Flag{{EncryptionFlag, "s", FromSecret}}}
		_, err := Mint(p, Secret{Name: "s", Mint: func() ([]byte, error) { return []byte(content), nil }})
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, keyText) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func noise(r *rand.Rand, pieces ...string) (text string) {
	for range r.IntN(8) {
		text += pieces[r.IntN(len(pieces))]
	}
	return text
}

func TestTextStaysTextAndSysctlsStayInTheirTree(t *testing.T) {
	accepted := 0
	for seed := range uint64(2000) {
		r := rand.New(rand.NewPCG(seed, 4))
		value := noise(r, " ", "#", ": ", `"`, "'", "[", "{", "&a", "*a", "null", "~", "1", "true", "é", "- ", ":null}")
		if tree, err := override.ParseSetting("providerID", value); err != nil || tree["providerID"] != value {
			t.Fatalf("seed %d: %q became %v, %v", seed, value, tree, err)
		}
		line := "net" + noise(r, ".a", "/b", ".", "/", "..", "-", " ", "\n", "=", "eth0") + "=" + noise(r, "1", " ", "\t", "\n", "=")
		if sysctl, err := ParseSysctl(line); err == nil {
			accepted++
			again, err := ParseSysctl(sysctl.Key + " = " + sysctl.Value)
			if err != nil || again != sysctl || filepath.Clean(sysctl.Path) != sysctl.Path || !filepath.IsLocal(sysctl.Path) {
				t.Fatalf("seed %d: %q became %+v, and then %+v, %v", seed, line, sysctl, again, err)
			}
		}
	}
	if vlan, _ := ParseSysctl("net.ipv4.conf.eth0/10.rp_filter=1"); accepted < 20 || vlan.Path != "net/ipv4/conf/eth0.10/rp_filter" {
		t.Errorf("%d were accepted; a VLAN's is %+v", accepted, vlan)
	}
}

func TestWeakened(t *testing.T) {
	p := Profile{
		Name: "mine", KubeletServerTLSBootstrap: true, EtcdFlags: []Flag{{Name: "--quota-backend-bytes", Value: "2"}},
		APIServerFlags:  []Flag{{Name: "--audit-log-maxage", Value: "30"}, {Name: "--enable-admission-plugins", Value: "A"}, {"--authentication-config", "file", FromFile}},
		KubeletSettings: []Setting{{Key: "protectKernelDefaults", Value: "true"}, {Key: "podPidsLimit", Value: "9"}},
	}
	spec := v1.Spec{
		APIServer: v1.Component{ExtraArgs: []string{"--audit-log-maxage=30", "--audit-log-maxage=1", "--enable-admission-plugins=B", "--oidc-client-id=secret", "--v=2", "--profiling=false"}},
		Kubelet:   v1.Component{ExtraArgs: []string{"--protect-kernel-defaults", "--protect-kernel-defaults=false", "--pod-max-pids=-1", "--rotate-server-certificates=false", "--max-pods=1"}},
		Scheduler: v1.Component{ExtraArgs: []string{"--profiling"}},
		Etcd:      v1.Component{ExtraArgs: []string{"--quota-backend-bytes=1"}},
	}
	spec.Kubelet.Config = map[string]string{"podPidsLimit": "10", "protectKernelDefaults": "true", "readOnlyPort": "10255", "maxPods": "1"}
	want := []string{
		"--audit-log-maxage in apiServer.extraArgs", "--oidc-client-id in apiServer.extraArgs", "--profiling in scheduler.extraArgs",
		"--quota-backend-bytes in etcd.extraArgs",
		"--protect-kernel-defaults in kubelet.extraArgs", "--pod-max-pids in kubelet.extraArgs", "--rotate-server-certificates in kubelet.extraArgs",
		"podPidsLimit in kubelet.config", "readOnlyPort in kubelet.config",
	}
	if got := Weakened(p, spec); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := Weakened(Profile{Name: Default}, spec); got != nil {
		t.Errorf("under the default profile: %q", got)
	}
}
