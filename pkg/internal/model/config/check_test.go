package config

import (
	"slices"
	"strings"
	"testing"
)

func flagNamed(name string) Flag {
	all := Flags()
	return all[slices.IndexFunc(all, func(f Flag) bool { return f.Name == name })]
}

func TestValuesBecomeCanonical(t *testing.T) {
	enter(t, nil)
	for _, test := range []struct {
		flag, text string
		want       any
	}{
		{"data-dir", "/mnt//my disk/./k/", "/mnt/my disk/k"},
		{"data-dir", "/var/lib/kubelet2", "/var/lib/kubelet2"},
		{"data-dir", "/tmp/k", "/tmp/k"},
		{"tls-san", "API.Example.com., api.example.com,*.a.b,2001:DB8:0::1,", []string{"api.example.com", "*.a.b", "2001:db8::1"}},
		{"node-ip", "2001:DB8:0::1, 192.0.2.1", "2001:db8::1,192.0.2.1"},
		{"server", "One.Example", "https://one.example:9345"},
		{"server", "HTTPS://[2001:DB8::1]:443/", "https://[2001:db8::1]:443"},
		{"vip-pool", "192.0.2.1 -\u00a0192.0.2.9, fd00::/120", []string{"192.0.2.1-192.0.2.9", "fd00::/120"}},
		{"disable", "coredns,coredns", []string{"coredns"}},
		{"service-cidr", "10.43.0.0/27", "10.43.0.0/27"},
		{"pod-cidr", "11.0.0.0/8", "11.0.0.0/8"},
		{"pod-cidr", "10.42.7.0/24", "10.42.7.0/24"},
		{"kubelet-arg", "a=b=c, d", []string{"--a=b=c, d"}},
		{"kubelet-arg", "--a=", []string{"--a="}},
		{"kubelet-arg", "--max_pods=a_b", []string{"--max-pods=a_b"}},
		{"kubelet-arg", `[--a, a=1, "a=b c"]`, []string{"--a", "--a=1", "--a=b c"}},
	} {
		got, err := loadHere(Sources{Flags: flags{test.flag: {test.text}}})
		must(t, err)
		settings := got.Settings()
		i := slices.IndexFunc(settings, func(s Setting) bool { return s.Key == flagNamed(test.flag).Key })
		equal(t, settings[i].Value, test.want)
	}
}

