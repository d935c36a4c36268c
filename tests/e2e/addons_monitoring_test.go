package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// series returns one label of each series that a query finds.
func (h host) series(query, label string) (values []string, err error) {
	out, err := h.Try("curl", "-sfm5", "http://127.0.0.1:30090/api/v1/query", "--data-urlencode", "query="+query)
	var answer struct {
		Data struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err == nil {
		err = json.Unmarshal([]byte(out), &answer)
	}
	for _, result := range answer.Data.Result {
		values = append(values, result.Metric[label])
	}
	slices.Sort(values)
	return values, err
}

func TestAddonsPrometheus(t *testing.T) {
	hosts := addonHosts(t, 2)
	h, agent := hosts[0], hosts[1]
	h.StartServer()
	h.AwaitHealthy()
	agent.Join("agent", h.Node, h.Token("agent"))
	agent.AwaitHealthy()
	image := h.Image("localhost/prometheus:1", []string{"/prometheus"}, map[string]string{"/prometheus": addon("conda/bin/prometheus")})
	for _, node := range hosts {
		node.importImage(image)
	}
	h.Pipe(h.Read("tests/e2e/testdata/addons/prometheus.yaml"), "keelson", "kubectl", "apply", "-f", "-")
	scheduler := []string{"curl", "-skm3", "-o", "/dev/null", "-w", "%{http_code}", "https://" + h.Node.Address + ":10259/metrics"}
	agent.Fails(7, scheduler...)
	agent.Fails(7, "curl", "-sm3", "http://"+h.Node.Address+":10256/healthz")

	h.change("  enable: [control-plane-metrics]\n")
	h.Eventually("every target to be up", func() error {
		const want = "etcd-metrics kube-controller-manager-metrics kube-dns kube-dns kube-proxy-metrics kube-proxy-metrics kube-scheduler-metrics kubelet kubelet kubernetes"
		up, err := h.series("up == 1", "job")
		down, _ := h.series("up == 0", "instance")
		return errors.Join(err, expect(strings.Join(up, " ") == want && len(down) == 0, "these are up: %s; and these down: %s", up, down))
	})
	h.Equal("the scheduler's answer to a stranger", agent.Run(scheduler...), "403")
	for _, query := range []string{
		`rate(container_cpu_usage_seconds_total{image!="", container!=""}[1m])`,
		`container_memory_working_set_bytes{image!="", container!=""}`,
		`rate(container_network_receive_bytes_total[1m])`,
	} {
		h.Eventually("a series for each pod from "+query, func() error {
			pods := strings.Fields(h.Kubectl("get", "pods", "-A", "--field-selector", "status.phase=Running", "-o", "jsonpath={.items[*].metadata.name}"))
			found, err := h.series("sum by (pod) ("+query+")", "pod")
			pods = slices.DeleteFunc(pods, func(pod string) bool { return slices.Contains(found, pod) })
			return errors.Join(err, expect(len(found) > 0 && len(pods) == 0, "there is none for %s", pods))
		})
	}
}

func TestAddonsCertManager(t *testing.T) {
	dir := os.Getenv("CERT_MANAGER")
	if dir == "" {
		t.Skip("SKIPPED: `make test-addons CERT_MANAGER=DIR` runs this, with cert-manager's controller, webhook, cainjector and chart.tgz in DIR")
	}
	h := addonHosts(t, 1)[0]
	h.copyIn(filepath.Join(dir, "chart.tgz"), "/srv/cert-manager.tgz")
	h.write("/etc/keelson/audit.yaml", `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: None, resources: [{group: coordination.k8s.io}]}, {level: Metadata, verbs: [create, update, patch, delete]}]
`)
	h.configure(`  auditPolicy: /etc/keelson/audit.yaml
  charts:
    cert-manager:
      chart: /srv/cert-manager.tgz
      namespace: cert-manager
      values:
        crds: {enabled: true}
        startupapicheck: {enabled: false}
        image: {repository: localhost/controller, tag: "1"}
        webhook: {image: {repository: localhost/webhook, tag: "1"}, securityContext: {runAsUser: 1000}}
        cainjector: {image: {repository: localhost/cainjector, tag: "1"}, securityContext: {runAsUser: 1000}}
        securityContext: {runAsUser: 1000}
`)
	for _, program := range []string{"controller", "webhook", "cainjector"} {
		h.Must(h.Put("/var/lib/keelson/images/"+program+".tar", h.Image("localhost/"+program+":1", []string{"/program"}, map[string]string{"/program": filepath.Join(dir, program)}), 0o644))
	}
	h.write(manifestsDir+"certificate.yaml", `{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: own}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: shop}, spec: {secretName: shop, dnsNames: [shop.test], issuerRef: {name: own}}}
`)
	h.StartServer()
	h.AwaitHealthy()
	h.Patience *= 2
	h.shows("True", "certificate", "shop")
	h.Contains(h.Exec([]byte("{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: bad}, spec: {secretName: bad, issuerRef: {name: own}}}"),
		"keelson", "kubectl", "apply", "-f", "-").Stderr, `admission webhook "webhook.cert-manager.io" denied`)
	h.Eventually("every stack to be ready", func() error {
		list := h.Run("keelson", "stack", "list")
		return expect(strings.Count(list, " ready ")+strings.Count(list, " disabled ") == strings.Count(list, "\n")-1, "%s", list)
	})

	// writes lists what the supervisor has written. All other clients but kubectl have names that start with "system:".
	writes := func() (all []string) {
		for line := range strings.Lines(h.file("/var/log/kubernetes/audit/audit.log")) {
			var event struct {
				Verb, RequestURI string
				User             struct{ Username string }
			}
			if json.Unmarshal([]byte(line), &event) == nil && !strings.HasPrefix(event.User.Username, "system:") && !strings.Contains(event.RequestURI, "dryRun") {
				all = append(all, event.Verb+" "+event.RequestURI)
			}
		}
		return all
	}
	time.Sleep(15 * time.Second) // the webhook's CA is injected once more
	before := writes()
	h.Contains(strings.Join(before, "\n"), "certificates/shop")
	time.Sleep(5 * time.Minute)
	h.Equal("what the supervisor wrote while idle", strings.Join(writes()[len(before):], "\n"), "")
}
