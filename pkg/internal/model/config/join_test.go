package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/token"
)

const chosenToken = "correct-horse-battery"

func generatedToken() (text, secret string) {
	text = token.New(clusterinfo.Agent, strings.Repeat("a", 52)).Text()
	return text, strings.Split(text, ".")[3]
}

func TestHowATokenFileIsSavedDoesNotMatter(t *testing.T) {
	enter(t, nil)
	path, err := filepath.Abs("token")
	must(t, err)
	loaded, err := loadHere(Sources{Flags: flags{"token-file": {path}}})
	must(t, err)
	generated, _ := generatedToken()
	for _, text := range []string{generated, chosenToken} {
		spaced := strings.Join(strings.Split(text+"\r\n", ""), "\x00")
		for _, content := range []string{text, text + "\n", "\ufeff" + text + "\r\n", "\n " + text + " \n\n", "\xff\xfe" + spaced + "\x00", "\xfe\xff\x00" + spaced} {
			must(t, os.WriteFile(path, []byte(content), 0o600))
			if got, err := loaded.Token(); err != nil || got.Text() != text {
				t.Errorf("%q: %v", content, err)
			}
		}
	}
	for content, want := range map[string]string{"": "is too short", generated[:90]: "is cut short", "token: " + generated: "has other text before"} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		if _, err := loaded.Token(); !strings.HasPrefix(fmt.Sprint(err), "--token-file: the token in "+quote(path)+" "+want) {
			t.Errorf("%q: got %v", content, err)
		}
	}
	must(t, os.Remove(path))
	_, err = loaded.Token()
	wantFaults(t, err, "--token-file: cannot read tokenFile "+quote(path)+": it does not exist, or is a link to nothing; create it or correct the path. "+
		"To join a cluster, put a token from `keelson token create` there")
}

func TestAChosenTokenKeepsItsText(t *testing.T) {
	for _, text := range strings.Fields("0000000000000007 1234567890123e45 0x00000000000000ff 2024-01-02T03:04:05Z") {
		got, err := loadText(t, header+"  token: "+text)
		must(t, err)
		equal(t, got.Spec.Token, text)
	}
}

func TestAnAgentTokenIsChosenAndLetsNoServerIn(t *testing.T) {
	generated, _ := generatedToken()
	for text, want := range map[string]string{
		chosenToken: "the agent token is the same as the token, which lets servers join too; choose another",
		generated:   "the agent token is one that `keelson token create` made, which works without this key; remove it, or choose your own",
	} {
		enter(t, files{"token": text + "\n"})
		_, err := loadHere(Sources{Flags: flags{"token": {chosenToken}, "agent-token": {text}}})
		wantFaults(t, err, "--agent-token: "+want)

		path, _ := filepath.Abs("token")
		loaded, err := loadHere(Sources{Flags: flags{"token": {chosenToken}, "agent-token-file": {path}}})
		must(t, err)
		_, err = loaded.AgentToken()
		wantFaults(t, err, "--agent-token-file: "+want)
	}
}

func TestAMisplacedTokenIsRefusedAndNotShown(t *testing.T) {
	generated, secret := generatedToken()
	silent := func(_ *Loaded, err error) {
		t.Helper()
		if err == nil || strings.Contains(err.Error(), secret[:10]) || strings.Contains(err.Error(), chosenToken) {
			t.Errorf("want an error without the secret, got %v", err)
		}
	}
	for _, form := range []string{"%", "%: a", "token:%", "tokn: %", "token: [%]", "token: '%", "token: *%", "token: % x", "token: %\n    x", "token=%", "vip: {token: %}"} {
		silent(loadText(t, header+"  "+strings.ReplaceAll(form, "%", generated)))
	}
	silent(loadText(t, generated))
	enter(t, nil)
	for _, f := range Flags() {
		if f.Key != "token" {
			silent(loadHere(Sources{Flags: flags{f.Name: {generated}}}))
		}
		if strings.Contains(f.Name, "token") {
			silent(loadHere(Sources{Env: []string{f.Env + "=" + chosenToken + " x"}}))
		}
	}
}

func TestWhatAnAgentMaySet(t *testing.T) {
	enter(t, nil)
	for want, given := range map[string]flags{
		"--tls-san: tlsSANs applies only to a server; remove it from this agent's config":        {"tls-san": {"a"}},
		"--agent-token: agentToken applies only to a server; remove it from this agent's config": {"agent-token": {chosenToken}},
		"--node-label: Kubernetes does not let an agent give itself the label node-role.kubernetes.io/edge; set it with `kubectl label node` on a server": {
			"node-label": {"node-role.kubernetes.io/edge=,topology.kubernetes.io/zone=a,node.kubernetes.io/a=b,k8s.io=a,myk8s.io/a=b"},
		},
	} {
		_, err := loadHere(Sources{Flags: given, Agent: true})
		wantFaults(t, err, want)
	}
}

func TestAJoinerIsNotJudgedByRangesThatItInherits(t *testing.T) {
	enter(t, nil)
	for _, src := range []Sources{{Agent: true}, {Env: []string{"KEELSON_SERVER=a"}}} {
		src.Flags = flags{"node-ip": {"10.43.0.5"}, "pod-cidr": {"fd42::/56"}}
		_, err := loadHere(src)
		must(t, err)
	}
}

func TestInherit(t *testing.T) {
	enter(t, nil)
	decided := clusterinfo.Fixed{ClusterDomain: "k8s", FlannelBackend: "host-gw", PodCIDR: clusterinfo.MustRanges("fd42::/56"), ServiceCIDR: clusterinfo.MustRanges("fd43::/112")}
	want := defaults()
	want.Server, want.ClusterDomain, want.Flannel.Backend, want.PodCIDR, want.ServiceCIDR = "https://a:9345", "k8s", "host-gw", "fd42::/56", "fd43::/112"
	want.ClusterDNS = "fd43::a"
	want.Disable, want.Enable, want.VIP.Pool, want.RoutedNetworks = []string{"coredns", "metrics"}, []string{}, []string{}, []string{}
	for _, test := range []struct{ flag, text, declared, conflict string }{
		{"pod-cidr", "", "", ""},
		{"pod-cidr", "FD42:0::/56", "", ""},
		{"pod-cidr", "10.42.0.0/16", "", "podCIDR is 10.42.0.0/16 here (--pod-cidr), and fd42::/56 in the cluster, fixed"},
		{"profile", "default", "profile:default", ""},
		{"disable", "metrics,coredns", "disable:metrics,coredns", ""},
		{"disable", "[]", "disable:", "disable is empty here (--disable), and coredns,metrics in the cluster"},
		{"vip-address", "fd00::1", "vip.address:fd00::1", "vip.address is fd00::1 here (--vip-address), and not set in the cluster"},
	} {
		loaded, err := loadHere(Sources{Flags: flags{"server": {"a"}, test.flag: {test.text}}})
		must(t, err)
		spec, conflicts := loaded.Inherit(decided, clusterinfo.Settings{"disable": "coredns,metrics", "ofALaterBuild": "x", "nodeName": "x"})
		equal(t, spec, want)
		equal(t, fmt.Sprint(loaded.Declared()), "map["+test.declared+"]")
		said := ""
		for _, conflict := range conflicts {
			said += conflict.String() + map[bool]string{true: ", fixed"}[conflict.Fixed]
		}
		equal(t, said, test.conflict)
	}
}