func TestWrongValuesAreRefusedAlikeEverywhere(t *testing.T) {
	const (
		system   = "is a system directory; give Keelson one of its own, such as /var/lib/keelson"
		taken    = ", which has another use; choose a directory such as /var/lib/keelson"
		mount    = "contains ':' or ',', which mount options and PATH cannot hold; choose a path without them"
		name     = "is not a valid name; use lower-case letters, digits, '-' and '.', with a letter or digit at each end"
		unicast  = "is not a routable unicast address; use an address of a network interface"
		san      = "is not a DNS name or an IP address; write one such as api.example.com or 192.168.1.10, with no scheme or port"
		twice    = "has two of one family; give at most one for IPv4 and one for IPv6"
		server   = "; write https://HOST:9345, with an IPv6 address in brackets"
		mode     = "is not a file mode; write octal digits up to 0777, such as 0640"
		argument = "is not an argument; write --name=value, name=value or --name, with the name in lower case"
	)
	for _, test := range []struct{ flag, text, want string }{
		{"data-dir", "data", `is not an absolute path; start it with "/"`},
		{"data-dir", "~/k", `is not an absolute path; "~" and variables are not expanded, so write it out from "/"`},
		{"data-dir", "/", system},
		{"data-dir", "/var/lib/", system},
		{"data-dir", "/srv/../etc", system},
		{"data-dir", "/dev/shm/k", "is within /dev" + taken},
		{"data-dir", "/var/lib/kubelet", "is within /var/lib/kubelet" + taken},
		{"data-dir", "/a:b", mount},
		{"data-dir", "/a,b", mount},
		{"data-dir", "/a\nb", "contains a line break, tab or other control character; remove it"},
		{"node-name", "Edge-01", `is not a valid name; write "edge-01"`},
		{"node-name", "edge_01", name},
		{"node-name", strings.Repeat("a", 64), "is too long for the Node's hostname label; use at most 63 characters"},
		{"node-ip", "10.0.0.1/24", "is not an IP address; write one address, such as 192.168.1.10"},
		{"node-ip", "fe80::1", unicast},
		{"node-ip", "::ffff:192.0.2.1", unicast},
		{"node-ip", "192.0.2.1,192.0.2.2", twice},
		{"server", "http://a", "is not a server's address" + server},
		{"server", "a/v1", "is not a server's address" + server},
		{"server", "fd00::1", "is not a server's address" + server},
		{"server", "a:65536", "is not a server's address" + server},
		{"server", "https://a:6443", "has the port of the Kubernetes API, which nodes do not join by" + server},
		{"flannel-backend", "hostgw", `is not a backend; did you mean "host-gw"?`},
		{"vip-address", "192.0.2.1/24", "is not an IP address; write one address, such as 192.168.1.10"},
		{"vip-pool", "192.0.2.1-9", "is not a range of unicast addresses; write 192.168.1.200, 192.168.1.200-192.168.1.220 or 192.168.1.208/28"},
		{"vip-interface", "eth0:1", "is not the name of a link; write one that `ip link` lists, such as eth0"},
		{"vip-image", "https://a/b", "is not an image's name; write one such as registry.example.com/kube-vip:v1"},
		{"node-ip", "127.0.0.1", "is a loopback address, which Pods and other nodes cannot reach; use an address of a network interface"},
		{"node-ip", "0.0.0.0", unicast},
		{"node-ip", "224.0.0.1", unicast},
		{"tls-san", "https://a:6443", san},
		{"tls-san", "10.0.0.256", san},
		{"tls-san", "a.*.b", san},
		{"profile", "big", "is not a profile; choose from: default, edge"},
		{"disable", "core-dns", `is not a stack; did you mean "coredns"?`},
		{"cluster-domain", "cluster.local.", `is not a valid name; write "cluster.local"`},
		{"service-cidr", "10.0.0.0/11", "has the wrong size; use from /12 to /27 for IPv4"},
		{"service-cidr", "10.0.0.0/28", "has the wrong size; use from /12 to /27 for IPv4"},
		{"pod-cidr", "10.0.0.0/7", "has the wrong size; use from /8 to /24 for IPv4"},
		{"pod-cidr", "10.0.0.0/25", "has the wrong size; use from /8 to /24 for IPv4"},
		{"pod-cidr", "10.42.0.1/16", `has host bits set; write "10.42.0.0/16"`},
		{"pod-cidr", "10.42.0.0", "is not an address range; write one such as 10.50.0.0/16 or fd00:50::/56"},
		{"pod-cidr", "fd00::/65", "has the wrong size; use from /48 to /64 for IPv6"},
		{"pod-cidr", "fd00::/56,fd01::/56", twice},
		{"service-cidr", "10.43.0.0/16,fd00::/56", "has the wrong size; use from /64 to /123 for IPv6"},
		{"pod-cidr", "127.0.0.0/16", "is not a routable unicast range; use a private one, such as 10.50.0.0/16"},
		{"resolv-conf", "resolv.conf", `is not an absolute path; start it with "/"`},
		{"kubeconfig-path", "/home/ops/", "names a directory; add the file's name"},
		{"kubeconfig-mode", "0648", mode},
		{"kubeconfig-mode", "1777", mode},
		{"kubeconfig-group", "ops:ops", "is not a group; write one group's name or number"},
		{"kubeconfig-group", "4294967295", "is too large for a group id; write the group's name or number"},
		{"etcd-arg", "bare", argument},
		{"etcd-arg", "-v=2", argument},
		{"etcd-arg", "--=2", argument},
		{"etcd-arg", "Gate=true", argument},
	} {
		t.Run(test.flag, func(t *testing.T) {
			f := flagNamed(test.flag)
			want := f.Key + " " + quote(test.text) + " " + test.want
			if test.want == argument {
				want = f.Key + " item 1 " + test.want
			}
			line := f.Key + ": " + yamlScalar(test.text)
			if section, rest, nested := strings.Cut(f.Key, "."); nested {
				line = section + ": {" + rest + ": " + yamlScalar(test.text) + "}"
			}
			enter(t, files{"config.yaml": header + "  " + line, "config.yaml.d/a.yaml": "spec:\n  " + line})
			_, err := loadHere(Sources{Env: []string{f.Env + "=" + test.text}, Flags: flags{f.Name: {test.text}}})
			wantFaults(t, err, "config.yaml:4: "+want, "config.yaml.d/a.yaml:2: "+want, f.Env+": "+want, "--"+f.Name+": "+want)
		})
	}
}

