package inputs

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/defaults"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load reads a config from words such as "pod-cidr=10.1.0.0/16".
func load(t *testing.T, words string) *config.Loaded {
	t.Helper()
	sources := config.Sources{Path: filepath.Join(t.TempDir(), "empty.yaml"), Flags: map[string][]string{}, Names: config.Names{Stacks: []string{"coredns"}}}
	must(t, os.WriteFile(sources.Path, nil, 0o600))
	for word := range strings.FieldsSeq(words) {
		flag, value, _ := strings.Cut(word, "=")
		sources.Flags[flag] = []string{value}
	}
	loaded, err := config.Load(sources)
	must(t, err)
	return loaded
}

func said(problems health.Problems) (text string) {
	for _, p := range problems {
		text += fmt.Sprintf("%s %s: %s", p.Severity, p.Code, p.Message)
	}
	return text
}

func TestOnlyANewClusterTakesTheBuildsDefaults(t *testing.T) {
	build := func(profile, pods string) Build {
		return Build{Defaults: defaults.Defaults{Changeable: clusterinfo.Settings{"profile": profile, "disable": "coredns"}, Fixed: clusterinfo.Settings{"podCIDR": pods}}}
	}
	first, later := build("first", "10.8.0.0/16"), build("later", "10.9.0.0/16")
	created, err := fixedOfNewCluster(first, load(t, ""))
	must(t, err)
	// The defaults reach a later start, a joining node and a snapshot as JSON.
	text, err := json.Marshal(created)
	must(t, err)
	var fixed clusterinfo.Fixed
	must(t, json.Unmarshal(text, &fixed))

	for name, c := range map[string]struct {
		build        Build
		stored       *nodestate.Record
		visit        *nodeapi.Visit
		config, want string
	}{
		"a new cluster":                   {build: first, want: "first 10.8.0.0/16 [coredns]"},
		"a new cluster with a config":     {build: first, config: "profile=default pod-cidr=10.7.0.0/16 disable=[]", want: "default 10.7.0.0/16 []"},
		"after an upgrade":                {build: later, stored: &nodestate.Record{Fixed: fixed}, want: "first 10.8.0.0/16 [coredns]"},
		"a change of the config":          {build: later, stored: &nodestate.Record{Fixed: fixed}, config: "profile=default", want: "default 10.8.0.0/16 [coredns]"},
		"a later build joins":             {build: later, visit: &nodeapi.Visit{Description: nodeapi.Description{Fixed: fixed}}, want: "first 10.8.0.0/16 [coredns]"},
		"a cluster from before a default": {build: later, stored: &nodestate.Record{Fixed: nodestate.FixedBy(load(t, "").Spec)}, want: "default 10.42.0.0/16 []"},
	} {
		in := &Inputs{Config: load(t, c.config), Build: c.build, Memory: trial.Open(filepath.Join(t.TempDir(), "none"))}
		in.inherit(c.stored, clusterinfo.Server, c.visit)
		if got := fmt.Sprintf("%s %s %s%s", in.Spec.Profile, in.Spec.PodCIDR, in.Spec.Disable, said(in.Problems)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestInherit(t *testing.T) {
	const (
		server, agent      = clusterinfo.Server, clusterinfo.Agent
		inherited, pending = "10.50.0.0/16 [coredns]", "disable is network-policy here (--disable), and coredns in the cluster"
	)
	fixed, settings := nodestate.FixedBy(load(t, "pod-cidr=10.50.0.0/16").Spec), clusterinfo.Settings{"disable": "coredns"}
	view := clusterinfo.View{Settings: settings, Servers: []clusterinfo.Peer{
		{Name: "setter", Declared: settings}, {Name: "silent"}, {Name: "outdated", Declared: clusterinfo.Settings{"disable": "network-policy"}},
	}}
	for _, test := range []struct {
		role                       clusterinfo.Role
		who, config, want, problem string
	}{
		{server, "first", "pod-cidr=10.60.0.0/16 disable=coredns", "10.60.0.0/16 [coredns]", ""},
		{agent, "outside", "server=a pod-cidr=fd42::/56", "10.42.0.0/16 []", ""},
		{server, "visitor", "server=a", inherited, ""},
		{server, "visitor", "server=a disable=network-policy", inherited, "error setting-conflict: " + pending},
		{agent, "visitor", "pod-cidr=10.42.0.0/16", inherited, "error setting-conflict: podCIDR is 10.42.0.0/16 here (--pod-cidr), and 10.50.0.0/16 in the cluster"},
		{server, "silent", "", inherited, ""},
		{server, "silent", "disable=network-policy", "10.50.0.0/16 [network-policy]", ""},
		{server, "setter", "disable=[]", "10.50.0.0/16 []", ""},
		{server, "outdated", "disable=network-policy", inherited, "warning setting-conflict: " + pending + ", which applies"},
		{agent, "agent", "disable=network-policy", inherited, "warning setting-conflict: " + pending + ", which applies"},
		{server, "silent", "cluster-domain=k8s", inherited, "error fixed-at-first-boot: clusterDomain is k8s, but it was cluster.local at the cluster's first boot and cannot change"},
		{server, "silent", "pod-cidr=10.1.0.0/16", inherited, "error fixed-at-first-boot: podCIDR is 10.1.0.0/16, but it was 10.50.0.0/16 at the cluster's first boot and cannot change"},
	} {
		in := &Inputs{Config: load(t, test.config), Memory: new(trial.Memory), Outside: test.who == "outside" || test.who == "visitor"}
		switch test.who {
		case "first", "outside":
			in.inherit(nil, test.role, nil)
		case "visitor":
			in.inherit(nil, test.role, &nodeapi.Visit{Description: nodeapi.Description{Fixed: fixed, View: view.Public()}})
		default:
			in.View, in.Record = view, nodestate.Record{Role: test.role, NodeName: test.who, Fixed: fixed}
			in.inherit(&in.Record, test.role, nil)
			changed := clusterinfo.View{Settings: clusterinfo.Settings{"disable": "coredns", "profile": "other"}, Servers: view.Servers}
			if !in.PlannedFor(view) || in.PlannedFor(changed) {
				t.Errorf("%+v: it would plan again for nothing, or miss a change", test)
			}
		}
		if got := fmt.Sprintf("%s %s", in.Spec.PodCIDR, in.Spec.Disable); got != test.want || said(in.Problems) != test.problem {
			t.Errorf("%+v: got %s and %q", test, got, said(in.Problems))
		}
	}
}

func TestTokensInTheConfig(t *testing.T) {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	const chosen, failure = " token=correct-horse-battery", "error join-settings: "
	var (
		pin          = token.Pin(secrets.CA())
		ours, theirs = " token=" + token.New(clusterinfo.Server, pin).Text(), " token=" + token.New(clusterinfo.Server, "other").Text()
		gone         = "token-file=" + filepath.Join(t.TempDir(), "gone")
		joined       = nodestate.Join{CA: string(pki.PEM(secrets.CA())), Enrolled: true}
		first, blank = nodestate.Record{Role: clusterinfo.Server, Created: true}, nodestate.Record{Role: clusterinfo.Server}
		agent        = nodestate.Record{Role: clusterinfo.Agent, Join: joined}
	)
	for _, test := range []struct {
		record       nodestate.Record
		outside      bool
		config, want string
	}{
		{blank, false, "", ""},
		{blank, false, chosen, ""},
		{blank, false, ours, failure + "the token is for joining a cluster, and no server is named"},
		{blank, false, gone, failure + "--token-file: cannot read tokenFile"},
		{blank, true, "server=a" + theirs, ""},
		{blank, true, "server=a", failure + "to join, a server needs both a server and a token"},
		{blank, true, "server=a " + gone, failure + "--token-file: cannot read tokenFile"},
		{blank, true, ours, failure + "this host has begun to join a cluster, and will not start one of its own"},
		{agent, true, ours, failure + "to join, an agent needs both a server and a token"},
		{agent, false, "", ""},
		{agent, false, "server=a " + gone, ""},
		{agent, false, "server=a" + ours, ""},
		{agent, false, "server=a" + theirs, failure + "the token is for another cluster than the one that this host is in"},
		{first, false, "server=a" + theirs, failure + "the token is for another cluster than the one that this host is in"},
		{first, false, "server=a" + chosen, "warning own-cluster: server is set, and this host runs a cluster of its own"},
		{first, false, gone, "warning token-file: --token-file: cannot read tokenFile"},
		{first, false, "agent-" + gone, "warning token-file: --agent-token-file: cannot read agentTokenFile"},
		{blank, false, "agent-" + gone, failure + "--agent-token-file: cannot read agentTokenFile"},
	} {
		in := &Inputs{Config: load(t, test.config), Record: test.record, Outside: test.outside}
		in.Spec = in.Config.Spec
		got := said(checkTokens(in, map[bool]*pki.Secrets{true: secrets}[test.record.Created])) + said(in.Problems)
		if !strings.HasPrefix(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%q, outside %t: got %q, want %q", test.config, test.outside, got, test.want)
		}
	}

	for words, want := range map[string]string{ours: "", chosen + " agent-token=for-agents-and-no-others": `"agent" ""`} {
		entries, err := (&Inputs{Config: load(t, words)}).ChosenTokens(secrets.CA())
		must(t, err)
		var roles []string
		for _, entry := range entries {
			roles = append(roles, fmt.Sprintf("%q", entry.Role))
		}
		if got := strings.Join(roles, " "); got != want {
			t.Errorf("%s: the cluster would accept tokens for %s", words, got)
		}
	}
}
