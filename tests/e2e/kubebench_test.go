package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// KUBE_BENCH names the executable, with its directory cfg beside it.
func TestAuditBesideKubeBench(t *testing.T) {
	auditSuite(t)
	program := os.Getenv("KUBE_BENCH")
	if program == "" {
		t.Skip("SKIPPED: the comparison with kube-bench. It needs KUBE_BENCH")
	}
	hosts := newHosts(t, 2)
	server, agent := hosts[0], hosts[1]
	server.configure("  profile: cis\n")
	const moved = "  dataDir: /var/lib/keelson/elsewhere\n"
	agent.configure(moved)
	form(hosts, 1)
	// Nobody approves a request for this address. The kubelet must have a certificate all the same, and that must be renewed.
	agent.configure(moved + "  externalIP: 192.0.2.7\n")
	agent.Run("keelson", "reload")
	server.Prints("192.0.2.7", "keelson", "kubectl", "get", "node", agent.Name, "-o", "jsonpath={.status.addresses}")
	agent.Run("keelson", "cert", "rotate")
	agent.AwaitHealthy()
	agent.Equal("what the kubelet serves", agent.Sh("openssl s_client -connect 127.0.0.1:10250 </dev/null 2>/dev/null | openssl x509"), agent.file(kubeDir+"pki/kubelet.crt"))
	server.Prints("ok", "keelson", "kubectl", "get", "--raw", "/api/v1/nodes/"+agent.Name+"/proxy/healthz")

	documented := map[string]bool{}
	_, section, _ := strings.Cut(string(server.Read("docs/secure/audit.md")), "## Compare with kube-bench")
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); len(cells) > 2 {
			for id := range strings.FieldsSeq(strings.ReplaceAll(cells[1], ",", " ")) {
				documented[id] = true
			}
		}
	}
	for _, h := range hosts {
		ours, targets := h.awaitCleanAudit(), "node"
		if h.Name == server.Name {
			targets = "master,etcd,controlplane,node,policies"
		}
		theirs, counts := h.kubeBench(program, targets), map[string]int{}
		for id, status := range theirs {
			counts[status]++
			// For what it cannot judge, kube-bench warns.
			result := ours[id].Result
			if agree := status == "PASS" && result == "pass" || status == "WARN" && result == "manual"; !agree && !documented[id] {
				t.Errorf("%s on %s: kube-bench has %s, the audit has %+v, and the docs give no reason", id, h.Name, status, ours[id])
			} else if !agree {
				t.Logf("%s on %s: kube-bench has %s, and the audit has %s", id, h.Name, status, result)
			}
		}
		t.Logf("kube-bench on %s: %v", h.Name, counts)
		for id, f := range ours {
			if theirs[id] == "" && f.Result != "not-applicable" {
				t.Errorf("kube-bench has not run %s on %s", id, h.Name)
			}
		}
	}
	// It looks at the right files.
	agent.Run("chmod", "644", "/var/lib/keelson/elsewhere/config/kubelet.conf")
	agent.Equal("kube-bench on 4.1.9", agent.kubeBench(program, "node")["4.1.9"], "FAIL")
}

// kubeBench runs it as the docs say, and returns its results by control.
func (h host) kubeBench(program, targets string) map[string]string {
	h.T.Helper()
	executable, err := os.ReadFile(program)
	h.Must(err)
	h.Must(h.Put("/root/bench/kube-bench", executable, 0o755))
	h.Must(os.RemoveAll(h.Path("/root/bench/cfg")))
	h.Must(os.CopyFS(h.Path("/root/bench/cfg"), os.DirFS(filepath.Join(filepath.Dir(program), "cfg"))))
	var report struct {
		Controls []struct {
			Tests []struct {
				Results []struct {
					ID     string `json:"test_number"`
					Status string
				}
			}
		}
	}
	h.Must(json.Unmarshal([]byte(h.Sh(`cd /root/bench; keelson audit --kube-bench-config >keelson.yaml; ln -sf "$(command -v keelson)" kubectl
		PATH=$PATH:$PWD KUBECONFIG=/etc/kubernetes/admin.conf ./kube-bench run --config keelson.yaml --config-dir cfg --benchmark cis-1.12 --json --targets `+targets)), &report))
	results := map[string]string{}
	for _, section := range report.Controls {
		for _, group := range section.Tests {
			for _, result := range group.Results {
				results[result.ID] = result.Status
			}
		}
	}
	return results
}
