package config

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

func fullSample(t *testing.T) string {
	t.Helper()
	data, err := os.ReadFile("testdata/full.yaml")
	must(t, err)
	return string(data)
}

func fullSpec() v1.Spec {
	args := func(args ...string) v1.Component { return v1.Component{ExtraArgs: args} }
	return v1.Spec{
		DataDir: "/srv/keelson données", NodeName: "edge-01.example.com", NodeIP: "192.168.1.10,2001:db8::10",
		Server: "https://[2001:db8::1]:9345", Token: "00123456789012345678e3", AgentTokenFile: "/etc/keelson/agent-token",
		TLSSANs: []string{"api.example.com", "*.k8s.example.com", "203.0.113.7", "2001:db8::7"},
		CNI:     "flannel", Profile: "edge", Operator: new(false), SELinux: new(true), Disable: []string{"coredns"}, ClusterDomain: "k8s.internal",
		ServiceCIDR: "10.96.0.0/12,fd00:96::/112", PodCIDR: "10.244.0.0/16,fd00:244::/56", ResolvConf: "/etc/keelson/resolv.conf",
		Flannel:            v1.Flannel{Backend: "host-gw"},
		Registries:         v1.Registries{Fallback: new(false), System: "registry.example.com:5000/team"},
		CredentialProvider: v1.CredentialProvider{Config: "/etc/keelson/providers.yaml", BinDir: "/opt/providers"},
		VIP: v1.VIP{
			Address: "192.168.1.200", Pool: []string{"192.168.1.201-192.168.1.207", "192.168.1.208/28"},
			Interface: "bond0.10", Image: "registry.example.com:5000/kube-vip:v1",
		},
		NodeLabels: map[string]string{
			"topology.kubernetes.io/zone": "eu-west-1a", "node-role.kubernetes.io/edge": "",
			"firmware": "1.10", "rack": "007", "gpu": "true",
		},
		Certificates: v1.Certificates{Lifetime: "30d"},
		Snapshots: v1.Snapshots{Schedule: "*/30 2-4 * * mon", Retention: 12, Compress: new(false), S3: v1.S3{
			Endpoint: "http://s3.example.com:8333", Bucket: "backups", Folder: "clusters/prod", CredentialsFile: "/etc/keelson/s3",
		}},
		Kubeconfig: v1.Kubeconfig{Path: "/home/ops/.kube/config", Mode: 0o640, Group: "ops"},
		APIServer: args("--feature-gates=A=true,B=false", "--oidc-issuer-url=https://id.example.com:8443/realm#main",
			"--oidc-username-prefix=oidc: "),
		ControllerManager: args("--node-monitor-grace-period=20s"),
		Scheduler:         args("--v=2"),
		Kubelet:           args("--max-pods=250", "--eviction-hard=memory.available<100Mi,nodefs.available<5%"),
		KubeProxy:         args("--masquerade-all"),
		Etcd:              args("--quota-backend-bytes=8589934592"),
	}
}

func TestHowAFileIsSavedDoesNotMatter(t *testing.T) {
	full := fullSample(t)
	wide := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + strings.ReplaceAll(full, "\n", "\r\n"))) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	asJSON, err := json.Marshal(v1.Config{APIVersion: v1.APIVersion, Kind: v1.Kind, Spec: fullSpec()})
	must(t, err)
	for name, test := range map[string]struct {
		text string
		line int // of dataDir
	}{
		"clean":            {full, 5},
		"BOM":              {"\ufeff" + full, 5},
		"CRLF":             {strings.ReplaceAll(full, "\n", "\r\n"), 5},
		"CR":               {strings.ReplaceAll(full, "\n", "\r"), 5},
		"UTF-16LE":         {wide(binary.LittleEndian), 5},
		"UTF-16BE":         {wide(binary.BigEndian), 5},
		"no last newline":  {strings.TrimSpace(full), 5},
		"trailing blanks":  {strings.ReplaceAll(full, "\n", " \t \n"), 5},
		"blank lines":      {strings.ReplaceAll(full, "\n", strings.Repeat("\n\t", 19)+"\n"), 81},
		"tabbed comments":  {strings.ReplaceAll(full, "\n", "\n\t# note\n"), 9},
		"tab before #":     {strings.ReplaceAll(full, "\n", "\t# note\n"), 5},
		"tab after colon":  {strings.NewReplacer("Dir: ", "Dir:\t", "profile: ", "profile:\t", "- api", "-\tapi").Replace(full), 5},
		"Latin-1 comment":  {"# caf\xe9\n" + full, 6},
		"markers":          {"---\n" + full + "...\n", 6},
		"empty documents":  {"---\n---\n" + full + "---\n# nothing\n", 7},
		"directive":        {"%YAML 1.1\n---\n" + full, 7},
		"long comment":     {strings.Repeat("# [[[[ a note\n", 50_000) + full, 50_005},
		"flush list items": {strings.ReplaceAll(full, "  - ", "- "), 5},
		"JSON":             {string(asJSON), 1},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := loadText(t, test.text)
			must(t, err)
			equal(t, got.Spec, fullSpec())
			equal(t, got.Warnings, nil)
			equal(t, got.Origin("dataDir"), fmt.Sprint("config.yaml:", test.line))
		})
	}
}

