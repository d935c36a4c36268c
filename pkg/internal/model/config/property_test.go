package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// randomSpec returns a valid, canonical spec, rich in text that YAML would like to read as something else.
func randomSpec(r *rand.Rand) v1.Spec {
	word := func() string {
		return pick(r, strings.Fields("1.10 007 1e3 true no null 0x1f y 0o7 2024-01-02 a a-b nan 1")...)
	}
	noise := func() string {
		var text strings.Builder
		for range r.IntN(6) {
			text.WriteString(pick(r, " ", "#", " #", `"`, "'", `\`, "[", "]", "{", "}", "&", "*", "!", "|", ">", "%", "@",
				"<<", "- ", "? ", "=", "~", "é", "船", "🚢", "\u00a0", "\u2028", "\ufeff", "\U000e0001", "a"))
		}
		return text.String()
	}
	args := func() (c v1.Component) {
		for range r.IntN(3) {
			c.ExtraArgs = append(c.ExtraArgs, "--"+word()+pick(r, "", "=", "="+noise()+pick(r, ",", ": ", ":", "")+noise()))
		}
		if r.IntN(2) == 0 {
			c.ExtraEnv = map[string]string{"A_" + fmt.Sprint(r.IntN(9)): noise() + pick(r, ",", ": ", "") + noise()}
		}
		return c
	}
	spec := v1.Spec{
		DataDir:        "/data/" + noise() + "d",
		NodeName:       pick(r, "", word()),
		NodeIP:         pick(r, "", fmt.Sprintf("192.168.%d.%d", r.IntN(256), r.IntN(256))),
		TLSSANs:        pick(r, nil, []string{word() + ".example"}, []string{"*." + word() + ".example", "::1", "10.0.0.1", "no"}),
		Profile:        pick(r, "default", "edge"),
		CNI:            "flannel",
		Operator:       pick(r, nil, new(true), new(false)),
		SELinux:        pick(r, nil, new(true), new(false)),
		Disable:        pick(r, nil, []string{"coredns"}, []string{"metrics", "coredns"}),
		ClusterDomain:  word(),
		ServiceCIDR:    fmt.Sprintf("172.16.0.0/%d", 12+r.IntN(16)),
		PodCIDR:        fmt.Sprintf("10.0.0.0/%d", 8+r.IntN(17)),
		Server:         pick(r, "", "https://"+word()+".example:9345", "https://[2001:db8::1]:443"),
		TokenFile:      pick(r, "", "/"+noise()+"t"),
		AgentTokenFile: pick(r, "", "/"+noise()+"a"),
		BalancerPort:   pick(r, 0, 7443), NodeTaints: pick(r, nil, []string{word() + ":NoSchedule", "a/b=" + word() + ":NoExecute"}),
		Flannel: v1.Flannel{Backend: pick(r, "vxlan", "host-gw")},
		VIP: pick(r, v1.VIP{}, v1.VIP{
			Address: pick(r, "192.0.2.1", "2001:db8::"), Pool: []string{"192.0.2.8/29", "2001:db8::1-2001:db8::9"}, Interface: word(), Image: "a:5000/b:" + word(),
		}),
		Registries:         v1.Registries{Fallback: pick(r, nil, new(true), new(false)), System: pick(r, "", "a:5000/"+word())},
		CredentialProvider: pick(r, v1.CredentialProvider{}, v1.CredentialProvider{Config: "/" + noise() + "c", BinDir: "/" + noise() + "b"}),
		ResolvConf:         pick(r, "", "/"+noise()+"r"),
		Kubeconfig: pick(r, v1.Kubeconfig{},
			v1.Kubeconfig{Path: "/k" + noise() + "k", Mode: v1.FileMode(1 + r.IntN(0o777)), Group: pick(r, "", word())}),
		APIServer: args(), ControllerManager: args(), Scheduler: args(), Kubelet: args(), KubeProxy: args(), Etcd: args(),
	}
	if r.IntN(2) == 0 {
		spec.NodeIP, spec.PodCIDR, spec.ServiceCIDR = "2001:db8:1::,192.168.0.1", "fd42::/56,"+spec.PodCIDR, "fd43::/112,"+spec.ServiceCIDR
	}
	if count := r.IntN(4); count > 0 {
		spec.NodeLabels = map[string]string{}
		for range count {
			spec.NodeLabels[pick(r, "", "example.com/")+word()] = pick(r, "", word(), strings.ToUpper(word()))
		}
	}
	return spec
}

func TestEverySourceCarriesEverySpec(t *testing.T) {
	enter(t, nil)
	for seed := range uint64(300) {
		want := randomSpec(rand.New(rand.NewPCG(seed, 1)))
		shown := &Loaded{Spec: want}
		asJSON, err := json.Marshal(v1.Config{APIVersion: v1.APIVersion, Kind: v1.Kind, Spec: want})
		must(t, err)
		must(t, os.WriteFile("shown.yaml", shown.YAML(), 0o600))
		must(t, os.WriteFile("json.yaml", asJSON, 0o600))

		given := flags{}
		var env []string
		for _, f := range Flags() {
			for _, s := range shown.Settings() {
				if label, found := strings.CutPrefix(s.Key, f.Key+"."); found {
					given[f.Name] = append(given[f.Name], fmt.Sprint(label, "=", s.Value))
				} else if text, ok := s.Value.(string); ok && s.Key == f.Key {
					given[f.Name] = []string{text}
				} else if items, ok := s.Value.([]string); ok && s.Key == f.Key {
					given[f.Name] = items
				}
			}
			value := strings.Join(given[f.Name], ",")
			if f.Repeatable && value != "" && (seed%2 == 0 || strings.HasSuffix(f.Name, "-arg") || strings.HasSuffix(f.Name, "-env")) {
				list, err := json.Marshal(given[f.Name])
				must(t, err)
				value = string(list)
			}
			env = append(env, f.Env+"="+value)
		}

		for _, src := range []Sources{{Path: "shown.yaml"}, {Path: "json.yaml"}, {Env: env}, {Flags: given}} {
			if got, err := loadHere(src); err != nil || !reflect.DeepEqual(got.Spec, want) {
				t.Fatalf("seed %d, %+v:\n got: %+v, %v\nwant: %+v", seed, src, got, err, want)
			}
		}
	}
}

func TestDamagedFilesGiveALocatedErrorOrAValidSpec(t *testing.T) {
	full := fullSample(t)
	located := regexp.MustCompile(`^config\.yaml:[1-9]\d*: \S`)
	pieces := append(strings.Fields(`[ ] { } : , # & * &a *a ! !!str !!map | > |- " ' \ % ? << <<: --- ... ~ \x \u`),
		" ", "\t", "\n", "\r", "- ", ": ", "? ", "\n  ", "\n---\n", "\x00", "\xff", "\xff\xfe")
	enter(t, nil)
	for seed := range uint64(1500) {
		r := rand.New(rand.NewPCG(seed, 2))
		data := []byte(full)
		for range 1 + r.IntN(4) {
			from := r.IntN(len(data) + 1)
			to := min(from+pick(r, 0, 0, 1, r.IntN(40), r.IntN(len(full))), len(data))
			other := r.IntN(len(full) - 30)
			data = slices.Replace(data, from, to, []byte(pick(r, "", pick(r, pieces...), pick(r, pieces...)+pick(r, pieces...),
				string([]byte{byte(r.Uint32())}), full[other:other+30]))...)
		}
		must(t, os.WriteFile("config.yaml", data, 0o600))

		got, err := loadHere(Sources{})
		var configErr *Error
		if errors.As(err, &configErr) {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				if !located.MatchString(line) {
					t.Fatalf("seed %d: %q has no place:\n%s", seed, line, data)
				}
			}
			continue
		}
		must(t, err)
		must(t, os.WriteFile("config.yaml", got.YAML(), 0o600))
		got.Spec.Token, got.Spec.AgentToken = "", "" // they are not shown
		if again, err := loadHere(Sources{}); err != nil || !reflect.DeepEqual(again.Spec, got.Spec) {
			t.Fatalf("seed %d: what was shown does not load alike: %v\n%s", seed, err, got.YAML())
		}
	}
}

func TestAnyTextInAPatchIsKeptAndShown(t *testing.T) {
	enter(t, nil)
	for seed := range uint64(500) {
		r, text := rand.New(rand.NewPCG(seed, 5)), ""
		for range r.IntN(8) {
			text += pick(r, "a", " ", "\t", "\n", "\n\n\n\n\n\n\n\n\n", " \n", "\r", "#", ": ", "yes", "007", "🚢", "\x7f", "\u0085", "\u2028", "\ufeff", "\uffff", "\x01")
		}
		text = "a" + text
		want := defaults()
		want.Stacks = map[string]v1.Stack{"coredns": {Patches: []map[string]any{{"kind": "ConfigMap", "metadata": map[string]any{"name": "a"}, "text": text}}}}
		written, err := yaml.Dump(map[string]any{"apiVersion": v1.APIVersion, "kind": v1.Kind, "spec": map[string]any{
			"stacks": map[string]any{"coredns": map[string]any{"patches": want.Stacks["coredns"].Patches}},
		}})
		must(t, err)
		for range 2 {
			must(t, os.WriteFile("config.yaml", written, 0o600))
			got, err := loadHere(Sources{})
			if err != nil || !reflect.DeepEqual(got.Spec, want) {
				t.Fatalf("seed %d: %q: %v\n%s", seed, text, err, written)
			}
			written = got.YAML()
		}
	}
}
