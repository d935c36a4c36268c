package defaults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/config"
)

type given = map[string][]string

func names() config.Names {
	return config.Names{Profiles: []string{"default", "acme"}, Stacks: []string{"cilium", "ingress", "nfs"}, OptIn: []string{"ingress", "nfs"}}
}

func TestParse(t *testing.T) {
	for want, values := range map[string]given{
		"enable: ingress,nfs; podCIDR: 10.8.0.0/16; profile: acme; registries.share: true; registries.system: r.test <nil>": {
			"profile": {"acme"}, "enable": {"ingress", "nfs"}, "podCIDR": {"10.8.0.0/16"}, "registries.system": {"r.test"}, "registries.share": {"true"},
		},
		`config default "profile": this build has no profile "acne"`:          {"profile": {"acne"}},
		`config default "enable": this build has no opt-in stack "cilium"`:    {"enable": {"cilium"}},
		`config default "disable": this build has no stack "dns"`:             {"disable": {"kube-proxy", "dns"}},
		`config default "nodeName": only a key that is the same on every`:     {"nodeName": {"one"}},
		`config default "vip.address": each cluster must set this key itself`: {"vip.address": {"192.0.2.9"}},
		`config defaults: unknown key "profil"; did you mean "profile"?`:      {"profil": {"acme"}},
		`config defaults: podCIDR "wide"`:                                     {"podCIDR": {"wide"}},
	} {
		if got := fmt.Sprintln(Parse(values, names())); !strings.Contains(got, want) {
			t.Errorf("got  %swant %s", got, want)
		}
	}
}

func TestFixedDefaultsGiveWayToTheConfig(t *testing.T) {
	d, err := Parse(given{"podCIDR": {"10.8.0.0/16"}, "clusterDomain": {"acme.test"}, "flannel.backend": {"host-gw"}}, names())
	if err != nil {
		t.Fatal(err)
	}
	for spec, want := range map[string]string{
		"{}":                             "10.8.0.0/16 acme.test host-gw <nil>",
		"{clusterDomain: cluster.local}": "10.8.0.0/16 cluster.local host-gw <nil>",
		"{cni: cilium}":                  "10.8.0.0/16 acme.test vxlan <nil>",
		"{serviceCIDR: 10.8.1.0/24}":     "overlaps serviceCIDR",
		"{nodeIP: 10.8.0.5}":             "nodeIP 10.8.0.5 lies in podCIDR",
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte("{apiVersion: keelson.dev/v1, kind: Config, spec: "+spec+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, err := config.Load(config.Sources{Path: path, Names: names()})
		if err != nil {
			t.Fatal(err)
		}
		merged, err := d.WithFixed(loaded)
		if got := fmt.Sprintln(merged.PodCIDR, merged.ClusterDomain, merged.Flannel.Backend, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %swant %s", spec, got, want)
		}
	}
}