func TestEmptyMeansUnset(t *testing.T) {
	for _, text := range []string{
		"", "\n\n", "# nothing", "---\n", "---\n...\n", "{}", "null", "\ufeff", header,
		header + "  dataDir:\n  profile: ~\n  podCIDR: ''\n  tlsSANs: null\n  disable: [~, '']\n  nodeLabels: []\n  kubeconfig:\n  etcd: {}",
	} {
		got, err := loadText(t, text)
		must(t, err)
		equal(t, got.Spec, defaults())
	}
}

func TestModeIsAlwaysOctal(t *testing.T) {
	for text, want := range map[string]v1.FileMode{"0640": 0o640, `"0640"`: 0o640, "640": 0o640, "0o640": 0o640, "": 0o600} {
		got, err := loadText(t, header+"  kubeconfig:\n    path: /k\n    mode: "+text)
		must(t, err)
		equal(t, got.Spec.Kubeconfig.Mode, want)

		bare := strings.Trim(text, `"`)
		enter(t, nil)
		for _, src := range []Sources{
			{Env: []string{"KEELSON_KUBECONFIG_PATH=/k", "KEELSON_KUBECONFIG_MODE=" + bare}},
			{Flags: flags{"kubeconfig-path": {"/k"}, "kubeconfig-mode": {bare}}},
		} {
			got, err := loadHere(src)
			must(t, err)
			equal(t, got.Spec.Kubeconfig.Mode, want)
		}
	}
}

func TestScalarsKeepTheirText(t *testing.T) {
	for _, text := range strings.Fields("1.10 007 1e3 true True no off 0x1F 0o17 0b11 1_000 2024-01-02 NaN 99999999999999999999999") {
		got, err := loadText(t, header+fmt.Sprintf("  nodeLabels:\n    %s: %[1]s\n  kubeconfig: {path: /k, group: %.9s}", text, text))
		must(t, err)
		equal(t, got.Spec.NodeLabels, map[string]string{text: text})
		equal(t, got.Spec.Kubeconfig.Group, fmt.Sprintf("%.9s", text))
	}
}

func TestYAMLFeatures(t *testing.T) {
	got, err := loadText(t, header+`  nodeName: &name !!str 007a
  tlsSANs: [*name]
  nodeLabels:
    own: mine
    <<: [{own: first, a: first}, {a: second, b: *name}]
    ? explicit
    : !!str null
    skipped:
  apiServer: &loud
    extraArgs:
      - >
        v=4
  scheduler: *loud
  kubelet:
    <<: *loud
  etcd:
    <<: *loud
    extraArgs: log-level=debug
`)
	must(t, err)
	want := defaults()
	want.NodeName, want.TLSSANs = "007a", []string{"007a"}
	want.NodeLabels = map[string]string{"own": "mine", "a": "first", "b": "007a", "explicit": "null"}
	want.APIServer.ExtraArgs = []string{"--v=4"}
	want.Scheduler, want.Kubelet = want.APIServer, want.APIServer
	want.Etcd.ExtraArgs = []string{"--log-level=debug"}
	equal(t, got.Spec, want)
	equal(t, got.Warnings, []string{`config.yaml:11: nodeLabels "skipped" has no value and is skipped; write "" for an empty one`})
}