func TestRulesAcrossKeys(t *testing.T) {
	enter(t, nil)
	for want, given := range map[string]flags{
		"--pod-cidr: podCIDR 10.0.0.0/8 (--pod-cidr) overlaps serviceCIDR 10.43.0.0/16 (default); move one of them": {
			"pod-cidr": {"10.0.0.0/8"},
		},
		"--service-cidr: podCIDR 10.42.0.0/16 (default) overlaps serviceCIDR 10.42.1.0/24 (--service-cidr); move one of them": {
			"service-cidr": {"10.42.1.0/24"},
		},
		`--pod-cidr: podCIDR "10.9.0.1/16" has host bits set; write "10.9.0.0/16"`: {
			"pod-cidr": {"10.9.0.1/16"}, "service-cidr": {"10.42.0.0/16"},
		},
		"--node-ip: nodeIP 10.42.0.5 lies in podCIDR 10.42.0.0/16 (default); set podCIDR to a range that the host's network does not use": {
			"node-ip": {"10.42.0.5"},
		},
		"--pod-cidr: podCIDR fd42::/56,10.42.0.0/16 (--pod-cidr) and serviceCIDR 10.43.0.0/16,fd43::/112 (--service-cidr) differ in their families; " +
			"give both the same ones, in the same order": {
			"pod-cidr": {"fd42::/56,10.42.0.0/16"}, "service-cidr": {"10.43.0.0/16,fd43::/112"},
		},
		"--vip-pool: vip.pool 10.42.255.0-10.43.0.9 lies in serviceCIDR 10.43.0.0/16 (default); set serviceCIDR to a range that the host's network does not use": {
			"vip-pool": {"10.42.255.0-10.43.0.9"}, "pod-cidr": {"10.50.0.0/16"},
		},
		"--token: token is set, and so is tokenFile (--token-file); remove one of them": {
			"token": {chosenToken}, "token-file": {"/token"},
		},
		"--kubeconfig-mode: kubeconfig.mode applies only to a copy of the kubeconfig; set kubeconfig.path too, or remove it": {
			"kubeconfig-mode": {"600"},
		},
		"--kubeconfig-group: kubeconfig.group applies only to a copy of the kubeconfig; set kubeconfig.path too, or remove it": {
			"kubeconfig-group": {"ops"},
		},
		`--kubeconfig-path: kubeconfig.path "/etc/kubernetes/k" is within /etc/kubernetes, which Keelson manages; choose a path outside it`: {
			"kubeconfig-path": {"/etc/kubernetes/k"},
		},
		`--kubeconfig-path: kubeconfig.path "/data/k" is within /data, which Keelson manages; choose a path outside it`: {
			"kubeconfig-path": {"/x/../data/k"}, "data-dir": {"/data"},
		},
	} {
		_, err := loadHere(Sources{Flags: given})
		wantFaults(t, err, want)
	}
}

func TestLikelyMistakesWarn(t *testing.T) {
	got, err := loadText(t, header+"  kubeconfig: {path: /k, mode: 416}\n  etcd:\n    extraArgs:\n    - a=1\n      - b=2")
	must(t, err)
	equal(t, got.Warnings, []string{
		"config.yaml:7: etcd.extraArgs item 1 looks like several arguments but is passed as one; give each an item of its own",
		"config.yaml:4: kubeconfig.mode 0416 lets every user write to the admin kubeconfig's copy; the digits are octal, as in 0640",
	})
}