func TestFileFaults(t *testing.T) {
	const check = "; check the indentation, the quotes and the space after ':', here and just above"
	for _, test := range []struct{ text, want string }{
		{header + "  clusterDomian: a", `4: unknown key "clusterDomian"; did you mean "clusterDomain"?`},
		{header + "  NodeIp: a", `4: unknown key "NodeIp"; did you mean "nodeIP"?`},
		{header + "  node-name: a", `4: unknown key "node-name"; did you mean "nodeName"?`},
		{header + "  cluster-cidr: a", `4: unknown key "cluster-cidr"; did you mean "podCIDR"?`},
		{header + "  kube-apiserver-arg: a", `4: unknown key "kube-apiserver-arg"; did you mean "extraArgs" under "spec.apiServer"?`},
		{header + "  kubeconfig.mode: 640", `4: unknown key "kubeconfig.mode"; did you mean "mode" under "spec.kubeconfig"?`},
		{header + "  etcd:\n    extraArg: a", `5: unknown key "extraArg"; did you mean "extraArgs"?`},
		{header + "  kubeconfig:\n    owner: a", `5: unknown key "owner"; the keys under "spec.kubeconfig" are: path, mode, group`},
		{header + "tls-san: a", `4: unknown key "tls-san"; did you mean "tlsSANs" under "spec"?`},
		{header + "write-kubeconfig-mode: 644", `4: unknown key "write-kubeconfig-mode"; did you mean "mode" under "spec.kubeconfig"?`},
		{header + "metadata: {}", `4: unknown key "metadata"; the keys at the top level are: apiVersion, kind, spec`},
		{header + "nodeName: a", `4: key "nodeName" is in the wrong place; it belongs under "spec"`},
		{header + "  kind: Config", `4: key "kind" is in the wrong place; it belongs at the top level`},
		{header + "  extraArgs: a", `4: key "extraArgs" is in the wrong place; move it under "spec.apiServer" or another component`},

		{header + "  nodeName: a\n  'nodeName': a", `5: key "nodeName" is repeated from line 4; keep one of them`},
		{header + "spec:", `4: key "spec" is repeated from line 3; keep one of them`},
		{header + "  nodeLabels: {a: b,\n    a: c}", `5: key "a" is repeated from line 4; keep one of them`},
		{header + "\tnodeName: a", `4: the line is indented with a tab; indent with spaces`},
		{header + "  disable:\n  \t- a", `5: the line is indented with a tab; indent with spaces`},
		{header + "\u00a0 nodeName: a", `4: the line has a no-break space, as text from a web page may; type a plain one`},
		{header + "  dataDir: /a\tb", `4: dataDir "/a\tb" contains a line break, tab or other control character; remove it`},
		{header + "  nodeName:a\n  profile: edge", `4: a key needs a space after its ':'; add one`},
		{header + "  nodeName:\u00a0a\n  profile: edge", `4: the line has a no-break space, as text from a web page may; type a plain one`},
		{header + "```", `4: a Markdown fence is not YAML; remove the line`},
		{header + "  nodeName: \"a\n", `4: not valid YAML: found unexpected end of stream` + check},
		{header + "  nodeName: a\n profile: edge", `5: not valid YAML: did not find expected key` + check},
		{header + "  dataDir: /caf\xe9", "4: a key or value is not text in UTF-8; save the file in that encoding"},
		{"a\x00p\x00", `1: the line has a control character; save the file as text in UTF-8, or write an escape such as "\e" in double quotes`},
		{header + "---\nspec:", `5: a second YAML document starts here; join it to the first, or move it to a file of its own`},
		{header + "---\n---\nspec:", `6: a second YAML document starts here; join it to the first, or move it to a file of its own`},
		{header + "...\nspec:", `5: a second YAML document starts here; join it to the first, or move it to a file of its own`},

		{"kind: Config", `1: apiVersion is missing; add "apiVersion: keelson.dev/v1" at the top`},
		{"kind: Config\napiVersion: v1", `2: apiVersion is "v1"; write "apiVersion: keelson.dev/v1"`},
		{"- a", `1: the file holds a list, not keys; write "key: value" lines, starting with "apiVersion: keelson.dev/v1"`},
		{header + "  nodeName: [a]", `4: nodeName holds a list; write a single value`},
		{header + "  kubeconfig: /k", `4: kubeconfig holds a single value; put keys under it, such as "path: ..."`},
		{header + "  etcd:\n    extraArgs:\n      a: b", `5: etcd.extraArgs holds a mapping; write a list, with "- " before each item`},
		{header + "  tlsSANs:\n  - a: b", `5: tlsSANs item 1 is a mapping; write a single value, in quotes if it holds ':' or brackets`},
		{header + "  nodeLabels: [a=b]", `4: nodeLabels holds a list; put a "name: value" line under it for each label`},
		{header + "  nodeLabels: {a: [b]}", `4: nodeLabels "a" holds a list; write a single value`},
		{header + "  tlsSANs: a,b", `4: tlsSANs "a,b" is not one name; give each name an item of its own`},
		{header + "  kubelet:\n    extraArgs: [--node-labels=a=b,c=d]", `5: kubelet.extraArgs item 2 may be the rest of the one before; ` +
			`put quotes around an argument that holds a comma, or a space after a comma between arguments`},
		{header + "  tlsSANs:\n  - *.example.com",
			`5: an alias has no anchor above it; put quotes around a value that starts with '*', as in "*.example.com"`},
		{header + "  tlsSANs: &a [*a]", `4: an alias is inside its own anchor; write the value out`},
		{header + "  <<: a", `4: "<<" can merge only mappings; give it an alias of one`},
		{header + "  nodeName: !env NAME", `4: this YAML tag is not supported; remove it, or put quotes around a value that starts with '!'`},
	} {
		t.Run("", func(t *testing.T) {
			_, err := loadText(t, test.text)
			wantFaults(t, err, "config.yaml:"+test.want)
		})
	}
}

func TestLimits(t *testing.T) {
	const (
		deep = ": nested more than 100 levels deep; check the brackets, indentation and aliases"
		many = ": more than 20000 keys and values, with aliases written out; split the file, or check that it is the right one"
	)
	fill := func(unit string) string { return strings.Repeat(unit, maxFileSize/len(unit)) }
	laughs, stairs := "a0: &a0 [x, x]\n", ""
	for i := range 140 {
		laughs += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
		stairs += strings.Repeat(" ", i) + "a:\n"
	}
	half := strings.Repeat("a", maxFileSize/2)
	for name, test := range map[string]struct{ text, want string }{
		"size":          {fill("#") + "\n", ": cannot read the file: it is larger than 1 MiB; check that this is the right file"},
		"brackets":      {fill("["), ":1" + deep},
		"braces":        {fill("{a: "), ":1" + deep},
		"dashes":        {fill("- "), ":1" + deep},
		"explicit keys": {fill("? "), ":1" + deep},
		"indentation":   {stairs, ":101" + deep},
		"keys":          {fill("a: b\n"), ":10000" + many},
		"items":         {fill("-\n"), ":20000" + many},
		"JSON":          {"[" + strings.Repeat("1,", 400_000) + "1]", ":1" + many},
		"documents":     {fill("---\n"), ":20002" + many},
		"long key":      {header + "  ? " + half + "\n  : a", `:4: unknown key "` + half[:maxQuoted] + `..."; the keys under "spec" are: ` + strings.Join(namesUnder(keyTable(Names{}), "spec"), ", ")},
		"alias bomb":    {laughs, ":13" + many},
		"alias of text": {"a: &a " + half + "\nb: *a", ":2: aliases make the file larger than 1 MiB; use fewer of them"},
		"blank lines": {
			header + "  nodeName: |\n    " + half + strings.Repeat("\n", 400_000),
			`:4: nodeName "` + half[:maxQuoted] + `..." is too long for the Node's hostname label; use at most 63 characters`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := loadText(t, test.text)
			wantFaults(t, err, "config.yaml"+test.want)
		})
	}
}

func TestBlocksKeepEveryByte(t *testing.T) {
	text, err := os.ReadFile("testdata/blocks.yaml")
	must(t, err)
	got, err := loadText(t, string(text))
	must(t, err)
	equal[any](t, got.Spec.Stacks["coredns"].Patches[0]["data"], map[string]any{
		"spaces": "name = \nb  \n", "tab": "example.org {\n\tforward . 192.0.2.2\n}\n", "blanks": "a\n\n\n\n\n\n\n\n\nb\n",
	})
}

func TestAColonInAFlowList(t *testing.T) {
	got, err := loadText(t, header+"  kubeProxy: {extraArgs: [metrics-bind-address=0.0.0.0:10249]}\n")
	must(t, err)
	equal(t, got.Spec.KubeProxy.ExtraArgs, []string{"--metrics-bind-address=0.0.0.0:10249"})
}
